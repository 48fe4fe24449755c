"""The library's front door."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self

from streamseg.backends.base import Backend
from streamseg.backends.select import open_backend
from streamseg.config import load_settings, override
from streamseg.engine.audience import Audience
from streamseg.engine.names import Namer
from streamseg.engine.outlet import Outlet
from streamseg.engine.playing import Playing, let_abandoned_streams_end
from streamseg.engine.run import Run
from streamseg.engine.scheduler import Cycle, Scheduler
from streamseg.engine.stream import Stream
from streamseg.engine.subscription import Subscription
from streamseg.errors import SettingsError, StreamsegError
from streamseg.events import Event
from streamseg.settings import Settings
from streamseg.sources.pcm import AudioFormat, Converter
from streamseg.sources.source import Source
from streamseg.text import check_speaker_name, check_stream_name
from streamseg.timebase import Floats
from streamseg.voices import enrolment
from streamseg.voices.choice import choose_embedder
from streamseg.voices.naming import KnownVoices, open_voices

BACKLOG_EVENTS = 16_384
QUEUE_EVENTS = 4096

log = logging.getLogger(__name__)


class _Started(NamedTuple):
    scheduler: Scheduler
    audience: Audience
    voices: KnownVoices
    embedder: str


class Engine:
    """Loads the models once and serves any number of streams, for as long as its `async with` lasts.

    Without `settings` they come from `load_settings`. Keyword arguments replace single ones: `Engine(device="cpu")`.
    """

    def __init__(self, settings: Settings | None = None, /, **overrides: object) -> None:
        settings = load_settings(**overrides) if settings is None else override(settings, overrides)
        self.settings = settings.with_node(os.getpid())
        self.on_cycle: Callable[[Cycle], None] | None = None
        """Called on the loop after each batch, for metrics."""
        self._streams: dict[str, Stream] = {}
        self._started: _Started | None = None
        self._closing = False
        self._backend: Backend | None = None
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._started and not self._closing:
            raise StreamsegError("This engine is running already. Share it, or make another.")
        async with AsyncExitStack() as stack:
            thread = ThreadPoolExecutor(1, thread_name_prefix="streamseg-backend")
            stack.callback(thread.shutdown, wait=False)
            stack.push_async_callback(self._unload, thread)
            backend, voices, embedder = await asyncio.get_running_loop().run_in_executor(thread, self._load)
            scheduler = Scheduler(backend, thread, self._report)
            audience = Audience(scheduler.wake)
            self._started = _Started(scheduler, audience, voices, embedder)
            self._closing = False
            task = asyncio.create_task(scheduler.serve(), name="streamseg-scheduler")
            task.add_done_callback(self._abort_all)
            stack.callback(audience.close)
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
            stack.push_async_callback(self._end_all)
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._closing = True
        await self._exit.aclose()

    @property
    def device(self) -> str:
        """`cpu` or `cuda:N`."""
        return self._context.scheduler.device

    @property
    def embedder(self) -> str:
        """The embedder in use: `campplus`, `builtin`, `resnet34` or `none`."""
        return self._context.embedder

    @property
    def node(self) -> str:
        """This engine's name in `state` events and on MQTT."""
        return self.settings.node or ""

    @property
    def streams(self) -> Mapping[str, Stream]:
        """The streams that have not published `stream_ended` yet, by name."""
        return MappingProxyType(self._streams)

    @property
    def dropped_events(self) -> int:
        """How many events slow readers have lost, provisional frames included."""
        return self._context.audience.dropped

    @property
    def failure(self) -> StreamsegError | None:
        """What has made the engine stop for good, if anything has."""
        return self._context.scheduler.failure

    async def failed(self) -> StreamsegError:
        """Wait for a device fault and return it. By then every stream has ended with the reason `error`."""
        await self._context.scheduler.failed.wait()
        assert self.failure
        return self.failure

    def open(
        self,
        name: str,
        *,
        format: AudioFormat | None = None,
        live: bool = False,
        hop: float | None = None,
        latency: float | None = None,
        max_speakers: int | None = None,
        backlog: int = BACKLOG_EVENTS,
    ) -> Stream:
        """Start a stream for audio that you write yourself, by default 16 kHz mono.

        A `live` stream skips ahead when the device is behind; any other makes its writer wait. `backlog` is how many
        of its events may be unread.
        """
        settings = override(self.settings, {"hop": hop, "latency": latency, "max_speakers": max_speakers})
        converter = Converter(format or AudioFormat())
        run = self._start(self._vacant(name), settings, live=live, backlog=backlog)
        return self._list(run, converter)

    def play(
        self,
        source: str | os.PathLike[str] | Source,
        *,
        name: str | None = None,
        hop: float | None = None,
        latency: float | None = None,
        max_speakers: int | None = None,
        on_audio: Callable[[float, Floats], None] | None = None,
    ) -> AbstractAsyncContextManager[Stream]:
        """A stream that `source` feeds in the background and ends. Leaving the block ends it too.

        If the source or the device fails, the stream ends with the reason `error`, and leaving raises the failure.
        `on_audio(start, samples)` sees the audio, as 16 kHz mono that it must not change.
        """
        source = _as_source(source)
        settings = override(self.settings, {"hop": hop, "latency": latency, "max_speakers": max_speakers})
        wanted = source.name if name is None else name

        async def start() -> tuple[Run, Stream]:
            await let_abandoned_streams_end()
            if (last := self._streams.get(wanted)) and last.ended:
                await last._run.finished.wait()
            run = self._start(self._vacant(wanted), settings, live=source.live, bulk=not source.paced)
            run.on_audio = on_audio
            return run, self._list(run, Converter(AudioFormat()))

        return Playing(source, start)

    async def listen(
        self,
        source: str | os.PathLike[str] | Source,
        *,
        name: str | None = None,
        hop: float | None = None,
        latency: float | None = None,
        max_speakers: int | None = None,
    ) -> AsyncGenerator[Event]:
        """The events of `source`: `mic`, `mic:NAME`, a file, a URL, `-` for stdin, or a `Source`."""
        async with self.play(source, name=name, hop=hop, latency=latency, max_speakers=max_speakers) as stream:
            async for event in stream:
                yield event

    def subscribe(
        self, stream: str | None = None, *, limit: int = QUEUE_EVENTS, wait: bool = False, states: bool = False
    ) -> Subscription:
        """Follow the stream of this name, through all its runs, or every stream: each one's `state`, then live.

        `limit` events may be unread. Beyond that some are dropped, unless `wait` is set and the stream is not live:
        then the stream is held back. `states` adds a `state` after each change and every five seconds of audio.
        """
        queue = self._context.audience.admit(stream, limit, wait=wait, states=states)
        queue.events.extend(each.state for each in self._streams.values() if stream in (None, each.name))
        return Subscription(queue)

    async def enroll(self, name: str, source: str | os.PathLike[str] | Source) -> float:
        """Store the voice in `source` under `name`, replacing any of that name. Returns the seconds of speech used.

        Five seconds of one person's speech are enough. Less, or a second person, raises `VoiceError`.
        """
        name, source = check_speaker_name(name), _as_source(source)
        self._context.voices.require_embedder()

        async def start() -> tuple[Run, Stream]:
            run = self._start("enroll", override(self.settings, enrolment.SETTINGS), live=False, private=True)
            return run, Stream(run, Converter(AudioFormat()))

        async with Playing(source, start) as stream:
            async for _ in stream:
                if enrolment.has_plenty(stream.state, paced=source.paced):
                    stream.end()
        talk_time = stream.state.talk_time
        speaker = enrolment.only_speaker(talk_time)
        await stream.save_voice(speaker, name)
        return talk_time[speaker]

    @property
    def _context(self) -> _Started:
        if self._started is None:
            raise StreamsegError("The engine has not started. Use it in `async with streamseg.Engine() as engine:`.")
        return self._started

    def _vacant(self, name: str) -> str:
        if (other := self._streams.get(check_stream_name(name))) is None:
            return name
        if other.ended:
            raise SettingsError(
                f"A stream named {name} is still ending. Wait for its stream_ended, or rename this one."
            )
        raise SettingsError(f"A stream named {name} is running. End it, or choose another name.")

    def _start(
        self,
        name: str,
        settings: Settings,
        *,
        live: bool,
        bulk: bool = False,
        backlog: int = QUEUE_EVENTS,
        private: bool = False,
    ) -> Run:
        scheduler, audience, voices, embedder = self._context
        if scheduler.failure or self._closing:
            raise scheduler.failure or StreamsegError("The engine has stopped. Use it inside its `async with`.")
        audience = Audience(scheduler.wake) if private else audience
        outlet = Outlet(name, self.node, audience, backlog=backlog, can_wait=not live)
        return Run(override(settings, {"embedder": embedder}), scheduler, outlet, Namer(voices), live=live, bulk=bulk)

    def _list(self, run: Run, converter: Converter) -> Stream:
        name = run.outlet.name
        self._streams[name] = Stream(run, converter)
        run.on_finish = lambda: self._streams.pop(name)
        return self._streams[name]

    async def _end_all(self) -> None:
        for stream in self._streams.values():
            stream.end("stopped")
        for run in list(self._context.scheduler.runs):
            run.end("stopped")
            await run.finished.wait()

    def _abort_all(self, scheduling: asyncio.Task[None]) -> None:
        """A loop that shuts down cancels every task, the scheduler too. Nobody must be left waiting for it."""
        if scheduling.cancelled():
            self._closing = True
            for run in list(self._context.scheduler.runs):
                run.abort()

    def _load(self) -> tuple[Backend, KnownVoices, str]:
        embedder = choose_embedder(self.settings)
        self._backend = open_backend(override(self.settings, {"embedder": embedder}))
        return self._backend, open_voices(self.settings, embedder), embedder

    async def _unload(self, thread: ThreadPoolExecutor) -> None:
        def close() -> None:
            backend, self._backend = self._backend, None
            if backend:
                backend.close()

        closed = asyncio.get_running_loop().run_in_executor(thread, close)
        if self._backend:  # else a load was cancelled, and nobody should wait for it
            await closed

    def _report(self, cycle: Cycle) -> None:
        if self.on_cycle:
            try:
                self.on_cycle(cycle)
            except Exception:  # metrics must not fail the engine
                log.exception("on_cycle failed and is not called again.")
                self.on_cycle = None


def _as_source(source: str | os.PathLike[str] | Source) -> Source:
    if isinstance(source, Source):
        return source
    return Source(source if isinstance(source, str) else Path(source))
