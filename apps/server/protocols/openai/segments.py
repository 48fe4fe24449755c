"""Words as OpenAI's segments: what one person says up to a pause or a sentence's end. No I/O."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from string import ascii_uppercase

from streamseg import Grouping, RecognisedWord, join_words

_SEGMENTS = Grouping(pause_s=0.8, sentence_after=1, longest_s=30.0)


@dataclass
class Segment:
    number: int
    speaker: str
    words: list[RecognisedWord]

    @property
    def id(self) -> str:
        return f"seg_{self.number}"

    @property
    def text(self) -> str:
        return join_words(word.word for word in self.words)


class Segments:
    """A speaker is called by their name, or else by the next letter that is not one of the names `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.all: list[Segment] = []
        self._labels: dict[str | None, str] = {}
        self._taken = set(taken)

    @property
    def text(self) -> str:
        return join_words(word.word for segment in self.all for word in segment.words)

    def add(self, word: RecognisedWord) -> None:
        """Add a word to the last segment, or to a new one."""
        if self.all and _SEGMENTS.continues(self.all[-1].words, word):
            self.all[-1].words.append(word)
            return
        if word.speaker not in self._labels:
            self._labels[word.speaker] = label = word.name or next(x for x in _letters() if x not in self._taken)
            self._taken.add(label)
        self.all.append(Segment(len(self.all), self._labels[word.speaker], [word]))


def _letters() -> Iterator[str]:
    """The letters A to Z, and then AA, AB and so on."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(ascii_uppercase, repeat=length))
