"""One batch of many streams' steps, from audio to events.

Only the backend's two calls go to its thread. The trackers run on the loop: they are Python, so on a second thread
they would gain nothing and lose much, handing the interpreter back and forth with the sockets at every array operation.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamseg.backends.base import Backend, Window, Write
from streamseg.engine.inbox import Finish, Hop, Restart, Step
from streamseg.engine.names import Namer
from streamseg.events import Event
from streamseg.timebase import BLIND_FRAMES, FRAME_SAMPLES, SLOTS, WINDOW_FRAMES, Floats, frames_covering
from streamseg.tracking import tracker as tracking
from streamseg.tracking.narrator import Narrator

STEPS_PER_TURN = 32
"""The loop's other work gets a turn after this many steps, a few milliseconds."""

_NOBODY = np.zeros((SLOTS, WINDOW_FRAMES), np.float32)
_NO_EMBEDDINGS = np.zeros((0, 0), np.float32)


@dataclass(slots=True, eq=False)
class Lane:
    """What batches keep of a stream. Others may touch it only between batches."""

    capacity: int
    tracker: tracking.Tracker
    namer: Namer
    narrator: Narrator = field(default_factory=Narrator)
    ring: int = -1


class Job(NamedTuple):
    lane: Lane
    steps: list[Step]


class Batch:
    """Scores every window in one call, embeds every clip in another, and decides each stream in order."""

    def __init__(self, backend: Backend, thread: Executor, jobs: Sequence[Job]) -> None:
        self.windows = self.clips = 0
        self._backend, self._thread, self._jobs = backend, thread, jobs
        self._steps_done = 0

    async def events(self) -> AsyncIterator[list[Event]]:
        """The events of each job in turn, not yet stamped."""
        loop = asyncio.get_running_loop()
        observed = await self._observe(iter(await loop.run_in_executor(self._thread, self._score)))
        embeddings = _NO_EMBEDDINGS
        if self.clips or any(isinstance(steps[-1], Finish) for _, steps in self._jobs):
            embeddings = await loop.run_in_executor(self._thread, self._embed_and_free, observed)

        pending = iter(observed)
        for lane, steps in self._jobs:
            events: list[Event] = []
            for step in steps:
                if isinstance(step, Hop):
                    _, seen = next(pending)
                    decision = lane.tracker.decide(seen, embeddings[: len(seen.clips)])
                    embeddings = embeddings[len(seen.clips) :]
                    events += lane.narrator.tell(decision, step.last_sample)
                    events += lane.namer.review(decision, lane.narrator.speakers)
                elif isinstance(step, Restart):
                    events += lane.narrator.restart(step.sample)
                elif isinstance(step, Event):
                    events.append(step)
                await self._give_way()
            yield events

    def _score(self) -> Floats | tuple[()]:
        writes: list[Write] = []
        windows: list[Window] = []
        for lane, steps in self._jobs:
            if lane.ring < 0:
                lane.ring = self._backend.open_ring(lane.capacity)
            if hops := [step for step in steps if isinstance(step, Hop)]:  # they follow each other without a hole
                samples = hops[0].samples if len(hops) == 1 else np.concatenate([hop.samples for hop in hops])
                writes.append(Write(lane.ring, hops[0].position, samples))
                windows += [Window(lane.ring, hop.start, hop.end * FRAME_SAMPLES) for hop in hops if not hop.silent]
        self.windows = len(windows)
        return self._backend.score(writes, windows) if writes else ()

    async def _observe(self, scores: Iterator[Floats]) -> list[tuple[int, tracking.Step]]:
        """What each hop showed, with its ring."""
        observed = []
        for lane, steps in self._jobs:
            for step in steps:
                if isinstance(step, Hop):
                    final_to = None if step.last_sample is None else step.end - BLIND_FRAMES
                    seen = lane.tracker.observe(step.end, _NOBODY if step.silent else next(scores), final_to)
                    observed.append((lane.ring, seen))
                    self.clips += len(seen.clips)
                elif isinstance(step, Restart):
                    lane.tracker.restart(frames_covering(step.sample))
                await self._give_way()
        return observed

    def _embed_and_free(self, observed: list[tuple[int, tracking.Step]]) -> Floats:
        embeddings = _NO_EMBEDDINGS
        if self.clips and self._backend.embedder:
            rings = np.array([ring for ring, seen in observed for _ in range(len(seen.clips))], np.int64)
            pieces = np.concatenate([seen.clips for _, seen in observed]) * FRAME_SAMPLES
            embeddings = self._backend.embedder.embed(rings, pieces, pieces.shape[1] * FRAME_SAMPLES)
        for lane, steps in self._jobs:
            if isinstance(steps[-1], Finish):
                self._backend.close_ring(lane.ring)
        return embeddings

    async def _give_way(self) -> None:
        self._steps_done += 1
        if not self._steps_done % STEPS_PER_TURN:
            await asyncio.sleep(0)
