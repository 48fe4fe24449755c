"""The rule for a word's speaker, and that everything which labels words follows it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamseg import Captioner, Meeting, MeetingRecorder, Revised, RevisedTurn, Timeline, Turn, TurnStarted, Word
from tests.support.scripted_events import script, stamped, until


def spoken(text, start=0.0, each_s=0.25):
    return [Word(word, start + n * each_s, start + (n + 1) * each_s) for n, word in enumerate(text.split())]


def meeting_of(turns, words):
    return Meeting(turns=[Turn(*turn) for turn in turns]).add_words(words)


def speakers(turns, words):
    return "".join(word.speaker[1] for word in meeting_of(turns, words).words)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is brighter than last week. Oh wow, is it?", "1111112222"),
        ("It is very bright. Oh wow, is it really so?", "1111222222"),
        ("it is brighter than last week oh wow is it", "1111122222"),
    ],
)
def test_a_change_of_speaker_moves_to_the_end_of_a_sentence_nearby(text, expected):
    assert speakers([("S1", 0, 1.25), ("S2", 1.25, 2.5)], spoken(text)) == expected


def test_a_moment_with_another_id_does_not_split_a_sentence_but_an_interruption_does():
    words = spoken("We will all go there when the rain has stopped and the road is dry again.")
    assert speakers([("S1", 0, 1), ("S2", 1, 1.5), ("S1", 1.5, 4)], words) == "1" * 16
    assert speakers([("S1", 0, 2), ("S2", 2, 4)], words) == "1" * 8 + "2" * 8


def test_a_short_answer_between_two_sentences_is_kept():
    assert (
        speakers([("S1", 0, 1), ("S2", 1, 1.25), ("S1", 1.25, 2)], spoken("Can you do it? Yes. Then go on."))
        == "11112111"
    )


def test_a_full_stop_before_a_small_letter_is_no_place_for_a_change():
    turns, text = [("S1", 0, 1.75), ("S2", 0.5, 5)], "Shall we publish? I would wait. because the moon is full."
    assert speakers(turns, spoken(text, 0.25)) == "11122222222"
    assert speakers(turns, spoken(text.replace("because", "Because"), 0.25)) == "11111122222"


def test_a_sentence_goes_to_a_new_voice_rather_than_to_one_that_goes_on_after_a_breath():
    words = spoken("Can we publish?") + spoken("I would wait until Friday.", 1.5, 0.3)
    assert speakers([("S1", 0, 1.1), ("S1", 1.45, 3), ("S2", 1.6, 3.4)], words) == "11122222"
    assert speakers([("S1", 0, 1.1), ("S1", 1.45, 3), ("S2", 2.2, 3.4)], words) == "11111111"


def test_words_without_a_length_in_overlap_stay_with_the_rest_of_their_sentence():
    words = spoken("Wait a minute please.") + spoken("When I first came", 1.0, 0.0) + spoken("here, it was dark.", 1.0)
    assert speakers([("S1", 0, 1.25), ("S2", 0.4, 2)], words) == "1111" + "2" * 8


def test_a_word_is_final_once_no_later_one_can_change_its_speaker():
    timeline = Timeline()
    for event in until(script([("S1", 0, 3), ("S2", 0.5, 6)], 9), 8):
        timeline.add(event)
    words = spoken("Is it?", 0, 0.2) + spoken("I would wait until Friday or so.", 1.5, 0.5)
    assert [word.word for word, _ in timeline.label_final(words[:4])] == ["Is", "it?"]
    assert [who.speaker for _, who in timeline.label_final(words)] == ["S1"] * 2 + ["S2"] * 7


def test_a_word_stays_on_its_channel_through_a_revision():
    recorder, channels = MeetingRecorder(), {"S1": 1, "S2": 2, "S3": 2}
    events = script([("S1", 0, 6), ("S2", 1, 2), ("S3", 4, 5)], 6)
    events = [replace(e, channel=channels[e.speaker]) if isinstance(e, TurnStarted) else e for e in events]
    turns = [RevisedTurn("S1", 0, 6), RevisedTurn("S3", 1, 2), RevisedTurn("S3", 4, 5)]
    *before, revised, ended = stamped([*events[:-1], Revised(start=0, end=6, turns=turns), events[-1]])
    for event in before:
        recorder.add(event)
    recorder.add_words([Word("so", 0.5, 1.5, "S1"), Word("yes", 1.2, 1.8, "S2")])
    assert [word.speaker for word in recorder.meeting().words] == ["S1", "S2"]
    recorder.add(revised)
    recorder.add(ended)
    assert [word.speaker for word in recorder.meeting().words] == ["S1", "S3"]


TENTHS = st.tuples(st.integers(-10, 10), st.integers(12, 30))
TEXTS = st.sampled_from(["and", "and", "so,", "end.", "Then", "Yes."])


@given(
    st.lists(TENTHS, min_size=1, max_size=8),
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 6), TEXTS), max_size=50),
)
def test_captions_a_saved_meeting_a_recording_and_a_timeline_agree(lengths, steps):
    turns, words, end = [], [], 10
    for number, (pause, length) in enumerate(lengths):
        turns.append((f"S{number % 4 + 1}", (end + pause) / 10, (end := end + pause + length) / 10))
    turns = [(turn.speaker, turn.start, turn.end) for turn in meeting_of(turns, []).turns]
    duration, now = end / 10 + 1, 0
    for pause, length, text in steps:
        words.append(Word(text, (now + pause) / 10, (now := now + pause + length) / 10))

    timeline, recorder, captioner = Timeline(), MeetingRecorder(), Captioner(hold_s=float("inf"))
    unsent, captions = words.copy(), []
    for event in script(turns, duration):
        late = [
            unsent.pop(0) for word in unsent.copy() if word.end < timeline.decided or event.seq > 3 * len(lengths) ** 2
        ]
        recorder.add_words(late)
        captions += captioner.add_words(late) + captioner.add_event(event)
        recorder.add(event)
        timeline.add(event)
    sent = len(words) - len(unsent)
    expected = [word.speaker for word in meeting_of(turns, words[:sent]).words]
    assert [who.speaker for _, who in timeline.label(words[:sent])] == expected
    assert [word.speaker for word in recorder.meeting().words] == expected
    assert [caption.speaker for caption in captions for _ in caption.text.split()] == expected
