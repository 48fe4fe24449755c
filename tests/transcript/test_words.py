import pytest

from streamseg import SettingsError, join_words
from streamseg.transcript.words import Word, in_order, parse_words


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["Hello,", "world"], "Hello, world"),
        (["Hello", ",", "world", "?"], "Hello, world?"),
        (["a", "&", "b", "-", "c"], "a & b - c"),
        (["你好", "，", "世界", "。", "再见"], "你好，世界。再见"),
        (["今日", "は", "コーヒー", "を", "3", "杯"], "今日はコーヒーを3杯"),
        (["สวัสดี", "ครับ"], "สวัสดีครับ"),
        (["我", "用", "Python", "写", "，", "OK"], "我用 Python 写，OK"),
        (["안녕하세요", "여러분"], "안녕하세요 여러분"),
        (["مرحبا", "بالعالم"], "مرحبا بالعالم"),
        (["नमस्ते", "दुनिया"], "नमस्ते दुनिया"),
        (["3", "4"], "3 4"),
    ],
)
def test_words_are_joined_as_their_script_has_it(words, text):
    assert join_words(words) == text


def test_usual_spellings_of_a_word_are_taken():
    items = [
        {"start": 1, "end": 2, "word": " a", "probability": 0.5},
        {"start": "2.5", "end": "3", "text": "b"},
        {"start": -0.02, "end": 0, "word": 1984},
    ]
    assert parse_words(items) == [Word(" a", 1.0, 2.0), Word("b", 2.5, 3.0), Word("1984", 0.0, 0.0)]


@pytest.mark.parametrize(
    ("item", "problem"),
    [
        ("hello", "not an object"),
        ({"start": 1, "end": 2}, "no text"),
        ({"start": 1, "end": 2, "word": None}, "no text"),
        ({"start": 1, "word": "a"}, '"end" is missing'),
        ({"start": "soon", "end": 2, "word": "a"}, "\"start\" is 'soon'"),
        ({"start": True, "end": 2, "word": "a"}, '"start" is True'),
        ({"start": float("nan"), "end": 2, "word": "a"}, '"start" is nan'),
        ({"start": 1, "end": float("inf"), "word": "a"}, '"end" is inf'),
        ({"start": 1, "end": 10**400, "word": "a"}, '"end" is 1000'),
        ({"start": -5, "end": 2, "word": "a"}, '"start" is -5'),
        ({"start": 2, "end": 1, "word": "a"}, "before it starts"),
        ({"start": 1, "end": 2, "word": "a" * 2001}, "2001 characters"),
    ],
)
def test_a_bad_word_is_counted_and_explained(item, problem):
    with pytest.raises(SettingsError, match=f"Word 2 is not usable: .*{problem}"):
        parse_words([{"start": 0, "end": 1, "word": "fine"}, item])


def test_words_must_be_a_list():
    with pytest.raises(SettingsError, match="not a list"):
        parse_words({"start": 0, "end": 1, "word": "a"})


def test_small_disorder_keeps_every_word_in_its_place():
    times = [(3, 3.4), (3.5, 3.48), (3.3, 3.6), (None, 3.9), (4, None), (3.8, float("nan")), (5, 6)]
    words = in_order(parse_words([{"start": a, "end": b, "word": str(n)} for n, (a, b) in enumerate(times)]))
    assert [word.word for word in words] == list("0123456")
    assert [(word.start, word.end) for word in words] == [
        (3, 3.4),
        (3.5, 3.5),
        (3.5, 3.6),
        (3.9, 3.9),
        (4, 4),
        (4, 4),
        (5, 6),
    ]


def test_jumbled_words_are_sorted_and_keep_their_times():
    words = [Word(str(n), n / 4, n / 4 + 0.2) for n in range(100)]
    assert in_order(words[::-1]) == in_order(words[50:] + words[:50]) == words
