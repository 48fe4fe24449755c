"""The server's one transcriber, and the limit on the streams that use it. Each worker process has its own."""

import contextlib
import logging
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from streamseg import (
    Hints,
    Report,
    Settings,
    SettingsError,
    Stream,
    StreamWarning,
    Transcriber,
    Transcript,
    Transcription,
)

from ..admission.refusal import Refusal
from ..process.metrics import Metrics
from ..process.peers import Count, Peers

logger = logging.getLogger("streamseg.server")


class Transcribe(NamedTuple):
    """These are a stream's options for the transcriber."""

    hints: Hints
    drafts: bool = False
    captions: bool = False
    """If this is set, the words go to all readers as events and into the meeting, rather than to one client alone."""


class Recognition:
    def __init__(self, settings: Settings, peers: Peers, metrics: Metrics) -> None:
        self._settings, self._peers, self._metrics = settings, peers, metrics
        self._transcriber: Transcriber | None = None
        self._running: set[Transcription] = set()

    @property
    def available(self) -> bool:
        return self._transcriber is not None

    @property
    def transcriber(self) -> Transcriber:
        if self._transcriber is None:
            remedy = "Start it with --asr-model NAME, such as --asr-model tiny."
            raise Refusal("model", "This server does not transcribe.", remedy)
        return self._transcriber

    @property
    def limit(self) -> int:
        return self._settings.max_transcriptions or self.transcriber.capacity

    @property
    def streams(self) -> int:
        """Return how many streams are being transcribed. Each split channel counts as one."""
        return sum(each.channels for each in self._running)

    @property
    def late(self) -> int:
        return sum(each.is_late for each in self._running)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        settings, model = self._settings, self._settings.server_asr_model
        async with contextlib.AsyncExitStack() as stack:
            if model or settings.asr_url:
                transcriber = Transcriber(replace(settings, asr_model=model or settings.asr_model))
                self._transcriber = await stack.enter_async_context(transcriber)
                logger.info("Transcribing up to %d streams (%s)", self.limit, transcriber.device)
            yield

    def hints(self, language: str | None = None, vocabulary: str | None = None) -> Hints:
        """Return one client's hints, with the server's defaults for those that it does not give."""
        try:
            return self.transcriber.hints(language, vocabulary)
        except SettingsError as error:
            raise Refusal.of("query", error) from None

    def check_room(self, streams: int, instead_of: Transcription | None = None) -> None:
        if streams > (limit := self.limit):
            raise Refusal(
                "query", f"Each channel is a transcription, and max_transcriptions is {limit}.", "Send fewer."
            )
        if self.streams + streams - (instead_of.channels if instead_of else 0) > limit:
            raise Refusal("full", f"The server is full: max_transcriptions is {limit}.", "Try again later.")

    def start(self, stream: Stream, wanted: Transcribe) -> Transcription:
        """It counts towards the limit until it is given to `end`."""
        transcription = self.transcriber.follow(stream, wanted.hints, drafts=wanted.drafts)
        transcription.readers.append(partial(self._observe, stream))
        transcription.on_late = self._count_late
        self._running.add(transcription)
        return transcription

    def end(self, transcription: Transcription) -> None:
        transcription.close()
        self._running.remove(transcription)
        if transcription.is_late:
            self._count_late()

    def _observe(self, stream: Stream, report: Report) -> None:
        if isinstance(report, StreamWarning):
            logger.warning("Stream %s: %s", stream.name, report.message)
            stream.publish(report)
        elif isinstance(report, Transcript) and report.final and report.words:
            self._metrics.caption_delay.observe(max(0.0, stream.received - report.words[-1].end))

    def _count_late(self) -> None:
        self._peers.set_count(Count.CAPTIONS_LATE, self.late)
