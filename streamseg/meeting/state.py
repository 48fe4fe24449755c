"""What the events of a run add up to. This does no I/O and reads no clock."""

from typing import Any

from msgspec import UNSET

from streamseg.meeting.events import (
    Event,
    FloorChanged,
    Frames,
    Revised,
    SpeakerMerged,
    SpeakerNamed,
    SpeakerUnnamed,
    State,
    StreamEnded,
    TurnEnded,
    TurnStarted,
)

MOST_KEPT = 512
"""This bounds speakers, names and merges. Whoever has been silent longest goes first, and a named speaker last."""
NO_TALK_S = 0.005
"""Whoever a revision leaves with less than this has not talked."""


class StreamState:
    """Give it one run's events with `add`. They may come twice, have holes, and begin in mid-run with a `state`."""

    def __init__(self) -> None:
        self.at = 0.0
        """The time up to which the stream is decided."""
        self.turns: dict[str, float] = {}
        """This gives the start of each open turn, by speaker."""
        self.floor: str | None = None
        self.names: dict[str, str] = {}
        self.provisional: Frames | None = None
        """The newest provisional frames, until final ones or the end replace them."""
        self.ended = False
        self._talked: dict[str, float] = {}  # This leaves out the open turns.
        self.merged: dict[str, str] = {}
        """This maps each id that was merged away to the id that took it."""
        self._overlap: dict[frozenset[str], float] = {}  # Each set of speakers has talked at once for this long.
        self._overlap_until = 0.0
        self._active: dict[str, float] = {}  # Each speaker last talked or was named at this time.
        self._seq = 0  # This is the last change's. Frames do not count, as MQTT may deliver them ahead of the rest.

    @property
    def speaking(self) -> list[str]:
        return [] if self.ended else list(self.turns)

    @property
    def talk_time(self) -> dict[str, float]:
        """The seconds that each speaker has spoken, open turns included."""
        return {speaker: round(total, 3) for speaker, total in self._totals().items()}

    def resolve(self, speaker: str) -> str:
        """The id that `speaker` goes by now, after any merges."""
        while speaker in self.merged:
            speaker = self.merged[speaker]
        return speaker

    def add(self, event: Event) -> bool:
        """Take the next event. Return False for frames, a repeat, and events that say nothing about the speakers."""
        if isinstance(event, Frames):
            self._add_frames(event)
            return False
        new = event.seq > self._seq or event.seq == self._seq == 0  # Events made by hand all have the number 0.
        match event:
            case TurnStarted() if new:
                self._count_overlap(event.start)
                self.turns[self.resolve(event.speaker)] = event.start
                self.at = max(self.at, event.start)
            case TurnEnded() if new:
                self._count_overlap(event.end)
                speaker = self.resolve(event.speaker)
                start = self.turns.pop(speaker, event.start)
                self._talked[speaker] = self._talked.get(speaker, 0.0) + event.end - start
                self.at = max(self.at, event.end)
                self._note_activity(speaker, event.end)
            case FloorChanged() if new:
                self.floor = self.resolve(event.speaker)
            case SpeakerNamed() if new:
                self.names[self.resolve(event.speaker)] = event.name
                self._note_activity(self.resolve(event.speaker), self.at)
            case SpeakerUnnamed() if new:
                self.names.pop(self.resolve(event.speaker), None)
            case SpeakerMerged() if self.resolve(event.speaker) != self.resolve(event.into):
                self._merge(self.resolve(event.speaker), self.resolve(event.into))
            case Revised() if new:
                self._revise(event)
            case State() if event.seq >= self._seq:
                speaking = map(self.resolve, event.speaking)
                self.turns = {speaker: self.turns.get(speaker, event.at) for speaker in speaking}
                self.floor, self.names, self._talked = event.floor, dict(event.names), {}
                self._take_totals(event.at, event.talk_time, ended=event.ended)
            case StreamEnded():
                self._take_totals(event.duration, event.talk_time, ended=True)
            case _:
                return False
        self._seq = max(self._seq, event.seq)
        for table in (self.turns, self.names, self._talked, self.merged, self._active):
            if len(table) > MOST_KEPT:
                self._trim(table)
        return True

    def _count_overlap(self, until: float) -> None:
        """Call it before the open turns change. A merge must not count twice the time in which both ids talked."""
        if len(self.turns) > 1 and until > self._overlap_until:
            speakers = frozenset(self.turns)
            self._overlap[speakers] = self._overlap.pop(speakers, 0.0) + until - self._overlap_until
            if len(self._overlap) > 8 * MOST_KEPT:
                del self._overlap[next(iter(self._overlap))]
        self._overlap_until = max(self._overlap_until, until)

    def _note_activity(self, speaker: str, at: float) -> None:
        self._active[speaker] = max(at, self._active.get(speaker, at))

    def _trim(self, table: dict[str, Any]) -> None:
        def rank(speaker: str) -> tuple[bool, bool, float]:
            return speaker in self.turns or speaker == self.floor, speaker in self.names, self._active.get(speaker, 0.0)

        for speaker in sorted(table, key=rank)[:-MOST_KEPT]:
            del table[speaker]

    def _add_frames(self, frames: Frames) -> None:
        if frames.final:
            self.at = max(self.at, frames.end)
        if self.provisional is None or frames.end >= self.provisional.end:
            self.provisional = None if frames.final or self.ended else frames

    def _take_totals(self, at: float, talk_time: dict[str, float], *, ended: bool) -> None:
        self.at = max(self.at, at)
        for speaker, total in talk_time.items():
            self._talked[speaker] = total - (at - self.turns.get(speaker, at))
        if ended:
            self.ended, self.provisional = True, None

    def _revise(self, revised: Revised) -> None:
        """No turns are kept here, so without `talk_change` only a revision of the whole stream can be counted."""
        self.at = max(self.at, revised.end)
        if revised.talk_change is not UNSET:
            changes = list(revised.talk_change.items())
        elif revised.start <= 0 and revised.end >= self.at:
            changes = [(speaker, -total) for speaker, total in self._totals().items()]
            changes += [(turn.speaker, turn.end - turn.start) for turn in revised.turns]
        else:
            changes = []
        for speaker, change in changes:
            self._talked[self.resolve(speaker)] = self._talked.get(self.resolve(speaker), 0.0) + change
        for turn in revised.turns:
            self._note_activity(self.resolve(turn.speaker), turn.end)
        self._talked = {speaker: total for speaker, total in self._talked.items() if abs(total) >= NO_TALK_S}

    def _totals(self) -> dict[str, float]:
        talked = dict(self._talked)
        for speaker, start in self.turns.items():
            talked[speaker] = talked.get(speaker, 0.0) + self.at - start
        return talked

    def _merge(self, speaker: str, into: str) -> None:
        self.merged[speaker] = into
        self._note_activity(into, self._active.pop(speaker, 0.0))
        if speaker in self._talked:
            self._talked[into] = self._talked.get(into, 0.0) + self._talked.pop(speaker)
        for speakers in [speakers for speakers in self._overlap if speaker in speakers]:
            overlap_s, after = self._overlap.pop(speakers), speakers - {speaker} | {into}
            if into in speakers and into in self._talked:
                self._talked[into] -= overlap_s
            if len(after) > 1:
                self._overlap[after] = self._overlap.get(after, 0.0) + overlap_s
        if speaker in self.turns:
            start = self.turns.pop(speaker)
            self.turns[into] = min(start, self.turns.get(into, start))
        if speaker in self.names:
            self.names.setdefault(into, self.names.pop(speaker))
        if self.floor == speaker:
            self.floor = into
