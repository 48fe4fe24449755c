"""The second pass on each channel of a recording apart, joined under one set of speakers and without the bleed."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import numpy as np

from streamseg.engine.bleed import Bleed, Verdict
from streamseg.hindsight.base import Device, Found, SpeakerCounts
from streamseg.hindsight.second_pass import second_pass
from streamseg.sources.mixing import fit_channels
from streamseg.timebase import Flags, Floats, Geometry
from streamseg.voices.naming import KnownVoices

BLOCK_FRAMES = 240
"""Bleed is judged 4 s at a time, once the next 4 s are known."""
LEAST_FRAMES = 12
"""Less than this, left of a turn whose rest is bleed, is the bleed's edge."""


class _Person(NamedTuple):
    channel: int
    name: str | None
    turns: list[tuple[int, int]]  # in samples

    @property
    def talk(self) -> int:
        return sum(end - start for start, end in self.turns)


async def pass_by_channel(
    audio: AsyncIterator[Floats], counts: SpeakerCounts, voices: KnownVoices, device: Device
) -> Found:
    """As `second_pass`, but `audio` may be `[samples, channels]`. Then `counts.least` is not enforced."""
    first = await anext(audio, np.zeros(0, np.float32))
    count = first.shape[1] if first.ndim > 1 else 1

    async def fitted() -> AsyncIterator[Floats]:
        piece: Floats | None = first if len(first) else None
        while piece is not None:
            yield fit_channels(piece, count) if count > 1 else piece if piece.ndim == 1 else piece.mean(axis=1)
            piece = await anext(audio, None)

    if count == 1:
        return await second_pass(fitted(), counts, voices, device)
    judge = _Judge(count, device.pipeline.geometry)
    queues: list[asyncio.Queue[Floats | None]] = [asyncio.Queue(2) for _ in range(count)]

    async def deal() -> None:
        async for piece in fitted():
            for queue, samples in zip(queues, np.ascontiguousarray(piece.T), strict=True):
                await queue.put(samples)
            await asyncio.to_thread(judge.add, piece)
        for queue in queues:
            await queue.put(None)

    async def channel(queue: asyncio.Queue[Floats | None]) -> AsyncIterator[Floats]:
        while (samples := await queue.get()) is not None:
            yield samples

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(deal())
            each = SpeakerCounts(1, counts.most)
            passes = [group.create_task(second_pass(channel(queue), each, voices, device)) for queue in queues]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    found = [task.result() for task in passes]
    return await asyncio.to_thread(lambda: join_channels(found, judge.finish(), judge.frame_samples, counts.most))


class _Judge:
    """The verdict on a whole recording, at two bytes for a frame of a channel."""

    def __init__(self, channels: int, geometry: Geometry) -> None:
        self.frame_samples, self._bleed = geometry.frame_samples, Bleed(channels, geometry)
        self._rest, self._blocks = np.zeros((0, channels), np.float32), 0
        self._verdicts: list[Verdict] = []

    def add(self, audio: Floats) -> None:
        self._rest, size = np.concatenate([self._rest, audio]), BLOCK_FRAMES * self.frame_samples
        while len(self._rest) >= size:
            self._bleed.add(self._rest[:size], self._blocks * size)
            self._rest, self._blocks = self._rest[size:], self._blocks + 1
            if self._blocks > 1:
                self._judge_next()

    def finish(self) -> Verdict:
        # Mirrored, as zeros would pass for the channel's noise.
        self.add(
            np.resize(self._rest[::-1], (BLOCK_FRAMES * self.frame_samples - len(self._rest), self._rest.shape[1]))
        )
        self._judge_next()
        return Verdict(*np.concatenate(self._verdicts, axis=2))

    def _judge_next(self) -> None:
        first = len(self._verdicts) * BLOCK_FRAMES
        self._verdicts.append(self._bleed.judge(first, first + BLOCK_FRAMES))


def join_channels(found: Sequence[Found], verdict: Verdict, frame_samples: int, most: int) -> Found:
    """At `most` so many people. Those beyond are added to their channel's main speaker."""
    people = [
        person
        for channel, each in enumerate(found)
        for person in _own_speech(channel, each, verdict.present[channel], verdict.alone[channel], frame_samples)
    ]
    people.sort(key=lambda person: -person.talk)
    main: dict[int, _Person] = {}
    for person in people:
        main.setdefault(person.channel, person)
    people.sort(key=lambda person: person is not main[person.channel])
    kept = people[:most]
    for person in people[most:]:
        next((each for each in kept if each.channel == person.channel), kept[0]).turns.extend(person.turns)
    numbers = {person.name: number for number, person in reversed(list(enumerate(kept, 1))) if person.name}
    turns = [(number, *turn) for number, person in enumerate(kept, 1) for turn in person.turns]
    return Found(turns, {number: name for name, number in numbers.items()})


def _own_speech(channel: int, found: Found, present: Flags, alone: Flags, size: int) -> list[_Person]:
    """A voice that is mostly bleed counts only where no bleed is present."""
    by_speaker: dict[int, list[slice]] = {}
    for speaker, start, end in found.turns:
        by_speaker.setdefault(speaker, []).append(slice(start // size, -(-end // size)))
    people = []
    for speaker, spans in by_speaker.items():
        is_bleed = 2 * sum(alone[span].sum() for span in spans) > sum(span.stop - span.start for span in spans)
        person = _Person(channel, found.names.get(speaker), [])
        for span in spans:
            own = ~(present if is_bleed else alone)[span]
            edges = span.start + np.flatnonzero(np.diff(own, prepend=False, append=False)).reshape(-1, 2)
            least = 0 if own.all() else LEAST_FRAMES * (4 if is_bleed else 1)
            person.turns.extend((start * size, end * size) for start, end in edges.tolist() if end - start >= least)
        people += [person] if person.turns else []
    return people
