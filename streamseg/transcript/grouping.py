"""The one rule that groups words into paragraphs, utterances, segments and sentences."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from streamseg.transcript.text import ends_sentence, is_closing
from streamseg.transcript.words import Word

_Word = TypeVar("_Word", bound=Word)


class Grouping(NamedTuple):
    """This says where a group of words ends.

    Punctuation that comes as a word of its own stays with the word before it.
    """

    pause_s: float = math.inf
    """A longer pause ends a group."""
    sentence_after: float = math.inf
    """A group of this many words ends with its sentence. With 1, every sentence ends one."""
    most_words: float = math.inf
    longest_s: float = math.inf
    by_speaker: bool = True

    def continues(self, group: Sequence[Word], word: Word) -> bool:
        """Return whether `word` belongs to the `group` before it."""
        first, last = group[0], group[-1]
        if is_closing(word.word) or not word.word:
            return len(group) < 2 * self.most_words
        return (
            (word.speaker == first.speaker or not self.by_speaker)
            and word.start - last.end <= self.pause_s
            and word.end - first.start <= self.longest_s
            and len(group) < self.most_words
            and not (len(group) >= self.sentence_after and ends_sentence(last.word))
        )

    def split(self, words: Iterable[_Word]) -> list[list[_Word]]:
        """Split `words` into groups, in their order."""
        groups: list[list[_Word]] = []
        for word in words:
            if groups and self.continues(groups[-1], word):
                groups[-1].append(word)
            elif word.word:
                groups.append([word])
        return groups


PARAGRAPHS = Grouping(pause_s=3.0, sentence_after=80, most_words=240)
"""A paragraph is what one person says without a long pause."""
