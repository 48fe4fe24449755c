"""Whole, punctuated words from the tokens, letters or bare words that a recogniser has timed."""

import re
import unicodedata

from msgspec.structs import replace

from streamseg.transcript.text import is_closing, is_inseparable, is_unspaced
from streamseg.transcript.words import Word

_LONGEST_WORD = 100
_LONGEST_PAUSE_S = 2.0
"""A longer silence is not inside a word."""
_SENTENCE_END = re.compile(r"\w{3}[.!?]$")
_SEARCHED_LETTERS = 2000
_SOUGHT_WORDS = 3
_TOKENS_PER_WORD = 8


def whole_words(words: list[Word], text: object = None) -> list[Word]:
    """The words of a recogniser that may have timed tokens, letters or bare words. `text` is its transcript, if any."""
    if _mark_their_starts(words):
        return glued(words)
    if isinstance(text, str) and (as_written := _spelled_as_in(text, words)):
        return glued(as_written)
    are_letters = all(len(word.word) == 1 for word in words) and any(is_unspaced(word.word) for word in words)
    return glued(words) if are_letters else words


def glued(tokens: list[Word]) -> list[Word]:
    """Join Whisper's tokens, of which only the first of a word starts with a space: " Un", "fortun", "ately"."""
    words: list[Word] = []
    space = ""
    for token in tokens:
        if not token.word.strip():
            space = space or token.word[:1]
            continue
        token, space = replace(token, word=space + token.word), ""
        if words and _continues(word := words[-1], token):
            end = word.end if is_closing(token.word) else max(word.end, token.end)
            words[-1] = replace(word, end=end, word=word.word + token.word)
        else:
            words.append(token)
    return words


def _continues(word: Word, token: Word) -> bool:
    before, after = word.word[-1], token.word[0]
    if before.isspace() or after.isspace() or len(word.word) >= _LONGEST_WORD:
        return False
    if is_inseparable(before, after):
        return True
    starts_sentence = after.isupper() and _SENTENCE_END.search(word.word)
    is_apart = starts_sentence or token.start - word.end > _LONGEST_PAUSE_S
    return not (is_apart or is_unspaced(before) or is_unspaced(after))


def _mark_their_starts(words: list[Word]) -> bool:
    """Return whether a leading space is how these tokens show the start of a word."""
    firsts = [word.word[0] for word in words if word.word.strip() and not is_unspaced(word.word.lstrip())]
    return _TOKENS_PER_WORD * firsts.count(" ") >= len(firsts) > 0


def _spelled_as_in(text: str, words: list[Word]) -> list[Word] | None:
    """Return `words` with the capitals, punctuation and spaces that they have in `text`, or None if it is another text.

    Only letters and digits are compared. A word that `text` lacks stays as it is.
    """
    places = [at for at, character in enumerate(text) if _is_letter(character)]
    letters = _letters(text)
    words = [word for word in words if any(map(_is_letter, word.word))]
    keys = [_letters(word.word) for word in words]

    def border(letter: int) -> int:
        """Return where in `text` the word begins whose first letter this is."""
        if not 0 < letter < len(places):
            return len(text) if letter else 0
        between = range(places[letter - 1] + 1, places[letter])
        spaces = [at for at in between if text[at].isspace()]
        openings = [at for at in between if unicodedata.category(text[at]) in ("Ps", "Pi")]
        return (spaces[-1:] or openings or [between.stop])[0]

    spelled, done, missing = [], 0, 0
    for number, (word, key) in enumerate(zip(words, keys, strict=True)):
        start = done
        if not letters.startswith(key, done):
            start = letters.find("".join(keys[number : number + _SOUGHT_WORDS]), done, done + _SEARCHED_LETTERS)
        if start < 0:
            spelled.append(replace(word, word=word.word if is_unspaced(word.word) else f" {word.word.strip()}"))
            missing += 1
        else:
            done = start + len(key)
            spelled.append(replace(word, word=text[border(start) : border(done)]))
    return spelled if 2 * missing < len(words) else None


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


def _letters(text: str) -> str:
    return "".join(character.lower()[0] for character in text if _is_letter(character))
