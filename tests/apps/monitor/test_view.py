import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamseg import (
    Frames,
    Revised,
    RevisedTurn,
    SpeakerMerged,
    SpeakerNamed,
    State,
    StreamEnded,
    StreamState,
    TurnEnded,
    TurnStarted,
)
from streamseg.apps.monitor import view as views
from streamseg.apps.monitor.view import History, StreamView, frame_at
from streamseg.timebase import FRAME_S
from tests.support.monitor_screen import conversation

TURNS = [("S1", 0, 4), ("S2", 3, 9), ("S3", 9, 11), ("S1", 11, 20)]


def view_of(events):
    view = StreamView("room", "r1")
    for event in events:
        view.add(event)
    return view


def talk(view):
    return {lane.speaker: lane.talk_s for lane in view.lanes()}


def test_the_grid_is_the_engines():
    assert views.FRAME_S == FRAME_S


def test_talk_time_includes_the_open_turn():
    view = view_of(conversation(TURNS, 15))
    assert talk(view) == pytest.approx({"S1": 4 + view.decided_s - 11, "S2": 6, "S3": 2}, abs=0.03)
    assert (view.floor, view.speaking()) == ("S1", {"S1"})


@given(st.integers(1, 120))
def test_joining_at_any_event_gives_the_same_talk_times(joined):
    events = conversation(TURNS, 15, then=[SpeakerMerged(speaker="S3", into="S2")])
    state = StreamState()
    for event in events[:joined]:
        state.add(event)
    fields = {key: getattr(state, key) for key in ("at", "speaking", "floor", "names", "talk_time", "ended")}
    late = view_of([State(seq=events[:joined][-1].seq, node="node", **fields), *events[joined:]])
    assert talk(late) == pytest.approx(talk(view_of(events)), abs=0.002)


def test_what_a_broker_repeats_is_counted_once():
    events = conversation(TURNS, 15)
    repeats = [event for event in events if isinstance(event, TurnStarted | TurnEnded)]
    assert talk(view_of([*events, *repeats])) == talk(view_of(events))


def test_a_merge_joins_the_past_the_name_and_the_floor():
    news = [SpeakerNamed(speaker="S3", name="Ada", score=1), SpeakerMerged(speaker="S3", into="S1")]
    view = view_of(conversation(TURNS[:3], 12, then=news))
    kept, _ = view.lanes()
    assert (kept.speaker, kept.title, view.floor) == ("S1", "Ada", "S1")
    assert talk(view)["S1"] == pytest.approx(6, abs=0.03)
    assert view.activity(kept, 0, frame_at(12))[[frame_at(2), frame_at(6), frame_at(10)]].tolist() == [1, 0, 1]


def test_a_state_after_an_outage_brings_the_names_and_merges_that_were_missed():
    state = State(
        seq=999,
        at=30,
        speaking=[],
        floor="S2",
        names={"S2": "Bo"},
        talk_time={"S1": 13, "S2": 8},
        node="n",
        ended=False,
    )
    view = view_of([*conversation(TURNS, 15), state])
    assert talk(view) == {"S1": 13, "S2": 8}
    assert [lane.title for lane in view.lanes()] == ["", "Bo"]


def test_a_provisional_speaker_who_is_withdrawn_leaves_no_lane():
    guess = Frames(start=0, end=2 * FRAME_S, step=FRAME_S, final=False, speakers={"S1": [0.9, 0.9]})
    view = view_of([guess])
    assert list(talk(view)) == ["S1"]
    view.add(replace(guess, speakers={}))
    assert talk(view) == {}


def test_the_end_closes_everything():
    view = view_of(conversation(TURNS, 15, then=[StreamEnded(duration=15.5, reason="idle", talk_time={"S1": 8.5})]))
    assert (view.ended, view.speaking(), view.now_s, talk(view)["S1"]) == ("idle", set(), 15.5, 8.5)


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 3000)), max_size=8))
def test_a_history_holds_its_newest_frames(writes):
    history, plain = History(), []
    for index, (skip, count) in enumerate(writes):
        value = (index + 1) * 25 / 255
        history.write(len(plain) + skip, [value] * count)
        plain += [0] * skip + [value] * count
    first = max(0, len(plain) - views.HISTORY_FRAMES)
    assert history.read(0, len(plain) + 2).tolist() == [0] * first + plain[first:] + [0, 0]


def test_memory_is_flat_over_hours_and_over_endless_new_ids():
    view = StreamView("room", "r1")

    def play(steps):
        for step in steps:
            start, speaker = step * 300 * FRAME_S, f"S{step + 2}"
            rows = {"S1": [0.9] * 300, speaker: [0.9]}
            view.add(Frames(start=start, end=start + 300 * FRAME_S, step=FRAME_S, final=True, speakers=rows))
            view.add(SpeakerMerged(speaker=f"X{step}", into="S1"))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = play(range(700)), play(range(700, 1400))
    finally:
        tracemalloc.stop()
    assert late - early < 50_000


def test_a_revision_redraws_the_lanes_and_removes_one_that_is_left_empty():
    view = view_of(conversation(TURNS, 14))
    before, turns = talk(view), [RevisedTurn("S2", 8, 11)]
    view.add(Revised(seq=10_000, start=8, end=11, turns=turns, talk_change={"S2": 2, "S3": -before["S3"]}))
    assert talk(view) == pytest.approx({"S1": before["S1"], "S2": before["S2"] + 2})
    drawn = [
        view.activity(lane, 0, frame_at(13))[[frame_at(at) for at in (1, 5, 10, 12)]] > 0.5 for lane in view.lanes()
    ]
    assert [each.tolist() for each in drawn] == [[True, False, False, True], [False, True, True, False]]
