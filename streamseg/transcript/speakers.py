"""The one rule for a word's speaker. No I/O and no clock.

A recogniser's times are rough, and in overlap two people speak during one word. So the words are not labelled one by
one. Each goes to the speaker who makes the whole sequence cheapest, where it costs to give a word to someone who did
not speak then, and to change the speaker inside a sentence. That is the Viterbi algorithm, and costs are in seconds.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from streamseg.transcript.text import ends_phrase, ends_sentence

CONTEXT_WORDS = 40
"""The rule looks back and ahead by at most this many words."""

CHANGE = {"sentence": 0.02, "clause": 0.3, "word": 0.7}
"""A change of speaker costs this much after the end of a sentence, of a clause, and of any other word."""
PAUSE_S = 1.0
"""A pause of this length is as good a place for a change as the end of a sentence. A shorter one is partly so."""
WORD_WEIGHT = 0.1, 0.4
"""A word that its speaker did not say costs its length, within these limits."""
ONSET_S = 0.4
NO_ONSET = 0.15
"""It costs this much to give a sentence to someone else than who begins to speak just as it begins."""
LATER_TURN = 0.001
"""In overlap, a word costs this much more for whoever began later, which breaks ties."""


class Evidence(NamedTuple):
    """A word, and how well each speaker fits it, from 0 to 1. Of equals, whoever began first comes first."""

    text: str
    start: float
    end: float
    fits: Mapping[str, float]
    starters: Sequence[str] = ()
    """These speakers' turns begin within `ONSET_S` of the word's start."""


class SpeakerRule:
    """Takes words in the order of their transcript, and gives their speakers as soon as no later word can change them.

    `before` are the words that have their speakers already, newest first, each with just that one in its `fits`.
    """

    def __init__(self, before: Iterable[Evidence] = ()) -> None:
        earlier = iter(before)
        self._last = next(earlier, None)
        words = enumerate(chain([self._last], earlier) if self._last else ())
        self._unpunctuated = next((count for count, word in words if _is_written(word.text)), CONTEXT_WORDS)
        self._paths: dict[str | None, tuple[float, tuple[str | None, ...]]] = {}
        """Each labelling that may still win is kept by its last speaker, with its cost and its undecided speakers."""
        self._paths[next(iter(self._last.fits), None) if self._last else None] = 0.0, ()

    def add(self, word: Evidence, allowed: Callable[[str], bool]) -> tuple[str | None, ...]:
        """The speakers of the words that `word` makes final, oldest first. Only `allowed` speakers can have said it."""
        change = self._change_cost(word)
        best_cost, best_path = min(self._paths.values(), key=lambda path: path[0])
        weight = min(max(word.end - word.start, WORD_WEIGHT[0]), WORD_WEIGHT[1])
        starters = (
            word.starters if self._last and ends_sentence(self._last.text) and change == CHANGE["sentence"] else ()
        )
        speakers = dict.fromkeys([*word.fits, *starters, *(each for each in self._paths if each and allowed(each))])
        paths: dict[str | None, tuple[float, tuple[str | None, ...]]] = {}
        for rank, speaker in enumerate(speakers if word.fits else ()):
            cost, path = self._paths.get(speaker, (math.inf, ()))
            if cost > best_cost + change:
                cost, path = best_cost + change, best_path
            cost += weight * (1 - word.fits.get(speaker, 0.0)) + LATER_TURN * (rank > 0) - best_cost
            cost += NO_ONSET if starters and speaker not in starters else 0.0
            paths[speaker] = cost, (*path, speaker)
        self._paths = paths or {None: (0.0, (*best_path, None))}
        self._last, self._unpunctuated = word, 0 if _is_written(word.text) else self._unpunctuated + 1
        return self._prune(self._change_cost(None))

    def finish(self) -> tuple[str | None, ...]:
        """The best speakers for the words that are not final."""
        return min(self._paths.values(), key=lambda path: path[0])[1]

    def _change_cost(self, word: Evidence | None) -> float:
        """Return the cost of a change before `word`. For None, it is the most that any next word can make it."""
        last = self._last
        if last is None or self._unpunctuated >= CONTEXT_WORDS:
            return CHANGE["sentence"]  # Without punctuation or capitals, any word may end a sentence.
        if word and ends_sentence(last.text) and not word.text.lstrip()[:1].islower():
            return CHANGE["sentence"]
        cost = CHANGE["clause" if ends_phrase(last.text) else "word"]
        pause_s = max(word.start - last.end, last.start - word.end, 0.0) if word else 0.0
        return max(cost * (1 - pause_s / PAUSE_S), CHANGE["sentence"])

    def _prune(self, change: float) -> tuple[str | None, ...]:
        """Drop the labellings that cannot win any more, and take what the others have in common."""
        best_cost, best_path = min(self._paths.values(), key=lambda path: path[0])
        slack = change if len(best_path) < CONTEXT_WORDS else 0.0
        paths = {key: each for key, each in self._paths.items() if each[0] < best_cost + slack or each[1] == best_path}
        count = 0
        while count < len(best_path) and all(path[count] == best_path[count] for _, path in paths.values()):
            count += 1
        self._paths = {key: (cost, path[count:]) for key, (cost, path) in paths.items()}
        return best_path[:count]


def _is_written(text: str) -> bool:
    """Return whether a word shows that its recogniser uses capitals or punctuation."""
    return text != text.lower() or ends_phrase(text)
