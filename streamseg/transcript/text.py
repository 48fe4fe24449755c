"""How words are joined into text, how wide that text is and which way it runs, in any script."""

import math
import re
import unicodedata
from collections.abc import Iterable

from streamseg.text import printable

_WIDE_PUNCTUATION = "\u3001-\u3003\u3008-\u3011\u3014-\u301f\uff01-\uff0f\uff1a-\uff1f\uff61-\uff65"
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer.
_EAST_ASIAN = (
    "\u2e80-\u2fdf\u3001-\u312f\u31a0-\u31ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han, kana and Bopomofo.
    "\uff01-\uff9f"  # These are their full-width and half-width forms.
)
_UNSPACED = re.compile(f"[{_SOUTHEAST_ASIAN}{_EAST_ASIAN}]")
_UNBREAKABLE = re.compile(f"[{_SOUTHEAST_ASIAN}]")
_NO_SPACE = re.compile(
    rf"(?:{_UNSPACED.pattern}|[0-9“”.,!?%]){_UNSPACED.pattern}|[{_EAST_ASIAN}][0-9“”]"
    rf"|[{_WIDE_PUNCTUATION}].|.[{_WIDE_PUNCTUATION}]"
)
_WORD = re.compile(r"\s?\S+")
_CLOSING = re.compile(r"[.,!?;:…،؟।\u3001\u3002\u300d\u300f\uff01\uff09\uff0c\uff1a\uff1b\uff1f]+")
_SENTENCE_END = re.compile(r"[.!?…。！？؟।][\"'”’»」』)]*$")
_CLAUSE_END = re.compile(r"[,;:、，；：،]$")
_ABBREVIATION = re.compile(r"(?:^| )(?:Mrs?|Ms|Dr|Prof|St|vs|(?:\w\.)*[A-Z]|(?:\w\.)+\w)\.$")
_STARTS_SYLLABLE = "เแโใไເແໂໃໄ\u17d2"  # Thai's and Lao's leading vowels, and Khmer's sign for a subscript letter.
_ENDS_SYLLABLE = "ะาำๅๆະາຳໆ"


def is_closing(text: str) -> bool:
    """Return whether `text` is only punctuation that belongs to the word before, as some recognisers give it."""
    return bool(_CLOSING.fullmatch(text))


def ends_sentence(text: str) -> bool:
    """Return whether `text` ends with a sentence's last mark.

    The full stop of an abbreviation or an initial is not one.
    """
    return bool(_SENTENCE_END.search(text)) and not _ABBREVIATION.search(text)


def ends_phrase(text: str) -> bool:
    """Return whether `text` ends a sentence or a clause."""
    return ends_sentence(text) or bool(_CLAUSE_END.search(text))


def is_unspaced(character: str) -> bool:
    """Return whether the character's script is written without spaces between words, as Chinese and Thai are."""
    return bool(_UNSPACED.match(character))


def needs_dictionary(text: str) -> bool:
    """Return whether `text` has a script, such as Thai, whose words cannot be told apart once they have been joined."""
    return bool(_UNBREAKABLE.search(text))


def is_inseparable(before: str, after: str) -> bool:
    """Return whether two characters belong to one syllable, or the second is punctuation that ends a word."""
    is_mark = unicodedata.category(after)[0] == "M"
    return is_mark or before in _STARTS_SYLLABLE or after in _ENDS_SYLLABLE or is_closing(after)


def trimmed(text: str) -> str:
    """A word without the space around it. In an unspaced script a leading space ends a sentence, so that one stays."""
    word = text.strip()
    return f" {word}" if text[:1].isspace() and is_unspaced(word[:1]) else word


def split_words(text: str) -> list[str]:
    """The words of a phrase, which `join_words` puts together again on one printable line."""
    return [trimmed(word) for word in _WORD.findall(printable(text))]


def join_words(texts: Iterable[str]) -> str:
    """Join words with one space between them, but none before a lone comma.

    In a script that uses no spaces, such as Chinese or Thai, only a word that starts with a space gets one.
    """
    line = ""
    for text in map(trimmed, texts):
        tight = not line or not text or text[0] == " " or is_closing(text) or _NO_SPACE.fullmatch(line[-1] + text[0])
        line += text if tight else " " + text
    return line.lstrip()


def width(text: str) -> int:
    """The columns that `text` takes: two for a Chinese character, and none for a combining or invisible one."""
    if text.isascii():
        return len(text)
    shown = (character for character in text if unicodedata.category(character) not in ("Mn", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in shown)


def is_right_to_left(text: str) -> bool:
    """Return whether at least half of the words that have a direction are in a script such as Hebrew or Arabic."""
    if text.isascii():
        return False
    directions = [{unicodedata.bidirectional(c) for c in word} & {"L", "R", "AL"} for word in text.split()]
    left_to_right = directions.count({"L"})
    return sum(map(bool, directions)) - left_to_right >= max(1, left_to_right)


def cut(text: str, columns: int) -> list[str]:
    """Cut `text` into even parts of at most `columns`. A cut falls inside a syllable only if that cannot be helped."""
    total = width(text)
    even = total / max(1, math.ceil(total / columns))
    parts, filled = [""], 0
    for character in text:
        wide = width(character)
        is_due = filled >= even > 0 and not is_inseparable(parts[-1][-1], character)
        if is_due or filled + wide > columns or len(parts[-1]) >= 4 * columns:
            parts.append("")
            filled = 0
        parts[-1] += character
        filled += wide
    return parts
