"""The `[[sources]]` of the settings: microphones and URLs that the server keeps open."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

from streamseg import (
    AudioFormat,
    Event,
    Frames,
    SenderClock,
    SettingsError,
    StandingSource,
    StreamEnded,
    StreamsegError,
    StreamWarning,
    printable,
    redact,
    retry_delays,
)

from ..admission.demand import CountedSource
from ..admission.refusal import Refusal
from ..protocols.codec import Start
from ..service import Service
from .registry import CONFIGURED
from .session import ServedStream

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 10.0
logger = logging.getLogger("streamseg.server")


@contextlib.asynccontextmanager
async def standing_sources(service: Service) -> AsyncIterator[None]:
    """Each source has one run for as long as the server lives, so its speakers outlast its outages."""
    tasks = []
    try:
        for table in service.settings.sources:
            try:
                tuning = {key: getattr(table, key) for key in ("hop", "latency", "max_speakers", "speakers")}
                start = Start([table.name], live=_TableSource(table).live, tuning=tuning)
                served = await service.streams.open(table.name, start, CONFIGURED)
            except (Refusal, StreamsegError) as error:
                raise SettingsError(f"The source {table.name} cannot be served: {error}") from None
            service.mark_source(table.name, False)
            served.on_event = functools.partial(_watch, service)
            tasks.append(asyncio.create_task(_keep_playing(service, table, served)))
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _watch(service: Service, event: Event) -> None:
    """A standing source has no client to tell, so its warnings go to the log, and its outages to the reports."""
    if type(event) is Frames and not service.sources_up[event.stream]:
        service.mark_source(event.stream, True)
    elif type(event) is StreamEnded:
        service.mark_source(event.stream, None)
    elif type(event) is StreamWarning:
        logger.warning("Source %s: %s", event.stream, printable(event.message))
        if event.code == "source_lost":
            service.mark_source(event.stream, False)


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


async def _keep_playing(service: Service, table: StandingSource, served: ServedStream) -> None:
    """A source reconnects by itself once it has worked. This retries one that is down at first, or that ends."""
    delays, reported, before_s = retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S), "", 0.0
    stream = served.stream

    def mark_return() -> None:
        nonlocal before_s
        if stream.received:
            served.mark_return("source_lost")
        else:
            served.clock = SenderClock(time.monotonic())
        before_s = stream.received

    while not stream.ended:
        before_s = stream.received
        try:
            source = _TableSource(table, mark_return, functools.partial(service.streams.set_channels, served))
            await stream.feed(source)
            if not source.live and "://" not in table.source:  # a file is played once
                stream.end()
            problem = "The source has ended."
        except StreamsegError as error:
            problem = redact(str(error))
        if stream.received > before_s:
            delays, reported = retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S), ""
        if problem != reported and not stream.ended:
            reported = problem
            stream.warn("source_lost", f"{problem} Trying again.", outage=stream.received > 0)
        await asyncio.sleep(next(delays))
