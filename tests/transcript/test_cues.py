import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import Captioner, SettingsError, SpeakerMerged, SpeakerNamed, Word
from streamseg.transcript.cues import MAX_CUE_S, MAX_WAITING_WORDS
from streamseg.transcript.text import width
from tests.support.scripted_events import script, until

DIALOGUE = [("S1", 0.0, 2.0), ("S2", 2.0, 4.0)]


def spoken(text, start=0.0, each_s=0.5):
    return [Word(word, start + n * each_s, start + (n + 1) * each_s) for n, word in enumerate(text.split())]


def play(captioner, events):
    return [caption for event in events for caption in captioner.add_event(event)]


def captions_of(words, turns, duration=30, **options):
    captioner = Captioner()
    return captioner.add_words(words) + play(captioner, script(turns, duration, **options))


def lines(captions):
    return [(caption.speaker, caption.text) for caption in captions]


def test_a_caption_that_spans_two_people_is_split_at_the_word():
    captions = captions_of(spoken("so what do you I do not know"), DIALOGUE)
    assert lines(captions) == [("S1", "so what do you"), ("S2", "I do not know")]
    assert [(caption.start, caption.end) for caption in captions] == [(0, 2), (2, 4)]


def test_a_backchannel_under_a_speaker_does_not_break_the_cue():
    turns = [("S1", 0.0, 4.0), ("S2", 1.0, 1.5)]
    assert lines(captions_of(spoken("a b c d e f g h"), turns)) == [("S1", "a b c d e f g h")]


def test_words_wait_until_their_speaker_is_decided():
    captioner, events = Captioner(), script([("S1", 0.0, 9.0)], 9)
    assert captioner.add_words(spoken("This sentence is complete now.", 3.0)) == []
    assert play(captioner, until(events, 5.25)) == []
    assert lines(play(captioner, until(events, 5.5))) == [("S1", "This sentence is complete now.")]


def test_a_pause_a_sentence_and_a_long_clause_end_a_cue_but_an_abbreviation_does_not():
    text = "Yes. We spoke to Dr. Jones today. She said that the comet had brightened a good deal, and left"
    captions = captions_of(spoken(text, each_s=0.25) + spoken("later on", 9.0), [("S1", 0.0, 12.0)])
    assert [caption.text for caption in captions] == [
        "Yes. We spoke to Dr. Jones today.",
        "She said that the comet had brightened a good deal,",
        "and left",
        "later on",
    ]


def test_a_cue_is_not_held_for_ever_when_words_stop():
    captioner, events = Captioner(), script([("S1", 0.0, 9.0)], 9)
    play(captioner, until(events, 2.0))
    assert captioner.add_words(spoken("and then")) == []
    assert play(captioner, until(events, 3.25)) == []
    assert lines(play(captioner, until(events, 3.5))) == [("S1", "and then")]


def test_a_recogniser_that_lags_steadily_still_gets_whole_cues():
    captioner, words, captions = Captioner(), spoken("a b c d e f g h"), []
    for event in script([("S1", 0.0, 4.0)], 20):
        captions += captioner.add_event(event)
        while words and words[0].end + 6 <= captioner.timeline.decided:
            captions += captioner.add_words([words.pop(0)])
    assert lines(captions) == [("S1", "a b c d e f g h")]


def test_flush_completes_the_cue_as_soon_as_its_words_are_decided():
    captioner, events = Captioner(hold_s=math.inf), script([("S1", 0.0, 9.0)], 9)
    play(captioner, until(events, 1.0))
    assert captioner.add_words(spoken("a b c d")) + captioner.flush() == []
    assert lines(play(captioner, until(events, 2.0))) == [("S1", "a b c d")]


def test_an_open_cue_follows_a_merge_and_a_name():
    news = [(2.9, SpeakerNamed(speaker="S2", name="Ann", score=1.0))]
    news += [(4.2, SpeakerMerged(speaker="S2", into="S1"))]
    turns = [*DIALOGUE, ("S1", 4.0, 5.0)]
    captions = captions_of(spoken("a b c d e f g h i j"), turns, news=news)
    assert [(c.speaker, c.name, c.text) for c in captions] == [("S1", None, "a b c d"), ("S1", "Ann", "e f g h i j")]


def test_silence_and_blank_words_produce_no_text():
    assert captions_of([], []) == captions_of([Word(" ", 0, 1), Word("\n\x1b", 1, 2)], DIALOGUE) == []


def test_words_where_nobody_speaks_or_after_the_end_are_kept_without_a_speaker():
    words = spoken("lost", 10.0) + spoken("late", 99.0)
    assert lines(captions_of(words, DIALOGUE)) == [(None, "lost"), (None, "late")]


def test_words_may_come_in_any_order():
    words = spoken("so what do you I do not know")
    assert captions_of(words[::-1], DIALOGUE) == captions_of(words, DIALOGUE)


def test_a_phrase_given_as_one_word_is_shared_between_its_speakers():
    assert lines(captions_of([Word("one two\nsix ten", 0, 4)], DIALOGUE)) == [("S1", "one two"), ("S2", "six ten")]


def test_a_word_with_an_absurd_end_does_not_block_the_rest():
    captioner = Captioner()
    captioner.add_words([Word("stuck", 0, 1e8), *spoken("This one comes through.", 9.0)])
    captions = play(captioner, until(script([("S1", 0.0, 20.0)], 20), 12))
    assert [caption.text for caption in captions] == ["stuck", "This one comes through."]


def test_waiting_words_are_bounded_and_a_refusal_takes_none():
    captioner = Captioner()
    captioner.add_words(Word("a", n, n + 1) for n in range(MAX_WAITING_WORDS - 1))
    with pytest.raises(SettingsError, match="would wait for their audio"):
        captioner.add_words(spoken("two more"))
    assert captioner.waiting == MAX_WAITING_WORDS - 1


TEXTS = ["a", "word", "done.", "well,", ",", "。", "日本語", "x" * 200, "語" * 90, "e" + "\u0301" * 700, "two words"]
TURNS = [(f"S{n % 3 + 1}", n * 4.0, n * 4.0 + 3.0) for n in range(10)]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12), st.sampled_from(TEXTS)), max_size=40))
def test_any_words_give_readable_cues_that_lose_nothing_whichever_comes_first(steps):
    words, now = [], 0.0
    for pause, length, text in steps:
        words.append(Word(text, now + pause / 10, now := now + (pause + length) / 10))
    ahead = captions_of(words, TURNS, 40)
    assert "".join(c.text for c in ahead).replace(" ", "") == "".join(w.word for w in words).replace(" ", "")
    assert all(0 <= c.end - c.start <= MAX_CUE_S + 1e-3 and width(c.text) <= 84 and len(c.text) <= 300 for c in ahead)

    captioner = Captioner()
    play(captioner, script(TURNS, 40))
    assert captioner.add_words(words) + captioner.flush() == ahead
