"""What a stream asks of the device, and how long this machine's CPU takes for it."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamseg import Engine, Loss, Notice, Source, StreamStarted

SPEECH = Path(__file__).parents[2] / "monitor" / "demo.opus"
MEASURED_SAMPLES = 36_000
MOST_MEASURED_STREAMS = 16


class Demand(NamedTuple):
    """Each hop of each channel is one window for the networks."""

    channels: int = 1
    hop_s: float | None = None
    """None stands for the server's own hop."""


class Speed(NamedTuple):
    hop_s: float
    """This is the server's own hop."""
    window_s: float


async def measure_speed(engine: Engine) -> Speed:
    """Diarize two seconds of speech on each thread, so that even the first streams are admitted by their cost.

    The engine must have no streams, readers or `on_cycle` yet.
    """
    chunks = []
    async with Source(SPEECH) as source:
        async for chunk in source:
            chunks += [chunk] if isinstance(chunk, np.ndarray) else []
            if sum(map(len, chunks)) >= MEASURED_SAMPLES:
                break
    speech = np.concatenate(chunks)[:MEASURED_SAMPLES]

    async def diarize(name: str) -> StreamStarted:
        stream = engine.open(name, revise=False)
        await stream.write(speech)
        stream.end()
        started, *_ = [event async for event in stream]
        assert isinstance(started, StreamStarted)
        return started

    cycles: list[tuple[float, int]] = []
    engine.on_cycle = lambda cycle: cycles.append((cycle.seconds, cycle.windows))
    count = min(engine.settings.threads or os.cpu_count() or 1, MOST_MEASURED_STREAMS)
    started, *_ = await asyncio.gather(*(diarize(f"speed-{number}") for number in range(count)))
    return Speed(started.hop, sum(seconds for seconds, _ in cycles) / max(1, sum(windows for _, windows in cycles)))


class CountedSource(Source):
    """A container tells how many channels it has only with its first audio. `on_channels` may raise to refuse them."""

    def __init__(self, spec: Any, on_channels: Callable[[int], None], **options: Any) -> None:
        super().__init__(spec, **options)
        self._on_channels = on_channels

    async def __aiter__(self) -> AsyncIterator[np.ndarray | Loss | Notice]:
        counted = False
        async for chunk in super().__aiter__():
            if not counted and isinstance(chunk, np.ndarray) and len(chunk):
                counted = True
                self._on_channels(chunk.size // len(chunk))
            yield chunk
