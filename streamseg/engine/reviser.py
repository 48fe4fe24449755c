"""Runs the second pass beside a stream, and tells what it finds as `revised` events under the stream's own ids."""

import asyncio
import math
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from streamseg.engine.inbox import Finish, Hop, Step
from streamseg.engine.split_pass import SplitListener
from streamseg.events import Event, Frames, Revised, RevisedTurn, SpeakerMerged, SpeakerNamed, TurnEnded, TurnStarted
from streamseg.hindsight.base import Listening, SpeakerCounts
from streamseg.hindsight.listener import Listener
from streamseg.hindsight.pieces import HOP
from streamseg.pipeline.pipeline import Pipeline
from streamseg.timebase import SAMPLE_RATE, Floats, seconds
from streamseg.timeline import Timeline
from streamseg.tracking.decision import speaker_id, speaker_number
from streamseg.voices.naming import KnownVoices, Match

HISTORY_S = 12 * 3600
"""What is older keeps the labels that it last had."""
EVERY_S = 30.0
EVERY_SHARE = 0.05
"""A long history is regrouped when it has grown by this share, so that the cost of a second stays the same."""


class Reviser:
    """`hear` belongs on the backend's thread, and the rest on the loop."""

    def __init__(self, pipeline: Pipeline, counts: SpeakerCounts, voices: KnownVoices, *, bulk: bool) -> None:
        self._pipeline, self._counts, self._voices = pipeline, counts, voices
        self._bulk = bulk
        self._listener: Listening = Listener(pipeline, bulk=bulk)
        self._waiting: list[Floats] = []
        self._heard = 0  # samples on the listener's clock, which leaves out most of a long gap
        self._gaps = [(0, 0)]  # from which of those samples on the stream's clock is how far ahead
        self._timeline = Timeline(2 * HISTORY_S)
        self._live: deque[RevisedTurn] = deque()  # under the ids that they had at the time
        self._highest, self._told = 0, list[RevisedTurn]()
        self._due_s = EVERY_S
        self.merged_by_user: set[str] = set()
        """Ids that the user has merged others into. Hindsight does not part them."""

    def split(self, channels: int) -> None:
        """Before any audio: hear this many channels apart."""
        self._listener = SplitListener(self._pipeline, channels, bulk=self._bulk)

    def hear(self, steps: Sequence[Step]) -> None:
        """Take a batch's steps."""
        geometry = self._pipeline.geometry
        for hop in (step for step in steps if isinstance(step, Hop)):
            if missing := hop.position - self._heard - self._gaps[-1][1]:
                self._add(np.zeros((min(missing, geometry.window_samples), *hop.samples.shape[1:]), np.float32))
                self._gaps.append((self._heard, hop.position - self._heard))
            self._add(hop.samples)
        if sum(map(len, self._waiting)) >= HOP * geometry.frame_samples:
            self._pass_on()
            self._listener.forget(geometry.frames_covering(self._heard - HISTORY_S * SAMPLE_RATE))
        if self._heard and isinstance(steps[-1], Finish):
            self._pass_on()
            while self._listener.padding:
                self._listener.finish(self._listener.most_samples)
            self._listener.close()

    def note(self, event: Event) -> None:
        """Follow the stream's events."""
        if isinstance(event, Frames):
            self._highest = max([self._highest, *map(speaker_number, event.speakers)])
            return
        self._timeline.add(event)
        if isinstance(event, TurnStarted | SpeakerMerged):
            self._highest = max(self._highest, speaker_number(event.speaker))
        elif isinstance(event, TurnEnded):
            self._live.append(RevisedTurn(event.speaker, event.start, event.end))
            while self._live[0].end < event.end - HISTORY_S:
                self._live.popleft()

    def is_due(self, at: float) -> bool:
        return at >= self._due_s and self._heard > 0

    async def revise(self, at: float, open_turns: dict[str, float], *, last: bool) -> list[Event]:
        """The events that bring the stream's past up to date. It is decided as far as `at`."""
        self._due_s = at + max(EVERY_S, EVERY_SHARE * min(at, HISTORY_S))
        live = [*self._live, *(RevisedTurn(speaker, start, at) for speaker, start in open_turns.items())]
        live = [replace(turn, speaker=self._timeline.resolve(turn.speaker)) for turn in live]
        start, end, names = max(0.0, at - HISTORY_S), at, dict[str, Match]()
        if self._heard:
            whole = set(map(self._timeline.resolve, self.merged_by_user))
            turns, names, settled = await asyncio.to_thread(self._regroup, live, whole, last=last)
            end = at if last else min(at, settled)
        else:
            turns = sorted(live, key=lambda turn: turn.start)
        turns = _within(turns, start, end)
        if not last:
            changed = set(turns) ^ set(_within(self._told, start, end))
            start, self._told = min((turn.start for turn in changed), default=end), turns
            if start >= end:
                return []
        turns = [replace(turn, speaker=self._timeline.resolve(turn.speaker)) for turn in _within(turns, start, end)]
        revised = Revised(start=start, end=end, turns=turns)
        events: list[Event] = [replace(revised, talk_change=self._timeline.talk_change(revised))]
        if last:
            taken = {self._timeline.name(turn.speaker) for turn in turns}
            events += [
                SpeakerNamed(speaker=speaker, name=name, score=score)
                for speaker, (name, score) in names.items()
                if name not in taken and not self._timeline.name(speaker)
            ]
        return events

    def _add(self, samples: Floats) -> None:
        self._waiting.append(samples)
        self._heard += len(samples)

    def _pass_on(self) -> None:
        if self._waiting:
            for take, samples in self._listener.parts(np.concatenate(self._waiting)):
                take(samples)
            self._waiting = []

    def _regroup(
        self, live: list[RevisedTurn], whole: set[str], *, last: bool
    ) -> tuple[list[RevisedTurn], dict[str, Match], float]:
        """The turns and names by the stream's ids, and the time up to which no later piece can add a turn."""
        counts = self._counts if last else self._counts._replace(least=1)  # some may not have spoken yet
        found, settled = self._listener.people(counts, self._voices)
        settled, gaps = settled * self._pipeline.geometry.frame_samples, self._gaps.copy()

        def ahead(sample: int) -> int:
            return gaps[bisect_right(gaps, (sample, math.inf)) - 1][1]

        turns = [(who, seconds(start + ahead(start)), seconds(end + ahead(start))) for who, start, end in found.turns]
        ids = match_ids(turns, live, whole, self._highest + 1 if last else None)
        revised = _joined([RevisedTurn(ids[who], start, end) for who, start, end in turns if who in ids])
        names = {ids[who]: Match(name, found.scores[name]) for who, name in found.names.items() if who in ids}
        return revised, names, seconds(settled + ahead(settled))


def match_ids(
    turns: Sequence[tuple[int, float, float]], live: Sequence[RevisedTurn], whole: set[str], first_new: int | None
) -> dict[int, str]:
    """Each person's id: the one that they share most time with, unless someone else shares more with it.

    Those left over get new ids, from `first_new` on. While the tracker may still give out those, it is None, and they
    share an id. So they do if that is one of `whole`. `turns` are in the order of their starts.
    """
    shared = Counter[tuple[int, str]]()
    waiting, near = deque(sorted(live, key=lambda turn: turn.start)), list[RevisedTurn]()
    for person, start, end in turns:
        while waiting and waiting[0].start < end:
            near.append(waiting.popleft())
        near = [turn for turn in near if turn.end > start]
        for turn in near:
            if turn.start < end:
                shared[person, turn.speaker] += round(1000 * (min(end, turn.end) - max(start, turn.start)))
    ids: dict[int, str] = {}
    for (person, speaker), _ in shared.most_common():
        if person not in ids and (speaker in whole or speaker not in ids.values()):
            ids[person] = speaker
    if first_new is None:
        return {person: speaker for (person, speaker), _ in reversed(shared.most_common())} | ids
    left = dict.fromkeys(person for person, _, _ in turns if person not in ids)
    return ids | {person: speaker_id(number) for number, person in enumerate(left, first_new)}


def _joined(turns: list[RevisedTurn]) -> list[RevisedTurn]:
    """Turns of one id that meet become one. They are in the order of their starts."""
    joined: list[RevisedTurn] = []
    latest: dict[str, int] = {}
    for turn in turns:
        if (index := latest.get(turn.speaker)) is not None and turn.start <= joined[index].end:
            joined[index] = replace(joined[index], end=max(turn.end, joined[index].end))
        else:
            latest[turn.speaker] = len(joined)
            joined.append(turn)
    return joined


def _within(turns: list[RevisedTurn], start: float, end: float) -> list[RevisedTurn]:
    cut = (RevisedTurn(turn.speaker, max(turn.start, start), min(turn.end, end)) for turn in turns)
    return [turn for turn in cut if turn.start < turn.end]
