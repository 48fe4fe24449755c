"""The languages of a transcript, as hosted APIs report them."""

from collections import Counter
from collections.abc import Iterable

from streamseg import RecognisedWord


def languages_of(words: Iterable[RecognisedWord]) -> list[str]:
    """The codes of the words' languages, with the commonest first."""
    return [code for code, _ in Counter(word.language for word in words).most_common() if code]
