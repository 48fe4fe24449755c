"""A recogniser's timed words: what a valid one is, and how their times are mended."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, TypeAlias

import msgspec

from streamseg.errors import SettingsError

MAX_WORD_CHARACTERS = 2000
MAX_TIME_S = 1e9
SLIP_S = 1.0
"""Times that run backwards by less than this are a recogniser's slip."""
DRIFT_S = 0.4
"""A word's end may move this far when it is transcribed again."""

Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=MAX_TIME_S)]
SpeakerId: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w .-]{0,63}\Z")]

_WORDS_PER_JUMP = 20


class Word(msgspec.Struct, frozen=True, gc=False):
    """A word and who said it. `speaker` is None where nobody spoke, or until that is known."""

    word: str
    start: Seconds
    end: Seconds
    speaker: SpeakerId | None = None


class RecognisedWord(Word, frozen=True, gc=False):
    """A word with what only our own transcriber knows of it. `word` begins with a space if one stands before it."""

    confidence: float = 1.0
    language: str | None = None
    name: str | None = None
    speaker_confidence: float = 0.0
    """The speaker's share of all the speech during the word."""


def find_again(word: Word, words: Sequence[Word]) -> int | None:
    """The place of `word` among the `words` of another call on the same audio: the nearest with its text, if any."""
    drifts = {n: abs(each.end - word.end) for n, each in enumerate(words) if bare(each.word) == bare(word.word)}
    return min((n for n in drifts if drifts[n] < DRIFT_S), key=drifts.__getitem__, default=None)


def bare(text: str) -> str:
    """A word in lower case, without the punctuation around it."""
    kept = [at for at, c in enumerate(text) if c in "%#&@" or unicodedata.category(c)[0] not in "PZ"]
    return text[kept[0] : kept[-1] + 1].lower() if kept else text.strip()


def parse_word(item: object) -> Word:
    """The word in a decoded `{"start", "end", "word"}`. The error says what is wrong, for the caller to say where."""
    if not isinstance(item, Mapping):
        raise SettingsError('it is not an object. Give {"start": 1.2, "end": 1.5, "word": "hello"}.')
    text = item.get("word", item.get("text"))
    if isinstance(text, int | float) and not isinstance(text, bool):
        text = str(text)
    if not isinstance(text, str):
        raise SettingsError('it has no text under "word". Give {"start": 1.2, "end": 1.5, "word": "hello"}.')
    if len(text) > MAX_WORD_CHARACTERS:
        raise SettingsError(f"it has {len(text)} characters.", f"Give one word, of up to {MAX_WORD_CHARACTERS}.")
    start = _time(item, "end" if item.get("start", 0) is None else "start")
    end = _time(item, "end") if is_time(item.get("end", 0)) else start
    if end <= start - SLIP_S:
        raise SettingsError(
            f"it ends at {end:g} s, before it starts at {start:g} s.", "Give the earlier time as start."
        )
    return Word(text, start, max(start, end))


def is_time(value: object) -> bool:
    return value is not None and value == value  # NaN is how pandas leaves one out.


def without_slips(words: Iterable[Word], last_s: float = 0.0) -> Iterator[Word]:
    """A recogniser's times can slip back a little, but the order of its text is right."""
    for word in words:
        if last_s - SLIP_S < word.start < last_s:
            word = Word(word.word, last_s, max(last_s, word.end))
        last_s = word.start
        yield word


def in_order(words: list[Word], last_s: float = 0.0) -> list[Word]:
    """Return `words` with rising times, after a word that began at `last_s`.

    They are sorted only if they are jumbled.
    """
    mended = list(without_slips(words, last_s))
    jumps = sum(after.start < before.start for before, after in pairwise(mended))
    return sorted(words if jumps * _WORDS_PER_JUMP > len(words) else mended, key=lambda word: word.start)


def parse_words(items: object, first: int = 1) -> list[Word]:
    """The words in a decoded JSON list. One bad word refuses them all, with a `SettingsError` that counts to it."""
    if not isinstance(items, list):
        raise SettingsError('"words" is not a list. Give [{"start": 1.2, "end": 1.5, "word": "hello"}, ...].')
    words = []
    for number, item in enumerate(items, first):
        try:
            words.append(parse_word(item))
        except SettingsError as error:
            raise SettingsError(f"Word {number} is not usable: {error}") from None
    return words


def _time(item: Mapping[str, object], key: str) -> float:
    value = item.get(key)
    try:
        if isinstance(value, int | float | str) and not isinstance(value, bool) and -1 <= float(value) <= MAX_TIME_S:
            return max(0.0, float(value))  # Aligners put a first word a little before 0.
    except (ValueError, OverflowError):
        pass
    found = "missing" if value is None else f"{value!r:.40}"
    raise SettingsError(f'its "{key}" is {found}. Give seconds since the start of the audio.')
