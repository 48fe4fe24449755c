"""Diarizes a stream's past with hindsight, and reports the result as `revised` events under the stream's own ids."""

import asyncio
from collections import Counter, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from streamseg.diarization.base import Found, Hop, SpeakerCounts, speaker_id, speaker_number
from streamseg.diarization.gallery import Gallery
from streamseg.engine.inbox import Finish, Step
from streamseg.engine.run import Run
from streamseg.engine.whole_file import OnDevice, WholeFile
from streamseg.meeting.events import (
    Event,
    Frames,
    Revised,
    RevisedTurn,
    SpeakerMerged,
    SpeakerNamed,
    TurnEnded,
    TurnStarted,
)
from streamseg.meeting.timeline import Timeline
from streamseg.timebase import SAMPLE_RATE, seconds

if TYPE_CHECKING:
    from streamseg.diarization.pipeline import Pipeline

HISTORY_S = 12 * 3600
"""Speech that is older than this keeps the labels that it last had."""
EVERY_S = 30.0
EVERY_SHARE = 0.05
"""A long history is diarized again when it has grown by this share, so that the cost of a second stays the same."""


class Reviser:
    """`observe` belongs on the backend's thread, and the rest on the loop."""

    def __init__(self, run: Run, pipeline: "Pipeline", counts: SpeakerCounts, *, bulk: bool) -> None:
        self._run, self._counts, self._frame_samples = run, counts, pipeline.geometry.frame_samples
        self._recording = WholeFile(pipeline, bulk=bulk)
        self._timeline = Timeline(2 * HISTORY_S)
        self._live: deque[RevisedTurn] = deque()  # These have the ids that they had at the time.
        self._highest, self._published = 0, list[RevisedTurn]()
        self._due_s = EVERY_S
        run.on_sent = self._note

    def observe(self, steps: Sequence[Step]) -> None:
        """Take a batch's steps."""
        recording, inbox = self._recording, self._recording.inbox
        for step in steps:
            if isinstance(step, Hop):
                inbox.shape = step.samples.shape[1:]
                length = len(step.samples) if step.last_sample is None else step.last_sample - step.position
                recording.add(step.samples[:length], step.position)
            elif isinstance(step, Finish):
                inbox.finish(step.reason, 0.0)
        while inbox:
            recording.observe(inbox.take(recording.most_hops))
        oldest = (inbox.received - HISTORY_S * SAMPLE_RATE) // self._frame_samples
        parts = recording.parts
        while len(parts) > 2 and parts[2].rows[0]["start"] < oldest:  # A clip comes before its frames.
            parts.popleft()
        if inbox.ended:
            recording.close()

    def _note(self, event: Event) -> None:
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
        return at >= self._due_s and bool(self._recording.parts)

    async def revise(self, at: float, gallery: Gallery | None, on_device: OnDevice, *, last: bool) -> list[Event]:
        """The events that bring the stream's past up to date. It is decided as far as `at`."""
        self._due_s = at + max(EVERY_S, EVERY_SHARE * min(at, HISTORY_S))
        start, end = max(0.0, at - HISTORY_S), at
        if not last:
            newest = self._recording.parts[-1].rows[-1]
            end = min(at, seconds(int(newest["start"] + newest["final"]) * self._frame_samples))
        counts = self._counts if last else self._counts._replace(least=1)  # Some may not have spoken yet.
        found = await self._recording.diarize(counts, gallery, on_device)

        live = [*self._live, *(RevisedTurn(speaker, since, at) for speaker, since in self._run.state.turns.items())]
        live = [replace(turn, speaker=self._timeline.resolve(turn.speaker)) for turn in live]
        whole = set(map(self._timeline.resolve, self._run.merged_by_user))
        turns, ids = await asyncio.to_thread(self._under_live_ids, found, live, whole, last=last)
        turns = _within(turns, start, end)
        if not last:
            changed = set(turns) ^ set(_within(self._published, start, end))
            start, self._published = min((turn.start for turn in changed), default=end), turns
            if start >= end:
                return []
        turns = [replace(turn, speaker=self._timeline.resolve(turn.speaker)) for turn in _within(turns, start, end)]
        revised = Revised(start=start, end=end, turns=turns)
        events: list[Event] = [replace(revised, talk_change=self._timeline.talk_change(revised))]
        if last:
            taken = {self._timeline.name(turn.speaker) for turn in turns}
            events += [
                SpeakerNamed(speaker=ids[person], name=name, score=score)
                for person, (name, score) in found.names.items()
                if person in ids and name not in taken and not self._timeline.name(ids[person])
            ]
        return events

    def _under_live_ids(
        self, found: Found, live: list[RevisedTurn], whole: set[str], *, last: bool
    ) -> tuple[list[RevisedTurn], dict[int, str]]:
        size = self._frame_samples
        turns = [(person, seconds(start * size), seconds(stop * size)) for person, start, stop in found.turns]
        ids = match_ids(turns, live, whole, self._highest + 1 if last else None)
        return _joined([RevisedTurn(ids[person], start, end) for person, start, end in turns if person in ids]), ids


def match_ids(
    turns: Sequence[tuple[int, float, float]], live: Sequence[RevisedTurn], whole: set[str], first_new: int | None
) -> dict[int, str]:
    """Give each person the id that they share most time with, unless someone else shares more with it.

    Those left over get new ids, from `first_new` on. While the live diarizer may still give out those, it is None, and
    they share an id. So they do if that is one of `whole`. `turns` are in the order of their starts.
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
    """Join the turns of one id that meet. `turns` must be in the order of their starts."""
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
