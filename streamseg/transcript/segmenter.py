"""Decides what a recogniser gets next of one channel, and which of its words are final. No I/O and no clock.

Speech that has ended is an utterance, and any number of those can be transcribed at once. A live segmenter also has
speech transcribed while it goes on, for drafts and to make its older words final.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from streamseg.meeting.timeline import Timeline
from streamseg.transcript.audio import AudioStore
from streamseg.transcript.results import Result, Silence, SpeechBegan, Transcript
from streamseg.transcript.spans import MIN_SPEECH_S, PAUSE_S, Span, speech_spans
from streamseg.transcript.speakers import CONTEXT_WORDS
from streamseg.transcript.text import ends_phrase
from streamseg.transcript.words import RecognisedWord, find_again

MARGIN_S = 0.2
"""The recogniser gets this much audio on both sides of the speech."""
MAX_UTTERANCE_S = 10.0
HURRIED_UTTERANCE_S = 24.0
"""A stream that is late gives this much to a call, whoever speaks. That costs little more than a short utterance."""
JOINED_PAUSE_S = 0.6
"""One speaker's utterance runs on across a shorter pause, if the speech after it has come already."""
DRAFT_EVERY_S = 0.75
OPEN_S = 3.0
"""Once this much live speech has no final words, its first part gets them."""
MAX_OPEN_S = 6.0
"""Up to this length, words wait for those after them to decide who says them."""
UNSURE_S = 0.8
"""The newest words may be cut short, so they stay in the draft."""
CONTEXT_S = 3.0
"""Final words are transcribed again for this long, with the speech that continues them."""
MAX_FLUSHES = 64
"""At most this many flushes wait. A further one replaces the last."""

_SEARCH_S = 4.0
"""An utterance that is too long is cut at the quietest moment of its last seconds."""
_LEAST_FINAL_S = 1.2
"""Less than this of running speech would make a caption that is too short to read."""


class Job(NamedTuple):
    """A job is one call of the recogniser. It completes the speech in `spans`, unless that is still `open`."""

    start: float
    end: float
    spans: list[Span]
    new_from: float
    """The audio before this is context, and `last` is its last word."""
    last: RecognisedWord | None
    open: bool = False

    @property
    def is_draft(self) -> bool:
        """Return whether none of the job's words can become final."""
        return self.open and self.end - self.spans[0].start < OPEN_S


class _Flush(NamedTuple):
    at: float
    answered: bool


class Segmenter:
    """Keep its `timeline`, `audio` and `known_s` up to date. `take` its jobs, and `complete` them in the same order.

    Unless it is `live`, its jobs depend on the final turns alone, so that a file always gives the same words.
    """

    def __init__(self, timeline: Timeline, audio: AudioStore, channel: int | None, *, live: bool, drafts: bool) -> None:
        self.audio, self.hurried = audio, False
        self.known_s = self.hop_s = 0.0
        """The timeline has the speech up to `known_s`, and learns more a hop at a time."""
        self._timeline, self._channel, self._live, self._drafts = timeline, channel, live, drafts
        self._transcript = partial(Transcript, channel=channel)
        self._jobs: deque[Job] = deque()
        self._flushes: deque[_Flush] = deque()
        self.done_s = self._taken_s = 0.0  # Speech before the first is transcribed, and before the second in a job.
        self._final: deque[RecognisedWord] = deque(maxlen=CONTEXT_WORDS)
        self._context: list[RecognisedWord] = []
        self._held: list[RecognisedWord] = []
        self._next_draft_s = self._next_cut_s = 0.0
        self._announced_s, self._silence, self._has_draft = -1.0, Silence(0.0, 0.0), False

    @property
    def waiting_from(self) -> float:
        """The start of the first speech that has no final words, or `known_s` if there is none."""
        return self._speech_after(self.done_s, self.known_s)

    @property
    def flushing(self) -> bool:
        return bool(self._flushes)

    def flush(self, at_s: float, *, answered: bool) -> None:
        """Make all words before `at_s` final, without more audio. If `answered`, a transcript says when they are."""
        if len(self._flushes) >= MAX_FLUSHES:
            answered |= self._flushes.pop().answered
        self._flushes.append(_Flush(at_s, answered))

    def end_at(self, time_s: float) -> None:
        """Let no flush wait for the words after `time_s`."""
        self._flushes = deque(flush._replace(at=min(flush.at, time_s)) for flush in self._flushes)

    def skip_to(self, time_s: float) -> None:
        """Give up the words before `time_s`."""
        self._advance(time_s, [])

    def news(self) -> list[Result]:
        """The results that need no recogniser."""
        if self._jobs:
            return []
        results: list[Result] = []
        while (flush := self._due_flush()) and self._speech_after(self.done_s, flush.at) >= flush.at:
            if self._flushes.popleft().answered or self._held:
                words = self._make_final([], hold=False)
                results.append(self._transcript(max(flush.at, self.done_s), words, True, flushed=flush.answered))
        first = next(self._spans(self.done_s, self.known_s), None)
        silent_to_s = first.start if first else self.known_s
        if not first:
            decided_s = min(self._timeline.decided, self.known_s)
            self._advance(decided_s - self.hop_s - MIN_SPEECH_S - MARGIN_S, self._context)
            if self._has_draft:  # The guess that somebody spoke was taken back.
                results.append(self._transcript(self.done_s, self._make_final([], hold=False), True))
        if silent_to_s > max(self._silence.end, self.done_s):
            self._silence = Silence(silent_to_s, self._silence.seconds + silent_to_s - self._silence.end)
            results.append(self._silence)
        return results + self._announce(first)

    def next_job(self) -> Job | None:
        """The job that `take` would give now."""
        if self._jobs and self._jobs[-1].open:
            return None
        flush = self._due_flush()
        limit_s = flush.at if flush else self.known_s
        spans = self._spans(self._taken_s, limit_s)
        if not (first := next(spans, None)):
            return None
        context = self._context if self._context and first.start - self._context[-1].end < UNSURE_S else []
        start_s = context[0].start if context else max(self._taken_s, first.start - MARGIN_S)
        job = Job(start_s, limit_s, [first], self._taken_s, context[-1] if context else None)
        latest_s = first.start + (HURRIED_UTTERANCE_S if self.hurried else MAX_UTTERANCE_S)
        if first.end > latest_s:
            cut_s = self.audio.read(latest_s - _SEARCH_S, latest_s).quietest
            return job._replace(end=cut_s, spans=[first._replace(end=cut_s)])
        for span in spans:
            last = job.spans[-1]
            runs_on = span.speaker == last.last_speaker and span.start - last.end < JOINED_PAUSE_S
            goes_on = self._live and not flush and span.end + PAUSE_S > limit_s
            if goes_on or span.end > latest_s or not (runs_on or self.hurried):
                return job._replace(end=min(last.end + MARGIN_S, (last.end + span.start) / 2))
            job.spans.append(span)
        end_s = job.spans[-1].end
        if flush or end_s + (PAUSE_S if self._live else JOINED_PAUSE_S + MIN_SPEECH_S) <= limit_s:
            return job if end_s > self.known_s - MIN_SPEECH_S else job._replace(end=min(limit_s, end_s + MARGIN_S))
        return self._open_job(job) if self._live and not self._jobs else None

    def take(self) -> Job | None:
        if job := self.next_job():
            self._jobs.append(job)
            if not job.open:
                self._taken_s, self._context = job.end, []
        return job

    def complete(self, words: list[RecognisedWord]) -> list[Result]:
        """Take the words of the oldest job."""
        job = self._jobs.popleft()
        if job.new_from < self.done_s:  # It was skipped meanwhile.
            return []
        words = _new_words(job, words)
        return self._complete_open(job, words) if job.open else self._complete_closed(job, words)

    def _open_job(self, job: Job) -> Job | None:
        (span,) = job.spans
        if self.audio.end_s > self.known_s + self.hop_s + OPEN_S:  # The rest of this speech has come already.
            return None
        job = job._replace(end=max(job.end, min(self.audio.end_s, job.end + MARGIN_S)), open=True)
        if not job.is_draft:
            return job if job.end >= self._next_cut_s else None
        # In a pause, or just before a cut, a draft would only keep the final words waiting.
        final_soon = span.end <= self.known_s - 0.05 or job.end - span.start > OPEN_S - DRAFT_EVERY_S / 2
        is_due = job.end >= max(self._next_draft_s, span.start + DRAFT_EVERY_S)
        return job if self._drafts and is_due and not final_soon else None

    def _complete_open(self, job: Job, words: list[RecognisedWord]) -> list[Result]:
        results: list[Result] = []
        self._next_draft_s = job.end + DRAFT_EVERY_S
        labelled = self._label(words)
        if not job.is_draft:
            self._next_cut_s = self._next_draft_s
            count, cut_s = self._cut(job, words)
            if cut_s >= job.spans[0].start + _LEAST_FINAL_S or job.end - job.spans[0].start >= MAX_OPEN_S:
                final, labelled = labelled[:count], labelled[count:]
                self._final += final
                self._advance(cut_s, [*self._context, *final])
                self._silence, self._has_draft = Silence(cut_s, 0.0), False
                results.append(self._transcript(cut_s, final, True))
        if self._drafts and labelled:
            self._has_draft = True
            results.append(self._transcript(job.end, labelled, False))
        return results

    def _cut(self, job: Job, words: list[RecognisedWord]) -> tuple[int, float]:
        """Return how many words of running speech can be final, and up to when.

        The end of a phrase is the best place.
        """
        cut_s = job.end - UNSURE_S
        count = sum(_middle(word) <= cut_s for word in words)
        if job.end - job.spans[0].start < MAX_OPEN_S:
            count = min(count, sum(1 for _ in self._timeline.label_final(words, self._final)))
        least_s = job.spans[0].start + _LEAST_FINAL_S
        phrases = [n for n, word in enumerate(words[:count], 1) if word.end >= least_s and ends_phrase(word.word)]
        count = max(phrases, default=count)
        if count < len(words):
            cut_s = min(cut_s, words[count].start)
        return count, max(cut_s, words[count - 1].end if count else job.new_from)

    def _complete_closed(self, job: Job, words: list[RecognisedWord]) -> list[Result]:
        results: list[Result] = []
        words = self._make_final(words, hold=not self._live)
        for span, after in zip(job.spans, job.spans[1:] if self._live else (), strict=False):
            count = sum(_middle(word) <= (span.end + after.start) / 2 for word in words)
            said, words = words[:count], words[count:]
            end_s = max(span.end, said[-1].end if said else 0.0)
            results += [*self._announce(span), self._transcript(end_s, said, True, after.start - span.end)]
        results += self._announce(job.spans[-1])
        self._advance(job.end, [])
        speech_end_s = job.spans[-1].end
        silent_to_s = max(speech_end_s, self.waiting_from)
        self._silence = Silence(silent_to_s, silent_to_s - speech_end_s)
        flush = self._due_flush()
        is_last = flush and not self._jobs and not self._held and self._speech_after(job.end, flush.at) >= flush.at
        flushed = bool(is_last and self._flushes.popleft().answered)
        return [*results, self._transcript(job.end, words, True, self._silence.seconds, flushed), self._silence]

    def _make_final(self, words: list[RecognisedWord], *, hold: bool) -> list[RecognisedWord]:
        """With `hold`, the last words wait for the next job if its words could still change their speaker."""
        words = self._held + words
        count = sum(1 for _ in self._timeline.label_final(words, self._final)) if hold else len(words)
        final, self._held, self._has_draft = self._label(words)[:count], words[count:], False
        self._final += final
        return final

    def _label(self, words: list[RecognisedWord]) -> list[RecognisedWord]:
        """A word near which nobody is known to have spoken stays with the speaker of its utterance."""
        timeline, labelled = self._timeline, []
        for word, who in timeline.label(words, self._final):
            speaker = who.speaker or timeline.resolve(word.speaker or "")
            share = who.talk_time.get(speaker, 0.0) / sum(who.talk_time.values()) if who.talk_time else 0.5
            labelled.append(replace(word, speaker=speaker, name=timeline.name(speaker), speaker_confidence=share))
        return labelled

    def _advance(self, done_s: float, context: list[RecognisedWord]) -> None:
        self.done_s = max(self.done_s, done_s)
        self._taken_s = max(self._taken_s, done_s)
        self._context = [word for word in context if word.start >= self.done_s - CONTEXT_S]
        self.audio.drop_before(self.done_s - CONTEXT_S)

    def _announce(self, span: Span | None) -> list[Result]:
        if not span or span.start <= self._announced_s or 0 < span.start <= self.done_s:
            return []
        self._announced_s = span.end + PAUSE_S
        return [SpeechBegan(span.start)]

    def _due_flush(self) -> _Flush | None:
        """Audio that fills less than a hop gets no frames until more comes, so a flush cannot wait for those."""
        return self._flushes[0] if self._flushes and self._flushes[0].at <= self.known_s + self.hop_s + 0.06 else None

    def _speech_after(self, start_s: float, limit_s: float) -> float:
        return next((span.start for span in self._spans(start_s, limit_s)), limit_s)

    def _spans(self, start_s: float, limit_s: float) -> Iterator[Span]:
        return speech_spans(self._timeline.speech(start_s, self._channel), start_s, self.known_s, limit_s)


def _new_words(job: Job, words: list[RecognisedWord]) -> list[RecognisedWord]:
    """Return the words after the job's context, whose last word is found by its text, or else by its time."""
    last, from_s = job.last, job.new_from
    place = find_again(last, words) if last else None
    count = sum(_middle(word) < (last.end if last else from_s) for word in words) if place is None else place + 1
    speaker = job.spans[0].speaker  # It keeps the words on their channel when they are labelled.
    return [
        replace(word, start=round(max(word.start, from_s), 3), end=round(max(word.end, from_s), 3), speaker=speaker)
        for word in words[count:]
    ]


def _middle(word: RecognisedWord) -> float:
    return (word.start + word.end) / 2
