"""A meeting's edits, and talk time after a merge."""

import json
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import Meeting, SettingsError, SpeakerMerged, StreamState, Turn, TurnEnded, TurnStarted, Word

SPEAKERS = st.sampled_from(["S1", "S2", "S3", "S4"])
TURNS = st.lists(
    st.builds(lambda who, at, length: Turn(who, at, at + length), SPEAKERS, st.integers(0, 30), st.integers(1, 9)),
    min_size=1,
)


@pytest.fixture
def meeting():
    turns = [Turn("S1", 0, 4), Turn("S2", 3, 6), Turn("S1", 7, 9)]
    said = {"a": (0, "S1"), "dull": (1, "S1"), "lace": (2, "S1"), "yes": (3, "S2"), "said": (3, "S1"), "bye": (8, "S1")}
    return Meeting(12, turns, {"S2": "Bo"}, [Word(word, at, at + 1, who) for word, (at, who) in said.items()])


def said(meeting):
    return " ".join(f"{word.word}:{word.speaker}" for word in meeting.words)


def seconds_of(meeting, speaker=None):
    turns = [turn for turn in meeting.turns if speaker in (None, turn.speaker)]
    return {second for turn in turns for second in range(int(turn.start), int(turn.end))}


def test_a_span_takes_its_turns_and_words_along_and_keeps_its_pauses(meeting):
    meeting.assign(2, 8, "Bo")
    assert meeting.turns == [Turn("S1", 0, 2), Turn("S2", 2, 6), Turn("S2", 7, 8), Turn("S1", 8, 9)]
    assert said(meeting) == "a:S1 dull:S1 lace:S2 yes:S2 said:S2 bye:S1"


def test_only_one_speakers_part_of_an_overlap_can_go_to_someone_new(meeting):
    meeting.assign(3, 4, "Cy", only="S1").assign(8, 9).assign(10, 99, "S7")
    assert said(meeting) == "a:S1 dull:S1 lace:S1 yes:S2 said:N1 bye:N2"
    assert (meeting.talk_time, meeting.names["N1"]) == ({"S1": 4, "S2": 3, "N1": 1, "N2": 1, "S7": 2}, "Cy")
    assert Meeting.from_json(meeting.to_json()) == meeting


def test_a_word_that_nobody_was_heard_to_say_gets_a_turn(meeting):
    meeting.words.append(Word("late", 11, 11.5))
    assert meeting.assign(10, 12, "S1").turns[-1] == Turn("S1", 11, 11.5)


@given(TURNS, st.integers(0, 30), st.integers(1, 20), SPEAKERS)
def test_assigning_changes_nothing_outside_its_span_and_leaves_words_in_their_turns(turns, start, length, speaker):
    before, span = Meeting(60, turns), set(range(start, start + length))
    before.add_words(Word("w", second + 0.25, second + 0.75) for second in sorted(seconds_of(before)))
    after = Meeting.from_json(before.to_json()).assign(start, start + length, speaker)
    for id in after.labels | before.labels:
        gained = (seconds_of(before) & span or span) if id == speaker else set()
        assert seconds_of(after, id) == seconds_of(before, id) - span | gained
    assert all(int(word.start) in seconds_of(after, word.speaker) for word in after.words)


def test_words_are_replaced_inserted_and_deleted(meeting):
    meeting.correct(0, 3, "Ada Lovelace").correct(3, 4, "sang", was="said").correct(5, 6, "indeed").correct(8, 9, "")
    assert said(meeting) == "Ada:S1 Lovelace:S1 yes:S2 sang:S1 indeed:S2"
    assert [(word.start, word.end) for word in meeting.words] == [(0, 0.818), (0.818, 3), (3, 4), (3, 4), (5, 6)]
    assert said(meeting.correct(0, 4, "Ada spoke", was="Lovelace sang")) == "Ada:S1 Ada:S1 spoke:S1 yes:S2 indeed:S2"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda meeting: meeting.assign(4, 2, "S1"), "the earlier first"),
        (lambda meeting: meeting.assign(float("nan"), 2, "S1"), "not usable"),
        (lambda meeting: meeting.assign(12_000, 14_500, "S1"), "ends at 12 s"),
        (lambda meeting: meeting.assign(0, 2, "Cy", only="Bo"), "S2 does not speak"),
        (lambda meeting: meeting.correct(0, 2, "the", was="dul"), "are 'a dull', not 'dul'"),
        (lambda meeting: meeting.set_title("x" * 501), "at most 500"),
    ],
)
def test_a_bad_edit_says_why_and_changes_nothing(meeting, edit, cause):
    before = meeting.to_json()
    with pytest.raises(SettingsError, match=cause):
        edit(meeting)
    assert meeting.to_json() == before


def test_a_title_and_a_start_that_a_user_gave_in_another_form_are_kept(meeting):
    file = json.loads(meeting.to_json()) | {"title": {"en": "Monday"}, "started": 1700000000}
    opened = Meeting.from_json(json.dumps(file).encode())
    assert (opened.title, opened.started, json.loads(opened.to_json())) == (None, None, file)
    assert Meeting.from_json(opened.set_title(" Mon\nday ").to_json()).title == "Mon day"


@given(TURNS, st.permutations(list(combinations(["S1", "S2", "S3", "S4"], 2))))
def test_a_stream_and_its_file_agree_on_talk_time_after_merges(turns, merges):
    meeting, state = Meeting(turns=turns), StreamState()
    edges = [(turn.start, 1, TurnStarted(speaker=turn.speaker, start=turn.start)) for turn in meeting.turns]
    edges += [(turn.end, 0, TurnEnded(speaker=turn.speaker, start=turn.start, end=turn.end)) for turn in meeting.turns]
    for *_, event in sorted(edges, key=lambda edge: edge[:2]):
        state.add(event)
    for speaker, into in merges:
        if {speaker, into} <= meeting.labels.keys():
            state.add(SpeakerMerged(speaker=speaker, into=into))
            assert state.talk_time == meeting.merge(speaker, into).talk_time
