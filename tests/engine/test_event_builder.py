import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import FloorChanged, Frames, SpeakerMerged, TurnEnded, TurnStarted
from streamseg.diarization.base import Decision
from streamseg.engine.event_builder import EventBuilder
from streamseg.timebase import FRAME_S, PYANNOTE
from tests.support.contract import of


def decision(start, final, speakers, activity, log_odds=0, **others):
    rows = dict(zip(speakers, activity.tolist(), strict=True))
    return Decision(start, final, activity.shape[1], rows, dict.fromkeys(rows, log_odds), **others)


def narrate(activity, hop=15, last_sample=None):
    builder, events, frames = EventBuilder(PYANNOTE), [], activity.shape[1]
    speakers = [f"S{n + 1}" for n in range(len(activity))]
    for start in range(0, frames, hop):
        last = start + hop >= frames
        decided = decision(start, min(hop, frames - start), speakers, activity[:, start : start + hop + 20])
        events += builder.build(decided, (last_sample or frames * 270) if last else None)
    return events


def scene(*turns):
    activity = np.zeros((3, round((max(end for *_, end in turns) + 1) / FRAME_S)), np.float32)
    for speaker, start, end in turns:
        activity[speaker - 1, round(start / FRAME_S) : round(end / FRAME_S)] = 0.9
    return activity


@given(st.integers(0, 2**32 - 1), st.integers(1, 60))
def test_turns_are_exactly_the_final_frames_over_a_half(seed, hop):
    levels = np.array([0, 0.3, 0.5, 0.501, 1])
    activity = np.random.default_rng(seed).choice(levels, (3, 12)).repeat(17, axis=1)
    events = narrate(activity, hop)
    turns = np.zeros(activity.shape, bool)
    for turn in of(TurnEnded, events):
        turns[int(turn.speaker[1]) - 1, round(turn.start / FRAME_S) : round(turn.end / FRAME_S)] = True
    assert np.array_equal(turns, activity > 0.5)
    assert len(of(TurnStarted, events)) == len(of(TurnEnded, events))
    times = [change.at for change in of(FloorChanged, events)]
    assert times == sorted(times)


def test_the_silent_are_left_out():
    activity = np.array([[0.123, 0.988, 0.7], [0.0, 0.0, 0.0]])
    final, provisional = of(Frames, EventBuilder(PYANNOTE).build(decision(0, 2, ["S1", "S2"], activity)))
    assert final == Frames(start=0.0, end=0.03375, step=0.016875, final=True, speakers={"S1": [0.123, 0.988]})
    assert provisional == Frames(start=0.03375, end=0.050625, step=0.016875, final=False, speakers={"S1": [0.7]})


def test_the_last_turn_ends_at_the_last_sample():
    events = narrate(np.ones((1, 196), np.float32), last_sample=52_800)
    assert of(Frames, events)[-1].end == 3.3
    assert events[-1] == TurnEnded(speaker="S1", start=0.0, end=3.3, confidence=0.5)


@pytest.mark.parametrize("hop", [1, 6, 15, 120])
@pytest.mark.parametrize(
    ("turns", "holders"),
    [
        pytest.param([(1, 0, 3), (2, 4, 4.2), (1, 5, 7)], [("S1", 0)], id="a backchannel in a pause"),
        pytest.param([(1, 0, 3), (2, 4, 4.2), (2, 5, 5.3), (2, 6, 6.4)], [("S1", 0)], id="several backchannels"),
        pytest.param([(1, 0, 3), (1, 9, 12)], [("S1", 0)], id="a long pause"),
        pytest.param([(1, 0, 3), (2, 3.5, 6)], [("S1", 0), ("S2", 3.5)], id="a hand-over"),
        pytest.param([(1, 0, 4), (2, 2, 7)], [("S1", 0), ("S2", 4)], id="an interruption that wins"),
        pytest.param([(1, 0, 3), (1, 3.1, 8), (2, 2, 5)], [("S1", 0)], id="an interruption that fails"),
        pytest.param([(1, 0, 2), (2, 3, 3.5), (2, 3.7, 4.2)], [("S1", 0), ("S2", 3)], id="halting speech"),
    ],
)
def test_the_floor(turns, holders, hop):
    changes = of(FloorChanged, narrate(scene(*turns), hop))
    assert [(change.speaker, change.at) for change in changes] == [
        (who, pytest.approx(at, abs=0.02)) for who, at in holders
    ]


def test_a_merge_ends_the_open_turn_and_moves_the_floor_without_an_event():
    builder, ones = EventBuilder(PYANNOTE), np.ones((1, 60), np.float32)
    builder.build(decision(0, 60, ["S2"], ones))
    events = builder.build(decision(60, 60, ["S1"], ones, merged=[("S2", "S1")]))
    assert [type(event) for event in events] == [TurnEnded, SpeakerMerged, Frames, TurnStarted]
    assert list(builder.speakers) == ["S1"]


def test_a_turns_confidence_is_that_of_the_mean_log_odds_of_its_own_hops():
    builder, hops = EventBuilder(PYANNOTE), [([0, 1], 1.0), ([1, 0], 3.0), ([1, 0], -1.0)]
    decisions = [decision(2 * n, 2, ["S1"], np.array([row], float), odds) for n, (row, odds) in enumerate(hops)]
    turns = of(TurnEnded, [event for decision in decisions for event in builder.build(decision)])
    assert [turn.confidence for turn in turns] == [0.881, 0.269]


def test_a_day_of_strangers_takes_no_more_memory_than_an_hour():
    builder, sizes, talk = EventBuilder(PYANNOTE), [], np.repeat([[1.0, 1.0, 0.0]], 30, axis=1)
    for number in range(1, 3000):
        builder.build(decision(90 * number, 90, [f"S{10_000 + number}"], talk))
        sizes += [len(pickle.dumps(builder))] if number in (600, 2999) else []
    assert sizes[1] < 1.01 * sizes[0]
