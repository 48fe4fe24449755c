"""One running stream's share of the recogniser: its audio and events go in, words with their speakers come out."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from streamseg import Event, Frames, Stream, StreamEnded, StreamsegError, StreamStarted, StreamWarning, Timeline
from streamseg.transcript.words import RecognisedWord

from ...captions.dictation import Dictation, Result, Transcript
from ...captions.recogniser import Recogniser
from ...captions.transcriber import MAX_BACKLOG_S
from .recognition import Recognition

MAX_WAITING_S = 300.0
"""Of audio without words. Beyond it the producer waits. A live stream skips instead, at `MAX_BACKLOG_S`."""
SPEAKER_WAIT_S = 1.0
"""How long final words wait for their speakers to be decided. After that they get the best guess."""
logger = logging.getLogger("streamseg.server")

Report: TypeAlias = Result | StreamWarning


class Transcribe(NamedTuple):
    """What a client asks of the recogniser."""

    recogniser: Recogniser
    interim: bool = False


class Transcription:
    """Counts towards the server's limit until its stream has ended. It must `see` every event."""

    def __init__(self, recognition: Recognition, wanted: Transcribe) -> None:
        recognition.check_room(1)
        self.readers: list[Callable[[Report], None]] = []
        self._recognition, self._recogniser = recognition, wanted.recogniser
        self._dictation = Dictation(interim=wanted.interim)
        self.add_audio = self._dictation.audio.add
        self._timeline = Timeline()
        self._changed, self._progressed = asyncio.Event(), asyncio.Event()
        self._when_finished: Callable[[], None] | None = None
        self._hop_s = 0.0
        self._last_speaker: str | None = None

    def start(self, stream: Stream) -> None:
        self._stream = stream
        self._recognition.streams += 1
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(self._stopped)

    def see(self, event: Event) -> None:
        self._timeline.add(event)
        if type(event) is Frames:
            self._dictation.add_frames(event, self._hop_s)
            self._changed.set()
            if self._stream.live and (waiting_s := self._dictation.waiting_s) > MAX_BACKLOG_S:
                self._skip(event.end - waiting_s, event.end - MAX_BACKLOG_S / 2)
        elif type(event) is StreamWarning and event.code == "producer_lost":
            self.flush(answered=False, at_s=self._dictation.heard_s)
        elif type(event) is StreamEnded:
            self._recognition.streams -= 1
            self._task.cancel()

    def flush(self, *, answered: bool, at_s: float | None = None) -> None:
        """Make the words of all audio so far final. The stream itself is not touched, so it keeps its context."""
        self._dictation.flush(self._stream.received if at_s is None else at_s, answered=answered)
        self._changed.set()

    def finish(self, then: Callable[[], None]) -> None:
        """No more audio comes. Call `then` after the last words."""
        if self._task.done():
            then()
        else:
            self._when_finished = then
            self.flush(answered=False)

    async def room(self) -> None:
        """Wait until more audio may come."""
        while self._dictation.waiting_s > MAX_WAITING_S and not self._task.done():
            self._progressed.clear()
            await self._progressed.wait()

    async def _run(self) -> None:
        dictation, started = self._dictation, await anext(self._stream.events)
        assert isinstance(started, StreamStarted)
        self._hop_s = started.hop
        dictation.expect_frames(started.hop)
        while True:
            self._changed.clear()
            self._tell(dictation.news())
            if self._when_finished and not dictation.flushing:
                return
            if dictation.job():
                await self._hear()
                self._progressed.set()
            else:
                await self._changed.wait()

    async def _hear(self) -> None:
        dictation = self._dictation
        async with self._recognition.turn:
            self._tell(dictation.news())
            if not (job := dictation.job()):  # chosen only now, so that it has the newest audio
                return
            try:
                words = await self._recognition.hear(self._recogniser, dictation.utterance(job), draft=job.is_draft)
            except StreamsegError as error:
                self._warn("recogniser_failed", str(error))
                words = []
        if words and not job.open:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SPEAKER_WAIT_S):
                    while self._timeline.decided < job.spans[-1].end and not dictation.flushing:
                        self._changed.clear()
                        await self._changed.wait()
        self._tell(dictation.complete(job, words))

    def _tell(self, results: list[Result]) -> None:
        for result in results:
            if isinstance(result, Transcript):
                result = result._replace(words=self._with_speakers(result.words))
            for reader in self.readers:
                reader(result)

    def _with_speakers(self, words: list[RecognisedWord]) -> list[RecognisedWord]:
        """A word for which nobody was heard is taken for the last speaker's."""
        labelled = []
        for word, who in self._timeline.label(words):
            speaker = who.speaker or (self._last_speaker and self._timeline.resolve(self._last_speaker))
            labelled.append(replace(word, speaker=speaker, name=speaker and self._timeline.name(speaker)))
            self._last_speaker = speaker
        return labelled

    def _skip(self, start_s: float, end_s: float) -> None:
        self._dictation.skip_to(end_s)
        lost = f"The recogniser is too slow: no captions from {start_s:.1f} s to {end_s:.1f} s."
        self._warn("captions_skipped", f"{lost} Choose a smaller --asr-model, or lower --max-transcriptions.")

    def _warn(self, code: str, message: str) -> None:
        logger.warning("Stream %s: %s", self._stream.name, message)
        for reader in self.readers:
            reader(StreamWarning(code=code, message=message))

    def _stopped(self, task: asyncio.Task[None]) -> None:
        self._progressed.set()
        if not task.cancelled() and (error := task.exception()):
            logger.error("Stream %s has lost its transcription", self._stream.name, exc_info=error)
            self._stream.end("error")
        elif self._when_finished:
            self._when_finished()
