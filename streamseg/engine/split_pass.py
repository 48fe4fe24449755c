"""The second pass on each channel of a recording apart, joined under one set of speakers and without the bleed."""

from functools import cache
from typing import NamedTuple

import numpy as np

from streamseg.engine.bleed import Bleed, Verdict
from streamseg.hindsight.base import Found, Part, SpeakerCounts
from streamseg.hindsight.listener import Listener
from streamseg.hindsight.people import find_people
from streamseg.hindsight.pieces import Pieces
from streamseg.pipeline.pipeline import Pipeline
from streamseg.timebase import Floats, Geometry
from streamseg.voices.naming import KnownVoices

BLOCK_FRAMES = 240
"""Bleed is judged 4 s at a time, once the next 4 s are known."""
LEAST_FRAMES = 12
"""Less than this, left of a turn whose rest is bleed, is the bleed's edge."""
MOST_BLEED_GROUPS = 3
"""How many of a channel's groups may be other channels' people, when more people are asked for than were found."""


class _Person(NamedTuple):
    channel: int
    name: str | None
    score: float
    turns: list[tuple[int, int]]  # in samples

    @property
    def talk(self) -> int:
        return sum(end - start for start, end in self.turns)


class SplitListener:
    """`Listening` to several channels: a `Listener` for each, and a judge of their bleed."""

    def __init__(self, pipeline: Pipeline, channels: int, *, bulk: bool) -> None:
        self._listeners = [Listener(pipeline, bulk=bulk) for _ in range(channels)]
        self._judge, self.most_samples = _Judge(channels, pipeline.geometry), self._listeners[0].most_samples
        self._pipeline = pipeline

    @property
    def padding(self) -> int:
        return sum(listener.padding for listener in self._listeners)

    def parts(self, audio: Floats) -> list[Part]:
        channels = zip(self._listeners, np.ascontiguousarray(audio.T), strict=True)
        return [*((listener.hear, samples) for listener, samples in channels), (self._judge.add, audio)]

    def finish(self, most_samples: int) -> None:
        next(listener for listener in self._listeners if listener.padding).finish(most_samples)
        if not self.padding:
            self._judge.finish()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()

    def forget(self, frame: int) -> None:
        for listener in self._listeners:
            listener.forget(frame)
        self._judge.forget(frame)

    def people(self, counts: SpeakerCounts, voices: KnownVoices) -> tuple[Found, int]:
        heard = [listener.pieces() for listener in self._listeners]
        first, verdict = self._judge.verdict()
        size = self._pipeline.geometry.frame_samples

        @cache
        def grouped(channel: int, least: int) -> list[_Person]:
            each = SpeakerCounts(least, max(least, counts.most))
            found = find_people(*heard[channel], self._pipeline, each, voices)
            return _own_speech(channel, found, Verdict(*(flags[channel] for flags in verdict)), first, size)

        def with_more(channel: int) -> list[_Person]:
            """Groups that are only bleed give nobody, so it may take several more. Empty if there is no way."""
            have = len(people[channel])
            tries = range(have + 1, have + 2 + MOST_BLEED_GROUPS)
            return next((each for least in tries if len(each := grouped(channel, least)) > have), [])

        people = [grouped(channel, 1) for channel in range(len(heard))]
        while sum(map(len, people)) < counts.least:  # part the channel whose voices then differ most
            if not (options := [more for channel, each in enumerate(people) if each and (more := with_more(channel))]):
                break
            best = min(options, key=lambda more: _likeness(more, heard[more[0].channel], size))
            people[best[0].channel] = best
        newest = max(int(pieces["start"].max(initial=0)) for pieces, _ in heard)
        found = _joined([person for each in people for person in each], counts.most)
        return found, min(newest, first + verdict.alone.shape[1])


class _Judge:
    """The verdict on a whole recording, at two bytes for a frame of a channel."""

    def __init__(self, channels: int, geometry: Geometry) -> None:
        self._block_samples, self._bleed = BLOCK_FRAMES * geometry.frame_samples, Bleed(channels, geometry)
        self._rest, self._blocks = np.zeros((0, channels), np.float32), 0
        self._verdicts = [(0, Verdict(*np.zeros((2, channels, 0), bool)))]  # each with its first frame

    def add(self, audio: Floats) -> None:
        self._rest, size = np.concatenate([self._rest, audio]), self._block_samples
        while len(self._rest) >= size:
            self._bleed.add(self._rest[:size], self._blocks * size)
            self._rest, self._blocks = self._rest[size:], self._blocks + 1
            if self._blocks > 1:
                self._judge(self._blocks - 2)

    def finish(self) -> None:
        # Mirrored, as zeros would pass for the channel's noise.
        self.add(np.resize(self._rest[::-1], (self._block_samples - len(self._rest), self._rest.shape[1])))
        self._judge(self._blocks - 1)

    def forget(self, frame: int) -> None:
        while len(self._verdicts) > 1 and self._verdicts[1][0] < frame:
            del self._verdicts[0]

    def verdict(self) -> tuple[int, Verdict]:
        """The first frame that is kept, and all from there on."""
        firsts, verdicts = zip(*self._verdicts.copy(), strict=True)
        return firsts[0], Verdict(*np.concatenate(verdicts, axis=2))

    def _judge(self, block: int) -> None:
        first = block * BLOCK_FRAMES
        self._verdicts.append((first, self._bleed.judge(first, first + BLOCK_FRAMES)))


def _joined(people: list[_Person], most: int) -> Found:
    """At `most` so many people. Those beyond are added to their channel's main speaker."""
    people = sorted(people, key=lambda person: -person.talk)
    main: dict[int, _Person] = {}
    for person in people:
        main.setdefault(person.channel, person)
    people.sort(key=lambda person: person is not main[person.channel])
    kept = people[:most]
    for person in people[most:]:
        next((each for each in kept if each.channel == person.channel), kept[0]).turns.extend(person.turns)
    named = {person.name: number for number, person in reversed(list(enumerate(kept, 1))) if person.name}
    turns = [(number, *turn) for number, person in enumerate(kept, 1) for turn in person.turns]
    return Found(
        sorted(turns, key=lambda turn: turn[1:]),
        {number: name for name, number in named.items()},
        {name: kept[number - 1].score for name, number in named.items()},
    )


def _likeness(people: list[_Person], heard: tuple[Pieces, Floats], size: int) -> float:
    """The cosine of the two most alike of one channel's people."""
    pieces, embeddings = heard
    middles, means = (pieces["start"] + pieces["stop"]) * size // 2, []
    for person in people:
        theirs = np.searchsorted(np.ravel(person.turns), middles, "right") % 2 == 1
        total = embeddings[theirs].sum(axis=0)
        means.append(total / max(float(np.linalg.norm(total)), 1e-9))
    return float((np.array(means) @ np.array(means).T)[np.triu_indices(len(means), 1)].max())


def _own_speech(channel: int, found: Found, verdict: Verdict, first: int, size: int) -> list[_Person]:
    """A voice that is mostly bleed counts only where no bleed is present. `verdict` begins at the frame `first`."""
    present, alone = verdict
    by_speaker: dict[int, list[slice]] = {}
    for speaker, start, end in found.turns:
        span = slice(max(start // size - first, 0), min(-(-end // size) - first, len(alone)))
        if span.start < span.stop:
            by_speaker.setdefault(speaker, []).append(span)
    people = []
    for speaker, spans in by_speaker.items():
        is_bleed = 2 * sum(alone[span].sum() for span in spans) > sum(span.stop - span.start for span in spans)
        name = found.names.get(speaker)
        person = _Person(channel, name, found.scores[name] if name else 0.0, [])
        for span in spans:
            own = ~(present if is_bleed else alone)[span]
            edges = first + span.start + np.flatnonzero(np.diff(own, prepend=False, append=False)).reshape(-1, 2)
            least = 0 if own.all() else LEAST_FRAMES * (4 if is_bleed else 1)
            person.turns.extend((start * size, end * size) for start, end in edges.tolist() if end - start >= least)
        people += [person] if person.turns else []
    return people
