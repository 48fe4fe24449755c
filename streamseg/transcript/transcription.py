"""The one driver of the recogniser: audio and events go in, and words with their speakers come out."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from streamseg.errors import RecogniserError, StreamsegError
from streamseg.meeting.events import Event, Frames, StreamEnded, StreamWarning
from streamseg.meeting.timeline import Timeline
from streamseg.timebase import Floats
from streamseg.transcript.audio import AudioBuffer, AudioStore
from streamseg.transcript.languages import Hints, LanguageTracker
from streamseg.transcript.recognisers.base import Recogniser, Request
from streamseg.transcript.results import Report
from streamseg.transcript.segmenter import Job, Segmenter
from streamseg.transcript.words import RecognisedWord

LATE_S = 10.0
"""Captions are late when speech has waited this long for its words."""
HURRY_S = 8.0
MAX_BACKLOG_S = 28.0
"""A stream that `skips` gives up the older half of its waiting speech at this length."""
MAX_WAITING_S = 300.0
"""Any other stream has no `room` beyond this much."""
LIVE_CALLS = 4
"""A live channel has at most this many calls under way, so that it cannot crowd out the others."""
_WATCH_S = 0.5
_OUTAGES = ("producer_lost", "source_lost")
_SPEAKER_SLACK_S = 0.3
"""An utterance's last word follows its sentence, so its own frames need not be final."""

log = logging.getLogger("streamseg.captions")


class Slots:
    """Shares a recogniser's slots. A channel asks for one at a time, so all get equal shares."""

    def __init__(self, slots: int) -> None:
        self.any = asyncio.Semaphore(slots)
        self.bulk = asyncio.Semaphore(max(1, slots // 2))
        """A file takes this first, so that all files together leave room for the live streams."""


@dataclass
class _Call:
    job: Job
    words: list[RecognisedWord] | None = None


@dataclass
class _Channel:
    segmenter: Segmenter
    calls: deque[_Call] = field(default_factory=deque)
    is_queued: bool = False


class Transcription:
    """`Transcriber.follow` makes one. It must `see` every event of its stream, and be closed afterwards.

    If it is `live`, words come as soon as they can. If not, the same audio always gives the same words.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        slots: Slots,
        hints: Hints,
        *,
        live: bool,
        drafts: bool = False,
        hop_s: float = 0.0,
        new_store: Callable[[], AudioStore] = AudioBuffer,
    ) -> None:
        self.hints, self.timeline = hints, Timeline()
        self.readers: list[Callable[[Report], None]] = []
        self.skips = self.is_late = False
        """These say whether it drops words when it is far behind, and whether it has warned that captions are late."""
        self.on_late: Callable[[], None] = lambda: None
        """This is called when `is_late` has changed."""
        self.on_failure: Callable[[StreamsegError], None] = self.warn_of
        """This is called when the words of an utterance are lost. The transcription goes on."""
        self._recogniser, self._slots, self._live, self._drafts = recogniser, slots, live, drafts
        self._new_store, self._tracker = new_store, LanguageTracker()
        self._stores: list[AudioStore] = []
        self._channels: list[_Channel] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop, self._began = asyncio.get_running_loop(), time.monotonic()
        self._progressed = asyncio.Event()
        self._flushes: list[tuple[float, bool]] = []
        self._when_finished: Callable[[], None] | None = None
        self._known_s, self._known_at, self._hop_s = 0.0, self._began, hop_s
        self._done_s, self._last_s = 0.0, math.inf
        self._is_due = self._closed = self._stopping = False
        if live:
            self._look_again()

    @property
    def channels(self) -> int:
        return max(1, len(self._channels))

    def add_audio(self, start_s: float, samples: Floats) -> None:
        """Take 16 kHz audio, ahead of the events about it. It has a column for each channel, if those are split."""
        columns = samples.reshape(len(samples), -1).T
        while len(self._stores) < len(columns):
            self._stores.append(self._new_store())
        for store, column in zip(self._stores, columns, strict=False):
            store.add(start_s, column)

    def see(self, event: Event) -> None:
        self.timeline.add(event)
        if type(event) is Frames and (event.final or self._live):
            self._know(event.end)
        elif type(event) is StreamWarning and event.code in _OUTAGES:
            self.flush(self._known_s)
        elif type(event) is StreamEnded:
            self._know(event.duration)

    def flush(self, at_s: float, *, answered: bool = False) -> None:
        """Make all words before `at_s` final. If `answered`, a transcript says when they are."""
        self._flushes.append((min(at_s, self._last_s), answered))
        self._wake()

    def finish(self, end_s: float, then: Callable[[], None]) -> None:
        """No audio comes after `end_s`. Call `then` after the last words."""
        if self._closed:
            then()
        else:
            self._when_finished = then
            self.flush(end_s)

    def stop(self) -> None:
        """Come to an end soon. Of audio that was read far ahead, only the next half minute still gets its words."""
        self._last_s, self._stopping = min(self._last_s, self._waiting_from + MAX_BACKLOG_S), True
        self._known_s = min(self._known_s, self._last_s)
        self._flushes = [(min(at_s, self._last_s), answered) for at_s, answered in self._flushes]
        for channel in self._channels:
            channel.segmenter.end_at(self._last_s)
        self._wake()

    def close(self) -> None:
        self._closed = True
        self._progressed.set()
        for task in self._tasks:
            task.cancel()

    @property
    def has_room(self) -> bool:
        return self._closed or self._known_s - self._done_s <= MAX_WAITING_S

    async def room(self) -> None:
        """Wait until more audio may come."""
        while not self.has_room:
            self._progressed.clear()
            await self._progressed.wait()

    def warn_of(self, error: StreamsegError) -> None:
        self._tell([StreamWarning(code="recogniser_failed", message=str(error))])

    @property
    def _waiting_from(self) -> float:
        return min((channel.segmenter.waiting_from for channel in self._channels), default=self._known_s)

    def _know(self, end_s: float) -> None:
        self._known_s, self._known_at = min(max(self._known_s, end_s), self._last_s), time.monotonic()
        self._wake()

    def _wake(self) -> None:
        """Look again once all events of this hop have come."""
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._advance_or_stop)

    def _advance_or_stop(self) -> None:
        """Nobody must be left waiting for a transcription that has a fault."""
        try:
            self._advance()
        except Exception as error:
            log.exception("A transcription has stopped.")
            self.close()
            self.on_failure(RecogniserError(f"The transcription has stopped: {error!r}."))
            self._finished()

    def _advance(self) -> None:
        self._is_due = False
        if self._closed:
            return
        self._open_channels()
        flushes, self._flushes = self._flushes, []
        for channel in self._channels:
            segmenter = channel.segmenter
            segmenter.known_s, segmenter.hop_s = self._known_s, self._hop_s
            for at_s, answered in flushes:
                segmenter.flush(at_s, answered=answered)
            while channel.calls and (words := self._ready_words(channel)) is not None:
                channel.calls.popleft()
                self._tell(segmenter.complete(words))
            self._tell(segmenter.news())
        hurried = (self._live and self._watch_delay() > HURRY_S) or self._stopping
        for channel in self._channels:
            channel.segmenter.hurried = hurried
            most = LIVE_CALLS if self._live else 2 * self._recogniser.slots
            if not channel.is_queued and len(channel.calls) < most and channel.segmenter.next_job():
                channel.is_queued = True
                self._tasks.add(task := self._loop.create_task(self._call(channel)))
                task.add_done_callback(self._tasks.discard)
        self._done_s = min(channel.segmenter.done_s for channel in self._channels)
        self._progressed.set()
        if not any(channel.segmenter.flushing for channel in self._channels):
            self._finished()

    def _open_channels(self) -> None:
        """The first audio says how many there are, but a flush is answered even before that."""
        if len(self._channels) < max(1, len(self._stores)):
            stores = self._stores = self._stores or [self._new_store()]
            numbers = range(1, len(stores) + 1) if len(stores) > 1 else [None]
            self._channels = [
                _Channel(Segmenter(self.timeline, store, number, live=self._live, drafts=self._drafts))
                for store, number in zip(stores, numbers, strict=True)
            ]

    def _ready_words(self, channel: _Channel) -> list[RecognisedWord] | None:
        call = channel.calls[0]
        is_decided = self.timeline.decided >= call.job.spans[-1].end - _SPEAKER_SLACK_S
        has_paused = time.monotonic() - self._known_at > self._hop_s + _WATCH_S
        can_wait = call.words and not (call.job.open or has_paused or channel.segmenter.flushing)
        return None if can_wait and not is_decided else call.words

    async def _call(self, channel: _Channel) -> None:
        async with contextlib.nullcontext() if self._live else self._slots.bulk, self._slots.any:
            channel.is_queued = False
            self._wake()
            if not (job := channel.segmenter.take()):  # It is chosen only now, so that it has the newest audio.
                return
            channel.calls.append(call := _Call(job))
            try:
                utterance = channel.segmenter.audio.read(job.start, job.end)
                speaker = self.timeline.resolve(job.spans[0].speaker)
                request = Request(utterance, self.hints, self._tracker, speaker, job.is_draft, job.new_from)
                call.words = await self._recogniser.transcribe(request)
            except Exception as error:  # Whatever it is, the calls after this one must not wait for ever.
                call.words, reason = [], f"The recogniser failed at {job.start:.1f} s: {error}."
                if not job.is_draft:
                    self.on_failure(error if isinstance(error, StreamsegError) else RecogniserError(reason))
        self._wake()

    def _watch_delay(self) -> float:
        """Return how long ago the oldest speech without final words was spoken, had the audio come in real time."""
        now, from_s = time.monotonic(), self._waiting_from
        is_busy = any(channel.calls or channel.is_queued for channel in self._channels)
        now_s = self._known_s + (now - self._known_at if is_busy else 0.0)
        delay_s = (now_s if self.skips else min(now_s, now - self._began)) - from_s
        if self.is_late != (delay_s > (LATE_S / 2 if self.is_late else LATE_S)):
            self.is_late = not self.is_late
            self.on_late()
            if self.is_late:
                self._warn_of_speed("captions_late", f"captions are {delay_s:.0f} s late")
        if self.skips and self._known_s - from_s > MAX_BACKLOG_S:
            to_s = self._known_s - MAX_BACKLOG_S / 2
            for channel in self._channels:
                channel.segmenter.skip_to(to_s)
            self._warn_of_speed("captions_skipped", f"no captions from {from_s:.1f} s to {to_s:.1f} s")
        return delay_s

    def _look_again(self) -> None:
        """The delay grows even while no audio comes, and words must not wait for frames that never do."""
        if not self._closed:
            self._loop.call_later(_WATCH_S, self._look_again)
            self._wake()

    def _warn_of_speed(self, code: str, effect: str) -> None:
        message = f"The recogniser is too slow: {effect}. Choose a smaller --asr-model, or caption fewer streams."
        self._tell([StreamWarning(code=code, message=message)])

    def _tell(self, reports: Iterable[Report]) -> None:
        for report in reports:
            for reader in self.readers:
                reader(report)

    def _finished(self) -> None:
        then, self._when_finished = self._when_finished, None
        if then:
            then()
