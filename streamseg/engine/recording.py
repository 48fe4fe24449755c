"""Takes a whole recording through the second pass, on an engine whose live streams must not notice."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import numpy as np

from streamseg.engine.scheduler import Scheduler
from streamseg.engine.split_pass import SplitListener
from streamseg.errors import SettingsError
from streamseg.events import StreamWarning
from streamseg.hindsight.base import Found, SpeakerCounts
from streamseg.hindsight.listener import Listener
from streamseg.hindsight.second_pass import second_pass
from streamseg.meeting.file import Turn
from streamseg.meeting.meeting import Meeting
from streamseg.sources.base import Loss, Notice
from streamseg.sources.mixing import fit_channels
from streamseg.sources.source import Source
from streamseg.timebase import SAMPLE_RATE, Floats, seconds
from streamseg.tracking.decision import speaker_id
from streamseg.voices.naming import KnownVoices

_Result = TypeVar("_Result")
SILENCE_SAMPLES = 10 * SAMPLE_RATE
"""Missing audio is heard as silence, this much at a time."""


class SharedDevice:
    """The second pass's `Device`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.pipeline, self._scheduler = scheduler.pipeline, scheduler

    @property
    def shared(self) -> bool:
        return bool(self._scheduler.runs)

    async def run(self, step: Callable[[], _Result]) -> _Result:
        async with self._scheduler.spare_time() as thread:
            running = asyncio.get_running_loop().run_in_executor(thread, step)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await asyncio.wait([running])
                raise


async def diarize_source(
    source: Source,
    counts: SpeakerCounts,
    voices: KnownVoices,
    scheduler: Scheduler,
    on_audio: Callable[[float, Floats], None] | None,
    on_warning: Callable[[StreamWarning], None],
) -> Meeting:
    if source.live:
        raise SettingsError("A live source has no end to look back from. Use `streamseg run SOURCE --save FILE`.")
    heard = 0

    def hear(samples: Floats) -> Floats:
        nonlocal heard
        if on_audio:
            on_audio(seconds(heard), samples if samples.ndim == 1 else samples.mean(axis=1))
        heard += len(samples)
        return samples

    async def audio() -> AsyncIterator[Floats]:
        async for piece in source:
            if isinstance(piece, Notice):
                on_warning(StreamWarning(code=piece.code, message=piece.message))
            elif isinstance(piece, Loss):
                for done in range(0, piece.samples, SILENCE_SAMPLES):
                    await asyncio.sleep(0)
                    yield hear(np.zeros(min(SILENCE_SAMPLES, piece.samples - done), np.float32))
            elif len(piece):
                yield hear(piece)

    async with source:
        found = await _find(audio(), counts, voices, SharedDevice(scheduler))
    offset_s = source.offset  # a meeting is on the player's clock
    ids: dict[int, str] = {}  # in order of appearance
    turns = [
        Turn(
            ids.setdefault(speaker, speaker_id(len(ids) + 1)),
            seconds(start) + offset_s,
            seconds(min(end, heard)) + offset_s,
        )
        for speaker, start, end in sorted(found.turns, key=lambda turn: turn[1:])
        if start < min(end, heard)
    ]
    return Meeting(
        seconds(heard) + offset_s, turns, {ids[who]: name for who, name in found.names.items() if who in ids}
    )


async def _find(
    audio: AsyncIterator[Floats], counts: SpeakerCounts, voices: KnownVoices, device: SharedDevice
) -> Found:
    """The second pass, on as many channels as the first piece has."""
    first = await anext(audio, np.zeros(0, np.float32))
    count = first.shape[1] if first.ndim > 1 else 1

    async def fitted() -> AsyncIterator[Floats]:
        piece: Floats | None = first if len(first) else None
        while piece is not None:
            yield fit_channels(piece, count) if count > 1 else piece if piece.ndim == 1 else piece.mean(axis=1)
            piece = await anext(audio, None)

    listener = SplitListener(device.pipeline, count, bulk=True) if count > 1 else Listener(device.pipeline, bulk=True)
    return await second_pass(listener, fitted(), counts, voices, device)
