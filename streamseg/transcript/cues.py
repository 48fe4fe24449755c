"""Events and timed words in, captions out. No I/O and no clock."""

import math
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from streamseg.errors import SettingsError
from streamseg.meeting.events import Caption, Event, Frames
from streamseg.meeting.timeline import Attribution, Timeline
from streamseg.transcript.speakers import CONTEXT_WORDS
from streamseg.transcript.text import (
    cut,
    ends_phrase,
    ends_sentence,
    is_closing,
    join_words,
    needs_dictionary,
    split_words,
    width,
)
from streamseg.transcript.words import RecognisedWord, Word

LINE_COLUMNS = 42
MAX_CUE_COLUMNS = 72  # This fills two lines, with room for a short name and an uneven break.
MAX_CUE_S = 7.0
MAX_CUE_CHARACTERS = 300  # Combining marks take no columns, so characters are limited too.
PAUSE_S = 1.0
MAX_WAITING_WORDS = 50_000

_Word = TypeVar("_Word", bound=Word)
_SENTENCE_COLUMNS = 20  # A shorter sentence shares its cue with the next.
_CLAUSE_COLUMNS = 44
_NAME_COLUMNS = 6


class _Cue(NamedTuple):
    start: float
    end: float
    speaker: str | None
    text: str
    language: str | None


class CueBuilder:
    """Groups words whose speakers are known. Each method returns the captions that became complete."""

    def __init__(self, name: Callable[[str], str | None], resolve: Callable[[str], str] = str) -> None:
        self.cue: _Cue | None = None
        """The one that may yet take more words."""
        self._name, self._resolve = name, resolve

    def add(self, word: Word) -> list[Caption]:
        captions = []
        cue = self.cue
        if cue and self._continues(cue, word):
            end = cue.end if is_closing(word.word) else max(cue.end, word.end)
            self.cue = cue._replace(end=end, text=join_words([cue.text, word.word]))
        else:
            captions += self.close()
            self.cue = _Cue(word.start, word.end, word.speaker, word.word.strip(), _language(word))
        if _ends_thought(self.cue.text):
            captions += self.close()
        return captions

    def _continues(self, cue: _Cue, word: Word) -> bool:
        text = join_words([cue.text, word.word])
        columns = width(text)
        if len(text) > MAX_CUE_CHARACTERS:
            return False
        if is_closing(word.word):
            return columns <= 2 * LINE_COLUMNS
        return (
            _language(word) == cue.language
            and word.speaker == (cue.speaker and self._resolve(cue.speaker))
            and cue.start <= word.start <= cue.end + PAUSE_S
            and word.end - cue.start <= MAX_CUE_S
            and columns <= _most_columns(text)
        )

    def close(self) -> list[Caption]:
        cue, self.cue = self.cue, None
        if cue is None:
            return []
        speaker = cue.speaker and self._resolve(cue.speaker)
        name = speaker and self._name(speaker)
        start, end, language = round(cue.start, 3), round(cue.end, 3), cue.language or UNSET
        return [Caption(start=start, end=end, speaker=speaker, name=name, text=cue.text, language=language)]


def captions_of(words: Iterable[Word], name: Callable[[str], str | None]) -> list[Caption]:
    """The captions of words that have their speakers. `name` gives a speaker's name."""
    cues = CueBuilder(name)
    return [caption for word in words for part in word_parts(word) for caption in cues.add(part)] + cues.close()


class Captioner:
    """Builds the captions of one run of a stream. Every method returns the captions that became complete.

    A word waits until its speaker is decided, so words may come ahead of the audio, or up to `history_s` behind.
    A cue is complete at a change of speaker, a pause, the end of a sentence, or its greatest length; when `hold_s`
    of audio has passed with no new word; and when the stream ends.

    One call places at most `words_per_call` words. If more were ready, it is `behind` and `advance` goes on.
    """

    HOLD_S = 1.5

    def __init__(self, *, hold_s: float = HOLD_S, history_s: float = 3600.0, words_per_call: float = math.inf) -> None:
        self.behind, self._words_per_call = False, words_per_call
        self.timeline = Timeline(history_s)
        self._hold_s = hold_s
        self._waiting: list[Word] = []
        self._placed: deque[Word] = deque(maxlen=CONTEXT_WORDS)
        self._cues = CueBuilder(self.timeline.name, self.timeline.resolve)
        self._release_s = math.inf  # When the timeline gets here, the open cue stops waiting for more words.

    @property
    def waiting(self) -> int:
        """Return how many words wait for their audio."""
        return len(self._waiting)

    @property
    def next_start(self) -> float:
        """Return when the next caption starts, or infinity if its first word has not come."""
        cue = self._cues.cue
        return cue.start if cue else self._waiting[0].start if self._waiting else math.inf

    def add_event(self, event: Event) -> list[Caption]:
        """Take the stream's next event. `stream_ended` completes everything."""
        if isinstance(event, Caption):
            return []
        self.timeline.add(event)
        is_provisional = isinstance(event, Frames) and not event.final and not self.behind
        if is_provisional or (not self._waiting and self._cues.cue is None):
            return []
        captions = self.advance()
        return captions + self.flush() if self.timeline.ended else captions

    def add_words(self, words: Iterable[Word]) -> list[Caption]:
        """Take words in any order. If too many would wait, `SettingsError` refuses them all."""
        parts: list[Word] = []
        for word in words:
            parts += word_parts(word)
            if len(parts) + len(self._waiting) > MAX_WAITING_WORDS:
                raise SettingsError(
                    f"More than {MAX_WAITING_WORDS} words would wait for their audio.",
                    "Send words as the audio goes, with times in seconds.",
                )
        for part in parts:
            insort(self._waiting, part, key=lambda word: word.start)
        if parts:
            self._release_s = self.timeline.decided + self._hold_s
        return self.advance()

    def flush(self) -> list[Caption]:
        """No more words are expected for now: complete the open cue as soon as no word waits."""
        self._release_s = -math.inf
        return self.advance()

    def discard_from(self, time_s: float) -> None:
        """Drop the waiting words that start at `time_s` or later, because their audio will never come."""
        self._waiting = [word for word in self._waiting if word.start < time_s]

    def advance(self) -> list[Caption]:
        captions: list[Caption] = []
        timeline, placed = self.timeline, 0
        is_due = timeline.ended or timeline.decided >= self._release_s

        def place(labelled: Iterable[tuple[Word, Attribution]]) -> None:
            nonlocal placed
            for word, who in labelled:
                if placed >= self._words_per_call or who.status == "undecided":
                    return
                self._placed.append(replace(word, speaker=who.speaker))
                captions.extend(self._cues.add(self._placed[-1]))
                placed += 1

        place(timeline.label_final(self._waiting, self._placed))
        if is_due and len(self._waiting) - placed <= CONTEXT_WORDS:  # No further words are expected to decide these.
            place(timeline.label(self._waiting[placed:], self._placed))
        self.behind = placed >= self._words_per_call and placed < len(self._waiting)
        cue, word = self._cues.cue, next(iter(self._waiting[placed : placed + 1]), None)
        if cue and word and word.start - cue.end > PAUSE_S and not is_closing(word.word):
            captions += self._cues.close()  # Whoever says it, this word opens another cue.
        del self._waiting[:placed]
        if not self._waiting and self.timeline.decided >= self._release_s:
            captions += self._cues.close()
        return captions


def _language(word: Word) -> str | None:
    return word.language if isinstance(word, RecognisedWord) else None


def _most_columns(text: str) -> int:
    """A cue in Thai has one line, because the places where it could be broken are lost when its words are joined."""
    return LINE_COLUMNS - _NAME_COLUMNS if needs_dictionary(text) else MAX_CUE_COLUMNS


def _ends_thought(text: str) -> bool:
    return ends_phrase(text) and width(text) >= (_SENTENCE_COLUMNS if ends_sentence(text) else _CLAUSE_COLUMNS)


def word_parts(word: _Word) -> Iterator[_Word]:
    """A word in parts that each fit a cue. A phrase given as one word shares out its time by length."""
    text, start, end = word.word, word.start, word.end
    parts = split_words(text)
    if len(text) > LINE_COLUMNS // 2:
        parts = [short for part in parts for short in cut(part, _most_columns(part))]
    total, done = sum(map(len, parts)), 0
    for part in parts:
        began = start + (end - start) * done / total
        done += len(part)
        ended = end if done == total else start + (end - start) * done / total
        yield replace(word, word=part, start=began, end=min(ended, began + MAX_CUE_S))
