"""A live stream's events, kept as a meeting. This does no I/O and reads no clock."""

import copy
import math
from collections import deque
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import Any, Self

from msgspec.structs import replace

from streamseg.formats.meeting_file import Turn
from streamseg.meeting.events import Event, Frames, Gap, Revised, StreamStarted
from streamseg.meeting.meeting import Meeting, as_word
from streamseg.meeting.timeline import Timeline
from streamseg.transcript.speakers import CONTEXT_WORDS
from streamseg.transcript.words import Word

WORDS_PER_CALL = 100
"""One event or one `add_words` gives speakers to at most this many words, so that neither takes long."""
MAX_GAPS = 100_000
"""Beyond this many gaps, the oldest are dropped.

A call that loses one packet in a hundred takes two days to get there.
"""
_WORD_OVERHEAD = 150
_LAG_S = 10.0
"""Words are labelled for good only after this long, because a hop's turn events come after its frames."""
_REACH_S = 2.0  # A revision may give another speaker to a word this near to it.


class MeetingRecorder(Timeline):
    """Give it a stream's events with `add`; `meeting()` is the meeting so far.

    It keeps the turns and gaps of the last `history` seconds, and the newest words that fit in about `word_bytes`.
    `offset` is added to every time of the meeting, to put it on a player's clock.
    `started` is taken from `stream_started`. Set it yourself if the recorder does not get that event.
    """

    def __init__(self, history: float = math.inf, *, word_bytes: float = math.inf, offset: float = 0.0) -> None:
        self.offset, self._most_word_bytes = offset, word_bytes
        self._labelled: deque[Word] = deque()
        self._unlabelled: deque[Word] = deque()
        self._word_bytes = 0
        self.started: str | None = None
        super().__init__(history)

    def _reset(self) -> None:
        super()._reset()
        self._gaps: deque[Gap] = deque(maxlen=MAX_GAPS)
        if self._past_sources:  # Words that came before the first event belong to the first run.
            self._labelled, self._unlabelled, self._word_bytes = deque(), deque(), 0

    def add(self, event: Event | None) -> None:
        if type(event) is not Frames:
            super().add(event)
        elif event.final and self._follow(event):  # Turn events say what frames say, at far less cost.
            self._state.add(event)
        if type(event) is Gap and self._follow(event):
            self._gaps.append(event)
        elif type(event) is StreamStarted and self._follow(event):
            self.started = event.time
        elif type(event) is Revised:
            while self._labelled and self._labelled[-1].end > event.start - _REACH_S:
                self._unlabelled.appendleft(self._labelled.pop())
        if type(event) is not Frames:
            self._label_decided()

    def add_words(self, words: Iterable[Any]) -> None:
        """Append words on the stream's clock, ahead of their audio or behind it.

        With split channels, a word that has a `speaker` can go only to someone on that speaker's channel.
        """
        for item in words:
            word = replace(as_word(item), speaker=getattr(item, "speaker", None) if self.channels else None)
            self._unlabelled.append(word)
            self._word_bytes += _WORD_OVERHEAD + len(word.word)
        while self._word_bytes > self._most_word_bytes:
            self._word_bytes -= _WORD_OVERHEAD + len((self._labelled or self._unlabelled).popleft().word)
        self._label_decided()

    def copy(self) -> Self:
        """A quick copy that later events do not change, so that `meeting` can be called on another thread."""
        twin = copy.copy(self)
        twin._edges = {speaker: edges.copy() for speaker, edges in self._edges.items()}
        twin._state = copy.deepcopy(self._state)
        twin._labelled, twin._unlabelled = self._labelled.copy(), self._unlabelled.copy()
        twin._gaps = self._gaps.copy()
        return twin

    def meeting(self) -> Meeting:
        """Return the meeting as far as it is decided.

        Open turns end there, and words whose audio is still to come are left out.
        """
        at, offset = self.decided, self.offset
        turns = [
            Turn(speaker, start + offset, min(end, at) + offset)
            for speaker, start, end in self._spans(0.0, at)
            if start < at
        ]
        reached = [word for word in self._unlabelled if self.ended or word.start < at]
        words = [
            *self._labelled,
            *(replace(word, speaker=who.speaker) for word, who in self.label(reached, self._last_labelled())),
        ]
        speakers = {id: id and self.resolve(id) for id in {word.speaker for word in words}}
        if offset or any(id != now for id, now in speakers.items()):
            words = [
                Word(w.word, round(w.start + offset, 3), round(w.end + offset, 3), speakers[w.speaker]) for w in words
            ]
        gaps = (replace(gap, start=gap.start + offset, end=gap.end + offset) for gap in self._gaps)
        meeting = Meeting(at + offset, turns, self._state.names, words, gaps, started=self.started)
        meeting.merged = dict(self._state.merged)
        return meeting

    def _sweep(self) -> None:
        super()._sweep()
        while self._gaps and self._gaps[0].end < self.decided - self._history_s:
            self._gaps.popleft()

    def _label_decided(self) -> None:
        until_s = self.decided - min(_LAG_S, self._history_s / 2)
        if self._unlabelled and self._unlabelled[0].end <= until_s:
            words = takewhile(lambda word: word.end <= until_s, self._unlabelled)
            for word, who in list(islice(self.label_final(words, self._last_labelled()), WORDS_PER_CALL)):
                self._unlabelled.popleft()
                self._labelled.append(replace(word, speaker=who.speaker))

    def _last_labelled(self) -> list[Word]:
        return list(islice(reversed(self._labelled), CONTEXT_WORDS))[::-1]
