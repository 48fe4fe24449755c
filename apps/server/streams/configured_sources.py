"""The `[[sources]]` of the settings: microphones and URLs that the server keeps open."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Self, TypeAlias

import numpy as np

from streamseg import (
    AudioFormat,
    Event,
    Frames,
    Loss,
    Notice,
    SenderClock,
    SettingsError,
    Source,
    StandingSource,
    StreamsegError,
    StreamWarning,
    TurnEnded,
    TurnStarted,
    printable,
    redact,
    retry_delays,
)

from ..admission.demand import CountedSource
from ..admission.refusal import Refusal
from ..archive.sound import RATE
from ..protocols.codec import Start
from ..service import Service
from .connection import first_of
from .recognition import Transcribe
from .registry import CONFIGURED

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 10.0
SILENCE_S = 600.0
"""After this long without speech, a source starts a new run, and so a new meeting."""
LONGEST_RUN_S = 86_400.0
_Chunk: TypeAlias = np.ndarray | Loss | Notice
logger = logging.getLogger("streamseg.server")


@contextlib.asynccontextmanager
async def configured_sources(service: Service) -> AsyncIterator[None]:
    tasks = []
    try:
        for table in service.settings.sources:
            source = _ConfiguredSource(service, table)
            try:
                await source.start_run()
            except (Refusal, StreamsegError) as error:
                raise SettingsError(f"The source {table.name} cannot be served: {error}") from None
            service.mark_source(table.name, False)
            tasks.append(asyncio.create_task(source.serve()))
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _ConfiguredSource:
    """The source stays open from one run to the next, so that no audio is lost between two meetings."""

    def __init__(self, service: Service, table: StandingSource) -> None:
        self._service, self._table = service, table
        self._chunks = asyncio.Queue[_Chunk | None](1)  # None follows the end of a file.
        self._channels = 1
        self._outage: str | None = None

    async def start_run(self) -> None:
        table = self._table
        tuning = {key: getattr(table, key) for key in ("hop", "latency", "max_speakers", "speakers")}
        start = Start([table.name], live=_TableSource(table).live, tuning=tuning, keep=table.keep, record=table.record)
        if table.captions or table.drafts:
            hints = self._service.recognition.hints(table.language, table.vocabulary)
            start.transcribe = Transcribe(hints, table.drafts, captions=True)
        self._session = session = await self._service.streams.open(table.name, start, CONFIGURED)
        if session.transcription:
            session.transcription.skips = True  # Nothing can make a source wait for the recogniser.
        self._started_at = self._spoken_at = time.monotonic()
        self._has_speech = False
        self._on_event, session.on_event = session.on_event, self._watch
        self._set_channels(self._channels)
        if self._outage:
            session.stream.warn("source_lost", self._outage)

    async def serve(self) -> None:
        playing = asyncio.create_task(self._keep_playing())
        try:
            await self._keep_running()
        finally:
            playing.cancel()
            await asyncio.wait([playing])
            self._service.mark_source(self._table.name, None)

    async def _keep_running(self) -> None:
        while True:
            session = self._session
            await first_of(session.stream.feed(_RunSource(self._take())), self._until_meeting_is_over())
            if session.ended:
                return
            session.end("new_meeting")
            await session.finished.wait()
            silent = not self._has_speech
            delays = retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S)
            while self._session is session:
                try:
                    await self.start_run()
                except (Refusal, StreamsegError) as error:
                    logger.warning("Source %s: %s", self._table.name, error)
                    await asyncio.sleep(next(delays))
            if silent:
                with contextlib.suppress(Refusal):
                    await self._service.archive.delete(session.record.id)

    async def _until_meeting_is_over(self) -> None:
        while True:
            now = time.monotonic()
            spoken_at = now if self._session.stream.state.speaking else self._spoken_at
            if (left_s := min(spoken_at + SILENCE_S, self._started_at + LONGEST_RUN_S) - now) <= 0:
                return
            await asyncio.sleep(left_s)

    async def _take(self) -> AsyncIterator[_Chunk]:
        while (chunk := await self._chunks.get()) is not None:
            if isinstance(chunk, Loss) and not self._session.stream.received:  # The outage began in an earlier run.
                chunk = chunk._replace(samples=min(chunk.samples, round((time.monotonic() - self._started_at) * RATE)))
            yield chunk
        self._session.end("end")

    async def _keep_playing(self) -> None:
        """A source reconnects by itself once it has worked. This retries one that is down at first, or that ends."""
        delays, reported = retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S), ""
        while True:
            try:
                async with _TableSource(self._table, self._mark_return, self._set_channels) as source:
                    async for chunk in source:
                        if reported and isinstance(chunk, np.ndarray) and len(chunk):
                            delays, reported = retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S), ""
                        await self._chunks.put(chunk)
                if not source.live and "://" not in self._table.source:  # A file is played once.
                    await self._chunks.put(None)
                    return
                problem = "The source has ended."
            except StreamsegError as error:
                problem = redact(str(error))
            if problem != reported:
                reported = problem
                outage = self._session.stream.received > 0
                await self._chunks.put(Notice("source_lost", f"{problem} Trying again.", outage))
            await asyncio.sleep(next(delays))

    def _mark_return(self) -> None:
        if self._session.stream.received:
            self._session.mark_return("source_lost")
        else:
            self._session.clock = SenderClock(time.monotonic())

    def _set_channels(self, channels: int) -> None:
        self._channels = channels
        self._service.streams.set_channels(self._session, channels)

    def _watch(self, event: Event) -> None:
        """A configured source has no client to tell, so its warnings go to the log, and its outages to the reports."""
        if self._on_event:
            self._on_event(event)
        if type(event) is Frames and self._service.sources_up.get(event.stream) is False:
            self._outage = None
            self._service.mark_source(event.stream, True)
        elif type(event) in (TurnStarted, TurnEnded):
            self._spoken_at, self._has_speech = time.monotonic(), True
        elif type(event) is StreamWarning and event.message != self._outage:
            logger.warning("Source %s: %s", event.stream, printable(event.message))
            if event.code == "source_lost":
                self._outage = event.message
                self._service.mark_source(event.stream, False)


class _RunSource(Source):
    """This source gives one run its share of a source that stays open."""

    def __init__(self, chunks: AsyncIterator[_Chunk]) -> None:
        self._share = chunks

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def __aiter__(self) -> AsyncIterator[_Chunk]:
        return self._share


class _TableSource(CountedSource):
    """The source of a table. `on_open` is called once it answers, before any of its audio."""

    def __init__(
        self,
        table: StandingSource,
        on_open: Callable[[], None] = lambda: None,
        on_channels: Callable[[int], None] = lambda _: None,
    ) -> None:
        layout: dict[str, Any] = {"encoding": table.encoding, "rate": table.rate, "channels": table.channels}
        layout = {key: value for key, value in layout.items() if value is not None}
        format = AudioFormat(**layout) if layout else None
        super().__init__(
            table.source,
            on_channels,
            format=format,
            channel=table.channel,
            realtime=True,
            split_channels=table.split_channels,
        )
        self._on_open = on_open

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._on_open()
        return self
