"""What every run's events must satisfy."""

import math

import pytest
from msgspec.structs import replace

from streamseg import Frames, Revised, SpeakerMerged, StreamEnded, StreamStarted, TurnEnded, TurnStarted, decode_event


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def parse(output):
    return [decode_event(line) for line in output.splitlines()]


def comparable(events):
    """The events without what differs from run to run."""
    events = [replace(event, run="", stream="") for event in events]
    return [replace(event, time="") if isinstance(event, StreamStarted) else event for event in events]


def check_run(events):
    assert isinstance(events[0], StreamStarted)
    assert isinstance(events[-1], StreamEnded)
    assert [event.seq for event in events] == list(range(len(events)))
    assert len({(event.stream, event.run) for event in events}) == 1
    decided, turns, talked, gone = 0.0, {}, {}, set()
    for event in events:
        match event:
            case Frames():
                assert event.start == decided
                assert event.end > event.start
                assert not gone & set(event.speakers)
                for values in event.speakers.values():
                    assert len(values) == math.ceil((event.end - event.start) / event.step - 1e-6)
                    assert all(0 <= value <= 1 for value in values)
                decided = event.end if event.final else decided
            case TurnStarted():
                assert event.speaker not in turns
                turns[event.speaker] = event.start
            case TurnEnded():
                assert turns.pop(event.speaker) == event.start < event.end <= decided
                talked[event.speaker] = talked.get(event.speaker, 0) + event.end - event.start
            case SpeakerMerged():
                assert event.speaker not in turns
                gone.add(event.speaker)
                if event.speaker in talked:
                    talked[event.into] = talked.get(event.into, 0) + talked.pop(event.speaker)
            case Revised():
                assert all(event.start <= turn.start < turn.end <= event.end <= decided for turn in event.turns)
                assert not gone & {turn.speaker for turn in event.turns}
                for speaker, change in event.talk_change.items():
                    talked[speaker] = talked.get(speaker, 0) + change
                talked = {speaker: total for speaker, total in talked.items() if abs(total) > 0.005}
    assert not turns
    assert events[-1].duration == decided
    assert events[-1].talk_time == pytest.approx(talked, abs=1e-3)
    return events
