"""What the monitor knows of one stream, from its events alone. It uses no I/O or clock, and all sizes are bounded."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import streamseg

HISTORY_FRAMES = 8192  # That is 138 s.
MAX_LANES = 256
MAX_MARKS = 512
MAX_CAPTIONS = 40
MAX_CAPTION_CHARACTERS = 1000
MAX_TIME_S = 1e9
SPEECH = 0.5
FRAME_S = 0.016875


def frame_at(time_s: float) -> int:
    return round(bounded(time_s) / FRAME_S)


def bounded(time_s: float) -> float:
    """Return a time that can be drawn. Anyone on a broker can publish any number."""
    return min(MAX_TIME_S, max(0.0, time_s))  # In this order, NaN becomes 0.


class History:
    """A value from 0 to 1 for each of the newest `HISTORY_FRAMES` frames, in a byte. Unwritten frames are 0."""

    def __init__(self) -> None:
        self._first = 0
        self._bytes = bytearray()

    @property
    def end(self) -> int:
        return self._first + len(self._bytes)

    def write(self, first: int, values: Sequence[float] | NDArray[np.floating]) -> None:
        """Set the frames from `first` on, and forget any after them."""
        if not self._first <= first <= self.end + HISTORY_FRAMES:
            self._first, self._bytes = first, bytearray()
        self._bytes += bytes(max(0, first - self.end))
        self._bytes[first - self._first :] = (np.clip(values, 0, 1) * 255 + 0.5).astype(np.uint8).tobytes()
        excess = max(0, len(self._bytes) - HISTORY_FRAMES)
        del self._bytes[:excess]
        self._first += excess

    def read(self, first: int, end: int) -> NDArray[np.float64]:
        values = np.zeros(end - first)
        low, high = max(first, self._first), min(end, self.end)
        if low < high:
            held = self._bytes[low - self._first : high - self._first]
            values[low - first : high - first] = np.frombuffer(held, np.uint8) / 255
        return values

    def fill(self, start_s: float, end_s: float, value: float) -> None:
        """Set the frames of a span, and keep those after it."""
        end = max(self.end, frame_at(end_s))
        first = end - HISTORY_FRAMES
        if frame_at(end_s) > max(first, frame_at(start_s)):
            values = self.read(first, end)
            values[max(frame_at(start_s) - first, 0) : frame_at(end_s) - first] = value
            self.write(first, values)

    def absorb(self, other: "History") -> None:
        end = max(self.end, other.end)
        first = end - HISTORY_FRAMES
        self.write(first, np.maximum(self.read(first, end), other.read(first, end)))


@dataclass
class Lane:
    """One speaker. `title` is the label given on this screen, or else the name that the stream gives."""

    speaker: str
    last_speech_s: float = 0.0
    history: History = field(default_factory=History)
    label: str = ""
    title: str = ""
    talk_s: float = 0.0


class Said(NamedTuple):
    """A caption or a draft, made safe to draw."""

    start: float
    end: float
    speaker: str | None
    text: str

    @classmethod
    def of(cls, event: streamseg.Caption | streamseg.CaptionDraft) -> "Said":
        start, text = bounded(event.start), streamseg.printable(event.text[-MAX_CAPTION_CHARACTERS:])
        return cls(start, max(start, bounded(event.end)), event.speaker, text)


class StreamView:
    """This holds the state of one run of a stream, and the recent past that is drawn."""

    def __init__(self, name: str, run: str) -> None:
        self.name, self.run = name, run
        self.started: streamseg.StreamStarted | None = None
        self.node: str | None = None
        self.orphaned: str | None = None
        """This holds the warning that its node has gone offline, until frames come again."""
        self.first_frames_s: float | None = None
        self.floors: deque[tuple[float, str]] = deque(maxlen=MAX_MARKS)
        self.gaps: deque[tuple[float, float]] = deque(maxlen=MAX_MARKS)
        self.captions: deque[Said] = deque(maxlen=MAX_CAPTIONS)
        self.draft: Said | None = None
        self.has_words = False
        """This says whether any caption or draft has come."""
        self._state = streamseg.StreamState()
        self._lanes: dict[str, Lane] = {}
        self._end_reason = "end"

    @property
    def ended(self) -> str | None:
        """Return why the stream has ended, if it has."""
        return self._end_reason if self._state.ended else None

    @property
    def decided_s(self) -> float:
        return bounded(self._state.at)

    @property
    def now_s(self) -> float:
        return bounded(max(self._state.at, self._state.provisional.end if self._state.provisional else 0.0))

    @property
    def floor(self) -> str | None:
        return self._state.floor

    def resolve(self, speaker: str) -> str:
        """Return the id that `speaker` has after all merges."""
        return self._state.resolve(speaker)

    def lanes(self) -> list[Lane]:
        """Return every speaker in the order of the ids, also those whom only provisional frames have shown."""
        talk_time, names = self._state.talk_time, self._state.names
        lanes = {speaker: Lane(speaker, self.now_s) for speaker in map(self.resolve, self._guesses())}
        lanes |= {speaker: Lane(speaker) for speaker in (*talk_time, *names)} | self._lanes
        for speaker, lane in lanes.items():
            lane.title, lane.talk_s = lane.label or names.get(speaker, ""), bounded(talk_time.get(speaker, 0.0))
        return sorted(lanes.values(), key=lambda lane: (len(lane.speaker), lane.speaker))

    def speaking(self) -> set[str]:
        """Return who is speaking in the newest frame, provisional or not."""
        if self._state.provisional is None:
            return set(self._state.speaking)
        return {self.resolve(speaker) for speaker, values in self._guesses().items() if values and values[-1] > SPEECH}

    def activity(self, lane: Lane, first: int, end: int) -> NDArray[np.float64]:
        """Return the speaker's probability in each of these frames: final where there is one, else provisional."""
        values = lane.history.read(first, end)
        decided = max(0, frame_at(self.decided_s) - first)
        for speaker, guess in self._guesses().items():
            if self._state.provisional and self.resolve(speaker) == lane.speaker:
                history = History()
                history.write(frame_at(self._state.provisional.start), guess)
                values[decided:] = np.maximum(values, history.read(first, end))[decided:]
        return values

    def label(self, speaker: str, name: str) -> None:
        self._lane(speaker).label = name

    def add(self, event: streamseg.Event) -> None:
        floor = self.floor
        talked = self._state.talk_time if isinstance(event, streamseg.State) else {}
        changed = self._state.add(event)
        match event:
            case streamseg.Frames():
                self._add_frames(event)
            case streamseg.StreamStarted():
                self.started = event
            case streamseg.Gap():
                self.gaps.append((bounded(event.start), bounded(event.end)))
            case streamseg.StreamEnded():
                self._end_reason, self.draft = event.reason, None
            case streamseg.Caption():
                self.has_words = True
                self.captions.append(Said.of(event))
            case streamseg.CaptionDraft():
                self.has_words, self.draft = True, Said.of(event) if event.text else None
            case streamseg.SpeakerMerged() if changed:
                self._join_merged_lanes()
            case streamseg.Revised() if changed:
                self._revise(event)
                self._revise_captions(event)
            case streamseg.FloorChanged() | streamseg.State() if self.floor and self.floor != floor:
                self.floors.append((bounded(event.at), self.floor))
        if isinstance(event, streamseg.State) and changed:
            self.node = event.node
            for speaker in talked.keys() - event.talk_time.keys():  # These were merged while we were not connected.
                self._lanes.pop(speaker, None)

    def _guesses(self) -> dict[str, list[float]]:
        provisional = self._state.provisional
        return provisional.speakers if provisional and len(provisional.speakers) <= MAX_LANES else {}

    def _lane(self, speaker: str) -> Lane:
        speaker = self.resolve(speaker)
        if speaker not in self._lanes:
            if len(self._lanes) >= MAX_LANES:
                del self._lanes[min(self._lanes.values(), key=self._rank).speaker]
            self._lanes[speaker] = Lane(speaker, self.decided_s)
        return self._lanes[speaker]

    def _rank(self, lane: Lane) -> tuple[bool, float]:
        """The lane of the lowest rank makes room: the one silent longest, and one with a label or a name only last."""
        return bool(lane.label) or lane.speaker in self._state.names, lane.last_speech_s

    def _add_frames(self, event: streamseg.Frames) -> None:
        self.orphaned = None
        if self.first_frames_s is None:
            self.first_frames_s = bounded(event.start)
        for speaker, values in event.speakers.items() if event.final else ():
            lane = self._lane(speaker)
            lane.history.write(frame_at(event.start), values)
            if max(values, default=0) > SPEECH:
                lane.last_speech_s = self.decided_s

    def _revise(self, event: streamseg.Revised) -> None:
        for lane in self._lanes.values():
            lane.history.fill(event.start, event.end, 0)
        for turn in event.turns:
            lane = self._lane(turn.speaker)
            lane.last_speech_s = max(lane.last_speech_s, bounded(turn.end))
            if turn.end > self.decided_s - HISTORY_FRAMES * FRAME_S:
                lane.history.fill(turn.start, turn.end, 1)
        # If the talk time has followed the revision, it shows who is left with nothing.
        if event.start <= 0 or isinstance(event.talk_change, dict):
            talking = self._state.talk_time
            self._lanes = {speaker: lane for speaker, lane in self._lanes.items() if speaker in talking or lane.label}

    def _revise_captions(self, event: streamseg.Revised) -> None:
        timeline = streamseg.Timeline(MAX_TIME_S)
        timeline.add(event)
        for index, said in enumerate(self.captions.copy()):
            if event.start <= (said.start + said.end) / 2 <= event.end:
                self.captions[index] = said._replace(speaker=timeline.who(said.start, said.end).speaker or said.speaker)

    def _join_merged_lanes(self) -> None:
        for speaker in [speaker for speaker in self._lanes if self.resolve(speaker) != speaker]:
            gone, kept = self._lanes.pop(speaker), self._lane(speaker)
            kept.history.absorb(gone.history)
            kept.label, kept.last_speech_s = kept.label or gone.label, max(kept.last_speech_s, gone.last_speech_s)
