import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import SettingsError
from streamseg.formats.transcripts import parser as transcripts
from streamseg.formats.transcripts.parser import TranscriptParser
from streamseg.transcript.words import Word

WORDS = [Word(" Grüße", 0.5, 1.0), Word(' "{[\\', 1.0, 1.5), Word(" 世界\u2028", 2.0, 2.5)]
ITEMS = [{"start": word.start, "end": word.end, "word": word.word} for word in WORDS]
SEGMENTS = [
    {"start": 0.5, "end": 1.5, "text": "ignored", "words": ITEMS[:2]},
    {"start": 2.0, "end": 2.5, "text": "ignored", "words": ITEMS[2:]},
]
GOOD = '{"start": 0, "end": 1, "word": "a"}\n'


def dump(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


SHAPES = {
    "lines": "\n".join(map(dump, ITEMS)),
    "blank lines": "\n \n" + "\n\n".join(map(dump, ITEMS)) + "\n\n",
    "indented objects": "\n".join(dump(item, indent=2) for item in ITEMS),
    "joined without line ends": "".join(map(dump, SEGMENTS)),
    "joined files": "".join(f"\ufeff{dump(item, indent=1)}\n\x1a" for item in ITEMS),
    "list": dump(ITEMS),
    "list by lines": "[" + ",\n".join(map(dump, ITEMS)) + "]",
    "segment lines": "\n".join(map(dump, SEGMENTS)),
    "list of segments": dump(SEGMENTS, indent=0),
    "whisper": dump({"text": "", "segments": SEGMENTS, "language": "de"}),
    "whisper indented": dump({"text": "", "segments": SEGMENTS}, indent=2),
    "whisperx": dump({"segments": SEGMENTS, "word_segments": ITEMS}),
    "openai api": dump({"words": ITEMS, "segments": [{"start": 0, "end": 3, "text": "ignored"}]}),
}


def parse(data, size=1 << 16):
    data, parser = data.encode() if isinstance(data, str) else data, TranscriptParser("words.json")
    blocks = [data[at : at + size] for at in range(0, len(data), size)]
    return [found for block in [*blocks, b""] for found in parser.feed(block)]


@pytest.mark.parametrize("shape", SHAPES)
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    size=st.sampled_from([1, 3, 50, 10_000]),
)
def test_every_shape_gives_the_same_words_however_it_is_saved_and_cut(shape, encoding, line_end, size):
    assert parse(SHAPES[shape].replace("\n", line_end).encode(encoding), size) == WORDS


def test_a_line_is_given_as_soon_as_it_ends():
    assert TranscriptParser("pipe").feed(GOOD.encode() + b'{"start"') == [Word("a", 0, 1)]


@pytest.mark.parametrize("text", ["", "\n", "\ufeff", "[]", '{"text": "", "segments": []}'])
def test_an_empty_transcript_has_no_words(text):
    assert parse(text) == []


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"[INFO] loading", "not JSON"),
        (b'{"start": 1, "end": 2,', "not JSON"),
        (b'{"start": 1, "end": 2, "word": "a [cut', "not JSON"),
        (b'{"start": 1, "word": "a"}', '"end" is missing'),
        (b'{"word": "hello"}', '"start" is missing'),
        (b'{"start": NaN, "end": 2, "word": "a"}', '"start" is nan'),
        (b'{"start": 1, "end": 2, "word": "caf\xe9"}', "not UTF-8"),
        (b"42", "not an object"),
        (b"[" * 200_000 + b"]" * 200_000, "not usable JSON"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("size", [1, 999])
def test_a_broken_line_is_named_and_the_next_is_still_read(line, problem, size):
    first, error, last = parse(f"{GOOD}\n".replace("\n", "\r\n").encode() + line + f"\n{GOOD}".encode(), size)
    assert first == last == Word("a", 0, 1)
    assert str(error).startswith("words.json, line 3: ")
    assert problem in str(error)


def test_a_broken_document_names_the_line_or_the_word():
    text = SHAPES["whisper indented"]
    line = text[: text.index('"start": 1.0')].count("\n") + 1
    assert f"line {line}: it is not JSON" in str(*parse(text.replace('"start": 1.0', '"start": oops')))
    assert "segment 1: word 2: it ends at" in str(*parse(text.replace('"start": 1.0', '"start": 7')))
    assert "not JSON" in str(*parse(text[:200]))


@pytest.mark.parametrize("size", [1, 999])
@pytest.mark.parametrize(
    "broken", [SHAPES["whisper indented"].replace("1.0", "oops"), '{"words": [{"start": 1,'], ids=["wrong", "cut short"]
)
def test_a_broken_document_is_one_error_and_what_follows_is_still_read(broken, size):
    error, word, last_error = parse(f"{broken}\n{GOOD}42", size)
    last_line = broken.count("\n") + 3
    assert "not JSON" in str(error) and word == Word("a", 0, 1)
    assert f"line {last_line}:" in str(last_error)


def test_a_document_is_given_as_soon_as_it_ends():
    parser, data = TranscriptParser("pipe"), f"{SHAPES['whisper indented']}\n".encode()
    assert (parser.feed(data[:100]), parser.feed(data[100:])) == ([], WORDS)


def test_whisper_without_word_times_gets_the_remedy():
    assert "--word_timestamps True" in str(*parse(dump({"segments": [{"start": 0, "end": 3, "text": "a b"}]})))


def test_words_that_whisperx_could_not_align_lie_between_their_neighbours():
    words = [{"word": "1"}, {"word": "a", "start": 2, "end": 3}, {"word": "2"}, {"word": "3", "start": None}]
    words += [{"word": "b", "start": 4, "end": 5}, {"word": "4", "start": float("nan"), "end": float("nan")}]
    segments = [{"start": 1, "end": 6, "words": words}, {"start": 7, "end": 8, "text": "ça va", "words": []}]
    assert parse(dump({"segments": segments})) == [
        Word("1", 1, 2),
        Word("a", 2, 3),
        Word("2", 3, 3.5),
        Word("3", 3.5, 4),
        Word("b", 4, 5),
        Word("4", 5, 6),
        Word("ça va", 7, 8),
    ]
    assert parse(GOOD + '{"word": "$20"}') == [Word("a", 0, 1), Word("$20", 1, 1)]


def test_words_that_whisper_cut_in_two_are_whole_again():
    texts = [" well", "-known", " 10", ",000", " -5", " l", "'eau"]
    words = [{"start": n, "end": n + 1, "word": text} for n, text in enumerate(texts)]
    found = parse(dump({"segments": [{"words": words}]}))
    assert found == [Word(" well-known", 0, 2), Word(" 10,000", 2, 4), Word(" -5", 4, 5), Word(" l'eau", 5, 7)]


def test_times_that_slip_back_between_segments_do_not_reorder_the_text():
    segments = [{"words": [{"start": start, "end": 2, "word": "a"}]} for start in (1.9, 1.7)]
    assert [word.start for word in parse(dump({"segments": segments}))] == [1.9, 1.9]


def test_a_line_without_end_is_bounded_but_a_long_input_is_not(monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_VALUE_CHARACTERS", 1000)
    assert len(parse(GOOD * 100 + "\n" * 2000, 100)) == 100
    with pytest.raises(SettingsError, match="line 2: it runs on"):
        parse(GOOD + "x" * 2000, 100)


def test_one_word_of_a_list_may_lack_one_of_its_times():
    words = [
        {"word": "a", "start": 1},
        {"word": "b", "start": float("nan"), "end": 2},
        {"word": "c", "start": 3, "end": 4},
    ]
    assert parse(dump(words)) == [Word("a", 1, 1), Word("b", 2, 2), Word("c", 3, 4)]
