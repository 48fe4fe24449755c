"""Turns the diarizer's decisions into events: frames, turns and the floor."""

import math
from dataclasses import dataclass

from msgspec import UNSET

from streamseg.diarization.base import Decision
from streamseg.engine.floor import Floor
from streamseg.meeting.events import Event, FloorChanged, Frames, SpeakerMerged, TurnEnded, TurnStarted
from streamseg.meeting.state import MOST_KEPT
from streamseg.timebase import SAMPLE_RATE, Geometry, seconds

SPEECH = 0.5


@dataclass(slots=True)
class _Turn:
    start: int
    log_odds: float
    """The sum of the confidence of its hops."""
    hops: int = 1


class EventBuilder:
    """Turns are exactly the runs of final frames over 0.5, so a consumer can derive one from the other."""

    def __init__(self, geometry: Geometry) -> None:
        self.speakers: dict[str, None] = {}
        """The ids that events have shown and that have not been merged away, by their last turns. The oldest go."""
        self._geometry, self._frame_s = geometry, geometry.frame_s
        self._decided = 0  # This many frames are final.
        self._turns: dict[str, _Turn] = {}  # These turns are open.
        self._floor = Floor()

    def build(self, decision: Decision, last_sample: int | None = None) -> list[Event]:
        """The events of a hop. At a cut, `last_sample` is where the audio stops, and every turn ends."""
        events: list[Event] = []
        for speaker, into in decision.merged:
            events += self.merge(speaker, into)
        start, count, total, activity, _, _, notices, _ = decision
        final, provisional = {}, {}
        for speaker, row in activity.items():
            self.speakers[speaker] = None
            if any(values := row[:count]):
                final[speaker] = values
            if any(values := row[count:]):
                provisional[speaker] = values
        start_s = self._time(start)
        if count:
            self._decided = start + count
            end_s = self._time(self._decided) if last_sample is None else seconds(last_sample)
            events.append(Frames(start=start_s, end=end_s, step=self._frame_s, final=True, speakers=final))
            start_s = end_s
        if count and (final or self._turns):
            self._follow_turns(final, decision, events)
        if last_sample is not None:
            events += [self._end_turn(speaker, self._decided, seconds(last_sample)) for speaker in list(self._turns)]
        elif total > count:
            end_s = self._time(start + total)
            events.append(Frames(start=start_s, end=end_s, step=self._frame_s, final=False, speakers=provisional))
        events += notices
        return events

    def restart(self, sample: int) -> Frames:
        """The silent final frames of a gap that ends at `sample`."""
        start, self._decided = self._decided, self._geometry.frames_covering(sample)
        return Frames(
            start=self._time(start), end=self._time(self._decided), step=self._frame_s, final=True, speakers={}
        )

    def merge(self, speaker: str, into: str) -> list[Event]:
        events: list[Event] = []
        if speaker in self._turns:
            events.append(self._end_turn(speaker, self._decided, self._time(self._decided)))
        self._floor.merge(speaker, into)
        self.speakers.pop(speaker, None)
        self.speakers[into] = None
        return [*events, SpeakerMerged(speaker=speaker, into=into)]

    def _time(self, frame: int) -> float:
        return frame * self._geometry.frame_samples / SAMPLE_RATE

    def _follow_turns(self, final: dict[str, list[float]], decision: Decision, events: list[Event]) -> None:
        start, confidence = decision.start, decision.confidence
        edges = [(start, False, speaker) for speaker in self._turns if speaker not in final]
        for speaker, values in final.items():
            talking = speaker in self._turns
            if talking and values[0] > SPEECH:
                turn = self._turns[speaker]
                turn.log_odds, turn.hops = turn.log_odds + confidence[speaker], turn.hops + 1
                if min(values) > SPEECH:
                    continue
            for frame, value in enumerate(values, start):
                if (value > SPEECH) != talking:
                    talking = not talking
                    edges.append((frame, talking, speaker))
        for frame, begins, speaker in sorted(edges):
            self._review_floor(frame, events)
            if begins:
                self._turns[speaker] = _Turn(frame, confidence[speaker])
                self._floor.begin(speaker, frame)
                channel = decision.channels[speaker] + 1 if decision.channels else UNSET
                events.append(TurnStarted(speaker=speaker, start=self._time(frame), channel=channel))
            else:
                events.append(self._end_turn(speaker, frame, self._time(frame)))
        self._review_floor(self._decided, events)

    def _review_floor(self, frame: int, events: list[Event]) -> None:
        at = self._floor.review(frame)
        if at is not None and self._floor.holder is not None:
            events.append(FloorChanged(speaker=self._floor.holder, at=self._time(at)))

    def _end_turn(self, speaker: str, frame: int, end: float) -> TurnEnded:
        self._floor.stop(speaker, frame)
        self.speakers[speaker] = self.speakers.pop(speaker, None)
        if len(self.speakers) > MOST_KEPT:
            del self.speakers[next(iter(self.speakers))]
        turn = self._turns.pop(speaker)
        confidence = round(1 / (1 + math.exp(-turn.log_odds / turn.hops)), 3)
        return TurnEnded(speaker=speaker, start=self._time(turn.start), end=end, confidence=confidence)
