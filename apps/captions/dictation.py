"""Decides what a recogniser hears next of a running stream, and which of its words are final. No I/O and no clock.

`UtteranceCutter` waits for final frames, so that a file always gives the same words. This goes by provisional frames
too, and cuts long speech between the recogniser's own words, so that results come seconds sooner.
"""

from collections import deque
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from streamseg import Frames
from streamseg.transcript.words import RecognisedWord, bare

from .transcriber import MAX_BACKLOG_S
from .utterances import MARGIN_S, MIN_SPEECH_S, AudioBuffer, Utterance, speech_in

PAUSE_S = 0.3
"""A pause of this length makes the words before it final."""
INTERIM_EVERY_S = 0.75
MAX_FLUSHES = 64
"""Of those that wait. A further one replaces the last."""
_OPEN_S = 3.5  # once this much speech without a pause has no final words, its first part gets them
_UNSURE_S = 1.0  # the newest words may be cut short, and their speaker is not decided yet
_CONTEXT_S = 2.0  # of final words, which are heard again with the speech that continues them
_DRIFT_S = 0.4  # how far a word's end may move when it is heard again
_JOIN_BEHIND_S = 8.0  # this far behind, utterances share a call, which costs little more than one
_UNHEARD_S = 0.5
_DRAFT_CALL_S = 0.5  # about how long `tiny` takes for a draft on one slow core


class SpeechBegan(NamedTuple):
    at: float


class Transcript(NamedTuple):
    """The words from the last final transcript's `end` to this one's. Later ones replace one that is not `final`."""

    end: float
    words: list[RecognisedWord]
    final: bool
    silence_s: float = 0.0
    """How long nobody is known to have spoken after the last speech."""
    flushed: bool = False
    """Whether it answers a `flush`."""


class Silence(NamedTuple):
    """Nobody has spoken for `seconds`, up to `end`, and all words before that are final."""

    end: float
    seconds: float


Result: TypeAlias = SpeechBegan | Transcript | Silence


class _Span(NamedTuple):
    start: float
    end: float


class _Flush(NamedTuple):
    at: float
    answered: bool


class Job(NamedTuple):
    """One call of the recogniser. It completes the speech in `spans`, unless that is still `open`."""

    start: float
    end: float
    spans: list[_Span]
    open: bool

    @property
    def is_draft(self) -> bool:
        """Whether none of its words can become final."""
        return self.open and self.end - self.spans[0].start < _OPEN_S


class Dictation:
    """Give it audio and frames. Then, in turn, take the `news`, have a `job` heard, and `complete` that job."""

    def __init__(self, *, interim: bool = False) -> None:
        self.audio = AudioBuffer()
        self.heard_s = 0.0
        """Frames have come up to here."""
        self._interim = interim
        self._decided: list[_Span] = []
        self._guessed: list[_Span] = []
        self._decided_s = 0.0
        self._flushes: deque[_Flush] = deque()
        self._flushable_s = 0.0
        self._done_s = 0.0  # the words before this are final
        self._context: list[RecognisedWord] = []
        self._tried_s, self._announced_s = 0.0, -1.0
        self._silence = Silence(0.0, 0.0)
        self._has_interim = False

    @property
    def waiting_s(self) -> float:
        """From the first speech that has no final words to the newest frame."""
        spans = self._spans(self.heard_s)
        return self.heard_s - spans[0].start if spans else 0.0

    @property
    def flushing(self) -> bool:
        return bool(self._flushes)

    def add_frames(self, frames: Frames, hop_s: float) -> None:
        spans = [_Span(at := frames.start + n * frames.step, at + frames.step) for n, _ in speech_in(frames)]
        if frames.final:
            self._decided, self._decided_s = _joined([*self._decided, *spans]), frames.end
            self._guessed = [
                _Span(max(start, frames.end), end) for start, end in self._guessed if end > frames.end + frames.step
            ]
        else:
            self._guessed = _joined(spans)
        self.heard_s = max(self.heard_s, frames.end)
        self.expect_frames(hop_s)

    def expect_frames(self, hop_s: float) -> None:
        """Audio that fills less than a hop gets no frames until more comes, so a flush cannot wait for those."""
        self._flushable_s = self.heard_s + hop_s + 0.06

    def flush(self, at_s: float, *, answered: bool) -> None:
        """Make all words before `at_s` final, without more audio. If `answered`, a transcript says when they are."""
        if len(self._flushes) >= MAX_FLUSHES:
            answered |= self._flushes.pop().answered
        self._flushes.append(_Flush(at_s, answered))

    def skip_to(self, time_s: float) -> None:
        """Give up the words before `time_s`."""
        self._advance(time_s, [])

    def news(self) -> list[Result]:
        """The results that need no recogniser."""
        results: list[Result] = []
        while (flush := self._due_flush()) and not self._spans(flush.at):
            if self._flushes.popleft().answered:
                results.append(Transcript(max(flush.at, self._done_s), [], True, flushed=True))
                self._has_interim = False
        spans = self._spans(self.heard_s)
        silent_to_s = spans[0].start if spans else self.heard_s
        if not spans:
            self._advance(self._decided_s - MIN_SPEECH_S - MARGIN_S, self._context)
            if self._has_interim:  # the guess that somebody spoke was taken back
                results.append(Transcript(self._done_s, [], True))
                self._has_interim = False
        if silent_to_s > max(self._silence.end, self._done_s):
            self._silence = Silence(silent_to_s, self._silence.seconds + silent_to_s - self._silence.end)
            results.append(self._silence)
        return results + self._announce(spans[:1])

    def job(self) -> Job | None:
        flush = self._due_flush()
        limit_s = flush.at if flush else self.heard_s
        if not (spans := self._spans(limit_s)):
            return None
        first = spans[0]
        start_s = max(self._done_s, first.start - MARGIN_S)
        if self._context and first.start - self._context[-1].end < _UNSURE_S:
            start_s = self._context[0].start
        closed = [
            span
            for span in spans
            if (flush or span.end + PAUSE_S <= limit_s) and span.end + MARGIN_S <= start_s + MAX_BACKLOG_S
        ]
        if closed:
            closed = closed if limit_s - first.end > _JOIN_BEHIND_S else closed[:1]
            last_s = closed[-1].end
            end_s = limit_s if last_s > self.heard_s - MIN_SPEECH_S else min(limit_s, last_s + MARGIN_S)
            return Job(start_s, min(end_s, start_s + MAX_BACKLOG_S), closed, open=False)
        end_s = min(max(limit_s, self.audio.end_s) if limit_s - first.start < _OPEN_S else limit_s, limit_s + MARGIN_S)
        end_s = min(end_s, start_s + MAX_BACKLOG_S)
        # In a pause, or just before a cut, an interim call would only keep the final one waiting.
        final_soon = first.end <= limit_s - 0.05 or end_s - first.start > _OPEN_S - _DRAFT_CALL_S
        interim = self._interim and not final_soon and end_s - max(self._tried_s, first.start) >= INTERIM_EVERY_S
        return Job(start_s, end_s, [first], open=True) if interim or end_s - first.start >= _OPEN_S else None

    def utterance(self, job: Job) -> Utterance:
        return Utterance(job.start, self.audio.samples(job.start, job.end))

    def complete(self, job: Job, words: list[RecognisedWord]) -> list[Result]:
        """Take what the recogniser heard in a job."""
        self._tried_s = job.end
        if job.end <= self._done_s:
            return []
        words = self._new(words)
        return self._complete_open(job, words) if job.open else self._complete_closed(job, words)

    def _complete_open(self, job: Job, words: list[RecognisedWord]) -> list[Result]:
        results: list[Result] = []
        if not job.is_draft:
            cut_s = job.end - _UNSURE_S
            count = sum(_middle(word) <= cut_s for word in words)
            sure, words = words[:count], words[count:]
            cut_s = max(min(cut_s, words[0].start) if words else cut_s, sure[-1].end if sure else cut_s)
            self._advance(cut_s, [*self._context, *sure])
            self._silence = Silence(cut_s, 0.0)
            results.append(Transcript(cut_s, sure, True))
        self._has_interim = self._interim and bool(words)
        return [*results, Transcript(job.end, words, False)] if self._has_interim else results

    def _complete_closed(self, job: Job, words: list[RecognisedWord]) -> list[Result]:
        results: list[Result] = []
        for span, after in zip(job.spans, job.spans[1:], strict=False):
            count = sum(_middle(word) <= (span.end + after.start) / 2 for word in words)
            said, words = words[:count], words[count:]
            end_s = max(span.end, said[-1].end if said else 0.0)
            results += [*self._announce([span]), Transcript(end_s, said, True, after.start - span.end)]
        results += self._announce(job.spans[-1:])
        self._advance(job.end, [])
        self._has_interim = False
        rest, speech_end_s = self._spans(self.heard_s), job.spans[-1].end
        silent_to_s = max(speech_end_s, rest[0].start if rest else self.heard_s)
        self._silence = Silence(silent_to_s, silent_to_s - speech_end_s)
        flush = self._due_flush()
        flushed = bool(flush and not self._spans(flush.at) and self._flushes.popleft().answered)
        return [*results, Transcript(job.end, words, True, self._silence.seconds, flushed), self._silence]

    def _new(self, words: list[RecognisedWord]) -> list[RecognisedWord]:
        """Without the final words that were heard again. The last of them is found by its text, or else by its time."""
        last = self._context[-1] if self._context else None
        again = [
            (abs(word.end - last.end), count)
            for count, word in enumerate(words, 1)
            if last and bare(word.word) == bare(last.word) and abs(word.end - last.end) < _DRIFT_S
        ]
        count = min(again)[1] if again else sum(_middle(word) < (last.end if last else self._done_s) for word in words)
        return [
            replace(word, start=max(word.start, self._done_s), end=max(word.end, self._done_s))
            for word in words[count:]
        ]

    def _advance(self, done_s: float, context: list[RecognisedWord]) -> None:
        self._done_s = max(self._done_s, done_s)
        self._context = [word for word in context if word.start >= self._done_s - _CONTEXT_S]
        self._decided = [span for span in self._decided if span.end > self._done_s]
        self.audio.drop_before(self._done_s - _CONTEXT_S)

    def _announce(self, spans: list[_Span]) -> list[Result]:
        if not spans or spans[0].start <= self._announced_s or 0 < spans[0].start <= self._done_s:
            return []
        self._announced_s = spans[0].end + PAUSE_S
        return [SpeechBegan(spans[0].start)]

    def _due_flush(self) -> _Flush | None:
        return self._flushes[0] if self._flushes and self._flushes[0].at <= self._flushable_s else None

    def _spans(self, limit_s: float) -> list[_Span]:
        """The speech up to `limit_s` that has no final words. Much audio without frames yet may be speech too."""
        unheard = [_Span(self.heard_s, limit_s)] if limit_s - self.heard_s > _UNHEARD_S else []
        spans = _joined([*self._decided, *self._guessed, *unheard])
        clipped = (_Span(max(start, self._done_s), min(end, limit_s)) for start, end in spans)
        return [span for span in clipped if span.end - span.start >= MIN_SPEECH_S]


def _middle(word: RecognisedWord) -> float:
    return (word.start + word.end) / 2


def _joined(spans: list[_Span]) -> list[_Span]:
    """Spans in order, joined across what is too short for a pause."""
    joined: list[_Span] = []
    for span in spans:
        if joined and span.start - joined[-1].end < PAUSE_S:
            joined[-1] = _Span(joined[-1].start, max(span.end, joined[-1].end))
        else:
            joined.append(span)
    return joined
