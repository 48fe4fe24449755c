import pickle
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamseg.errors import SettingsError
from streamseg.meeting.events import (
    Frames,
    Gap,
    Revised,
    RevisedTurn,
    SpeakerMerged,
    SpeakerNamed,
    State,
    TurnEnded,
    TurnStarted,
    decode_event,
)
from streamseg.meeting.timeline import Timeline
from tests.support.scripted_events import STEP, frames, script, stamped, until

TALK = [("S1", 1.0, 4.0), ("S2", 3.5, 6.0), ("S3", 9.0, 12.0)]


def fed(events, **options):
    timeline = Timeline(**options)
    for event in events:
        timeline.add(event)
    return timeline


def word(start, end):
    return {"start": start, "end": end, "word": "x"}


def test_who_gives_the_main_speaker_and_everyones_seconds():
    who = fed(script(TALK, 15)).who(3.0, 7.0)
    assert who == ("S2", None, "decided", {"S2": 2.5, "S1": 1.0})
    assert list(who.talk_time) == ["S2", "S1"]


def test_silence_is_nobody_and_an_instant_has_its_speaker():
    timeline = fed(script(TALK, 15))
    assert timeline.who(6.0, 9.0) == (None, None, "decided", {})
    assert [timeline.who(t, t).speaker for t in (2.0, 6.5, 10.0)] == ["S1", None, "S3"]


def test_in_overlap_the_one_who_began_first_is_the_speaker():
    turns = [("S1", 0.0, 1.0), ("S2", 2.0, 8.0), ("S1", 4.0, 5.0)]
    assert fed(script(turns, 9)).who(4.2, 4.6).speaker == "S2"


def test_what_is_not_final_is_an_undecided_guess():
    timeline = fed(until(script(TALK, 15), 9.0))
    assert timeline.decided == 9.0
    assert timeline.who(8.0, 9.0)[::2] == (None, "decided")
    assert timeline.who(9.1, 9.5)[::2] == ("S3", "undecided")
    assert timeline.who(11.0, 11.5)[::2] == (None, "undecided")
    assert Timeline().who(0, 0).status == "undecided"


def test_after_the_end_nothing_is_undecided():
    timeline = fed(script(TALK, 15))
    assert timeline.ended
    assert timeline.who(14, 99) == (None, None, "decided", {})


def test_a_word_in_silence_goes_to_the_nearest_speech_within_a_second():
    words = [word(6.1, 6.3), SimpleNamespace(start=8.5, end=8.8), word(7.3, 7.6)]
    labels = fed(script(TALK, 15)).label(words)
    assert [(given, who.speaker) for given, who in labels] == list(zip(words, ["S2", "S3", None], strict=True))


def test_a_word_in_silence_is_undecided_while_nearer_speech_may_follow():
    events = script([("S1", 0.0, 2.0), ("S2", 3.1, 5.0)], 6)
    assert fed(until(events, 3.0)).label([word(2.7, 2.95)])[0][1].status == "undecided"
    assert fed(until(events, 3.25)).label([word(2.7, 2.95)])[0][1][::2] == ("S2", "decided")


def test_merges_relabel_the_past_through_chains_and_carry_names():
    news = [
        (12.5, SpeakerNamed(speaker="S3", name="Zoë", score=1.0)),
        (13.0, SpeakerMerged(speaker="S3", into="S2")),
        (13.5, SpeakerMerged(speaker="S2", into="S1")),
        (14.0, SpeakerMerged(speaker="S1", into="S3")),
    ]
    timeline = fed(script(TALK, 15, news=news))
    assert timeline.who(0, 15) == ("S1", "Zoë", "decided", {"S1": 8.0})
    assert (timeline.resolve("S3"), timeline.name("S2")) == ("S1", "Zoë")


def test_a_merge_keeps_the_survivors_name_and_a_rename_replaces_it():
    news = [(7.0, SpeakerNamed(speaker=f"S{n}", name=name, score=1.0)) for n, name in ((1, "Ann"), (2, "Bo"))]
    news += [(8.0, SpeakerMerged(speaker="S2", into="S1")), (13.0, SpeakerNamed(speaker="S1", name="Cy", score=1.0))]
    events = script(TALK, 15, news=news)
    assert fed(until(events, 10)).who(5, 6).name == "Ann"
    assert fed(events).who(5, 6).name == "Cy"


@pytest.mark.parametrize("with_frames", [True, False])
def test_a_late_joiner_starts_from_the_state(with_frames):
    events = script(TALK, 15)
    seen = until(events, 10.0)
    snapshot = {"at": 10.0, "speaking": ["S3"], "floor": "S3", "names": {"S3": "Cy"}, "talk_time": {}, "node": "n"}
    state = State(stream="room", run="r1", seq=seen[-1].seq, ended=False, **snapshot)
    timeline = fed([state, *(e for e in events[len(seen) :] if with_frames or not isinstance(e, Frames))])
    assert timeline.who(10, 11) == ("S3", "Cy", "decided", {"S3": 1.0})
    assert timeline.who(2, 3)[::2] == (None, "forgotten")


def test_joining_without_a_state_does_not_pass_the_past_off_as_silence():
    events = script(TALK, 15)
    timeline = fed(events[len(until(events, 8.0)) :])
    assert (timeline.who(2, 3).status, timeline.who(9, 10).status) == ("forgotten", "decided")


def test_a_new_run_starts_afresh_and_stragglers_do_not_undo_it():
    first = script(TALK, 15, news=[(2.0, SpeakerNamed(speaker="S1", name="Ann", score=1.0))])
    timeline = fed([*first[:-1], *until(script([("S1", 0.0, 1.0)], 9, run="r2"), 5), *first[-9:]])
    assert timeline.who(0, 5) == ("S1", None, "decided", {"S1": 1.0})
    assert (timeline.decided, timeline.ended) == (5.0, False)


def test_two_streams_at_once_are_refused_but_one_after_another_is_not():
    other = script([("S1", 0.0, 1.0)], 2, stream="hall")
    with pytest.raises(SettingsError, match="one Timeline for each stream"):
        fed([*until(script(TALK, 15), 5), *other])
    assert fed([*script(TALK, 15), *other]).who(0, 15).talk_time == {"S1": 1.0}


def test_a_gap_is_nobody_and_the_clock_runs_on():
    turns = [("S1", 0.0, 2.0), ("S1", 60.0, 62.0)]
    timeline = fed(script(turns, 62, news=[(1.9, Gap(start=2.0, end=60.0, reason="lost"))]))
    assert [timeline.who(t, t + 1)[::2] for t in (30, 60)] == [(None, "decided"), ("S1", "decided")]


def test_an_open_turn_bridges_final_frames_that_were_lost():
    events = until(script([("S1", 1.0, 20.0)], 20), 10)
    timeline = fed(e for e in events if not (isinstance(e, Frames) and 3 < e.start < 6))
    assert timeline.who(0, 10).talk_time == {"S1": 9.0}


def test_hand_made_and_unknown_events_are_taken():
    turns = [TurnEnded(speaker="S1", start=1.0, end=2.0), TurnEnded(speaker="S2", start=2.0, end=5.0)]
    timeline = fed([*turns, decode_event('{"type": "from_the_future"}')])
    assert timeline.who(0, 5) == ("S2", None, "decided", {"S2": 3.0, "S1": 1.0})


def test_history_is_bounded_and_says_what_it_forgot():
    def after(seconds):
        return fed(
            stamped(frames([(f"S{t % 7}", t, t + 0.5)], t * 20, t * 20 + 20) for t in range(seconds)), history=60
        )

    short, long = after(200), after(2000)
    assert len(pickle.dumps(long)) < 1.2 * len(pickle.dumps(short))
    assert long.who(100, 101)[::2] == (None, "forgotten")
    assert long.who(1940, 1941)[::2] == (f"S{1940 % 7}", "decided")


@pytest.mark.parametrize("span", [(2, 1), (float("nan"), 1), (0, float("nan"))])
def test_a_bad_span_is_refused(span):
    with pytest.raises(SettingsError, match="earlier time first"):
        Timeline().who(*span)


def test_a_word_without_times_and_a_bad_history_are_refused():
    with pytest.raises(SettingsError, match="has no times"):
        Timeline().label([{"word": "1984"}])
    with pytest.raises(SettingsError, match="history"):
        Timeline(history=0)


@st.composite
def meetings(draw):
    turns = []
    for speaker in ("S1", "S2", "S3"):
        edges = sorted(draw(st.sets(st.integers(0, 200), max_size=8)))
        turns += [(speaker, start * STEP, end * STEP) for start, end in zip(edges[::2], edges[1::2], strict=False)]
    return turns


spans = st.tuples(st.integers(0, 200), st.integers(0, 40)).map(lambda s: (s[0] * STEP, (s[0] + s[1]) * STEP))
DELIVERIES = {
    "all": lambda events: events,
    "no provisional frames": lambda events: [e for e in events if getattr(e, "final", True)],
    "turns only": lambda events: [e for e in events if not isinstance(e, Frames)],
    "frames only": lambda events: [e for e in events if isinstance(e, Frames)],
    "redelivered": lambda events: [e for i in range(len(events)) for e in events[max(0, i - 6) : i + 1]],
    "frames ahead": lambda events: events[:1] + sorted(events[1:], key=lambda e: not isinstance(e, Frames)),
}


@given(meetings(), spans, st.sampled_from(sorted(DELIVERIES)))
def test_talk_time_is_exact_however_events_are_delivered(turns, span, delivery):
    expected = {}
    for speaker, start, end in turns:
        if (shared := min(end, span[1]) - max(start, span[0])) > 1e-6:
            expected[speaker] = expected.get(speaker, 0) + shared
    assert fed(DELIVERIES[delivery](script(turns, 10))).who(*span).talk_time == pytest.approx(expected)


@given(meetings(), spans)
@example([("S2", 6 * STEP, 7 * STEP), ("S3", 6 * STEP, 7 * STEP)], (0.0, 0.0))
def test_a_decided_answer_never_changes(turns, span):
    timeline, answers = Timeline(), []
    for event in script(turns, 10):
        timeline.add(event)
        ((_, who),) = timeline.label([word(*span)])
        if answers or who.status == "decided":
            answers.append(who)
    assert all(answer == answers[0] for answer in answers)


@pytest.mark.parametrize("kinds", [object, TurnStarted | TurnEnded], ids=["frames", "turns alone"])
def test_a_revision_replaces_its_span_for_good_even_under_an_open_turn(kinds):
    events = [event for event in script(TALK, 15) if isinstance(event, kinds)]
    cut = next(n for n, event in enumerate(events) if isinstance(event, TurnEnded) and event.speaker == "S3")
    timeline = fed(events[:cut])
    revised = Revised(
        start=2, end=10, turns=[RevisedTurn("S2", 2, 6), RevisedTurn("S1", 9, 10)], seq=events[cut].seq - 1
    )
    assert timeline.talk_change(revised) == pytest.approx({"S1": -1, "S2": 1.5, "S3": -1}, abs=0.02)
    for event in [revised, *events[cut:], *events, replace(revised, turns=[], seq=1)]:
        timeline.add(event)
    assert timeline.who(0, 15).talk_time == pytest.approx({"S2": 4, "S1": 2, "S3": 2}, abs=0.02)
    assert [timeline.who(at, at + 0.5).speaker for at in (1.2, 2.2, 9.2, 10.2)] == ["S1", "S2", "S1", "S3"]


def test_a_revision_of_the_whole_stream_tells_a_late_joiner_its_past():
    timeline = fed(script(TALK, 15)[-6:])
    assert timeline.who(1, 2).status == "forgotten"
    timeline.add(Revised(start=0, end=15, turns=[RevisedTurn("S1", 1, 4)]))
    assert timeline.who(1, 2)[:3] == ("S1", None, "decided")
