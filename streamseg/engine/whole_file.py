"""Audio on the whole-file schedule, for `diarize` and for revisions. It keeps observations, and no audio."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from streamseg.diarization.base import Found, Hop, SpeakerCounts
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.observations import Observations
from streamseg.engine.inbox import Inbox, Step
from streamseg.timebase import Floats

if TYPE_CHECKING:
    from streamseg.diarization.frontend import Frontend
    from streamseg.diarization.pipeline import Pipeline

OnDevice: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]
"""This calls a function on the backend's thread, between two batches."""


class WholeFile:
    """`add` audio, and give the steps of its `inbox` to `observe`. That and `close` belong on the backend's thread."""

    def __init__(self, pipeline: "Pipeline", *, bulk: bool) -> None:
        hop_frames = pipeline.whole_file_options.hop_frames
        self.inbox = Inbox(hop_frames, pipeline.geometry)
        self.most_hops = pipeline.most_hops(hop_frames, bulk=bulk, whole_file=True)
        self.parts: deque[Observations] = deque()
        """Each part is what one call to the pipeline has found."""
        self._pipeline, self._bulk = pipeline, bulk
        self._frontend: Frontend | None = None

    def add(self, samples: Floats, position: int) -> None:
        """Add audio. Anything that is missing before `position` is a gap."""
        if position > self.inbox.received:
            self.inbox.lose(position - self.inbox.received, "missing", 0.0)
        self.inbox.add(samples, 0.0)

    def observe(self, steps: Sequence[Step]) -> None:
        if hops := [step for step in steps if isinstance(step, Hop)]:
            frontend = self._frontend or self._pipeline.open_frontend(None, self.inbox.channels, bulk=self._bulk)
            self._frontend = frontend
            self.parts.append(self._pipeline.observe([(frontend, hops)]))

    def close(self) -> None:
        """Give back the device's memory. The observations stay."""
        if self._frontend:
            self._pipeline.close_frontend(self._frontend)
            self._frontend = None

    async def diarize(self, counts: SpeakerCounts, gallery: Gallery | None, on_device: OnDevice) -> Found:
        """Diarize all the audio so far. The host's work is done on a thread of its own, so that live streams go on."""
        from streamseg.diarization.offline import advance

        pipeline, network, parts = self._pipeline, self._pipeline.network, list(self.parts)
        if not parts:
            return Found([], {}, {})
        diarizer = await asyncio.to_thread(lambda: pipeline.offline_diarizer(Observations.join(parts)))
        memory = -1

        def open_memory() -> None:
            nonlocal memory
            memory = network.open_memory(len(diarizer.clips))

        try:
            await on_device(open_memory)
            task, scores = diarizer.diarize(memory, counts, gallery), None
            while not isinstance(step := await asyncio.to_thread(advance, task, scores), Found):
                scores = await on_device(partial(network.run, step))
            return step
        finally:
            if memory >= 0:
                await on_device(partial(network.close_memory, memory))
