"""The engine: it loads the pipeline, starts streams and subscriptions, and ends them all."""

import asyncio
import logging
import os
import secrets
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from datetime import UTC, datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from msgspec.structs import replace

from streamseg.audio.pcm import AudioFormat, Converter
from streamseg.config import load_settings, override
from streamseg.diarization.base import SpeakerCounts, Voiceprint
from streamseg.engine.lane import Lane
from streamseg.engine.readers import Readers
from streamseg.engine.recording import diarize_source, speaker_counts
from streamseg.engine.reviser import Reviser
from streamseg.engine.run import Run, Setup
from streamseg.engine.sample import hear_sample
from streamseg.engine.scheduler import Cycle, Scheduler
from streamseg.engine.stream import Stream
from streamseg.engine.subscription import Subscription
from streamseg.errors import SettingsError, SourceError, StreamsegError, VoiceError
from streamseg.loading import open_pipeline
from streamseg.meeting.events import Event, StreamWarning
from streamseg.meeting.meeting import Meeting
from streamseg.settings import Settings, stream_options
from streamseg.sources.audio import Audio, as_source
from streamseg.sources.source import Source
from streamseg.text import check_speaker_name, check_stream_name
from streamseg.timebase import Floats
from streamseg.voices import enrolment
from streamseg.voices.naming import KnownVoices, open_voices

if TYPE_CHECKING:
    from streamseg.diarization.pipeline import Pipeline

BACKLOG_EVENTS = 16_384
QUEUE_EVENTS = 4096

log = logging.getLogger(__name__)


def _log_warning(warning: StreamWarning) -> None:
    log.warning("%s", warning.message)


class _Started(NamedTuple):
    scheduler: Scheduler
    readers: Readers
    voices: KnownVoices


class _StreamContext:
    """The context manager of `play`: entering calls `enter`, and leaving closes the stack that it filled.

    Not made from a generator: a loop that shuts down closes all of those at once, so this would be closed twice.
    """

    def __init__(self, enter: Callable[[AsyncExitStack], Awaitable[Stream]]) -> None:
        self._enter = enter

    async def __aenter__(self) -> Stream:
        async with AsyncExitStack() as stack:
            stream = await self._enter(stack)
            self._stack = stack.pop_all()
        return stream

    async def __aexit__(self, *exception: Any) -> None:
        await self._stack.__aexit__(*exception)


class Engine:
    """Loads the models once and serves any number of streams, for as long as its `async with` lasts.

    Without `settings` they come from `load_settings`. Keyword arguments replace single ones: `Engine(device="cpu")`.
    `pipeline` is called with the settings, on the engine's thread, to make what decides who speaks.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        /,
        *,
        pipeline: Callable[[Settings], "Pipeline"] = open_pipeline,
        **overrides: object,
    ) -> None:
        settings = load_settings(**overrides) if settings is None else override(settings, overrides)
        self.settings = settings.with_node(os.getpid())
        self.on_cycle: Callable[[Cycle], None] | None = None
        """Called on the loop after each batch, for metrics."""
        self._streams: dict[str, Stream] = {}
        self._enrolments: set[Stream] = set()
        self._started: _Started | None = None
        self._closing = False
        self._open_pipeline = pipeline
        self._pipeline: Pipeline | None = None
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._started and not self._closing:
            raise StreamsegError("This engine is running already. Share it, or make another.")
        async with AsyncExitStack() as stack:
            thread = ThreadPoolExecutor(1, thread_name_prefix="streamseg-backend")
            stack.callback(thread.shutdown, wait=False)
            stack.push_async_callback(self._unload, thread)
            pipeline, voices = await asyncio.get_running_loop().run_in_executor(thread, self._load)
            hop_frames = stream_options(self.settings, pipeline.device, pipeline.geometry).hop_frames
            scheduler = Scheduler(pipeline, thread, hop_frames * pipeline.geometry.frame_s, self._report)
            readers = Readers(scheduler.wake)
            self._started = _Started(scheduler, readers, voices)
            self._closing = False
            task = asyncio.create_task(scheduler.serve(), name="streamseg-scheduler")
            task.add_done_callback(self._abort_all)
            stack.callback(readers.close)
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
        return self._context.scheduler.pipeline.device

    @property
    def embedder(self) -> str:
        """The embedder in use: `campplus`, `builtin`, `resnet34` or `none`."""
        return self._context.scheduler.pipeline.embedder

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
        return self._context.readers.dropped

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
        speakers: int | None = None,
        revise: bool | None = None,
        backlog: int = BACKLOG_EVENTS,
        on_audio: Callable[[float, Floats], None] | None = None,
    ) -> Stream:
        """Start a stream for audio that you write yourself, by default 16 kHz mono.

        A `live` stream skips ahead when the device is behind; any other makes its writer wait. `backlog` is how many
        of its events may be unread. `on_audio` is as for `play`.
        """
        settings = self._tuned(hop=hop, latency=latency, max_speakers=max_speakers, speakers=speakers, revise=revise)
        converter = Converter(format or AudioFormat())
        stream = self._start(name, settings, converter, live=live, backlog=backlog)
        stream._run.on_audio = on_audio
        return stream

    def play(
        self,
        source: Audio,
        *,
        rate: int | None = None,
        name: str | None = None,
        hop: float | None = None,
        latency: float | None = None,
        max_speakers: int | None = None,
        speakers: int | None = None,
        revise: bool | None = None,
        on_audio: Callable[[float, Floats], None] | None = None,
    ) -> AbstractAsyncContextManager[Stream]:
        """A stream that `source` feeds in the background and ends. Leaving the block ends it too.

        If the source or the device fails, the stream ends with the reason `error`, and leaving raises the failure.
        `on_audio(start, samples)` sees the audio, as 16 kHz mono that it must not change.
        """
        source = as_source(source, rate)
        settings = self._tuned(hop=hop, latency=latency, max_speakers=max_speakers, speakers=speakers, revise=revise)
        wanted = source.name if name is None else name

        async def enter(stack: AsyncExitStack) -> Stream:
            await stack.enter_async_context(source)
            if (last := self._streams.get(wanted)) and last.ended:
                await last._finished()
            converter, bulk = Converter(AudioFormat()), not source.paced
            stream = self._start(wanted, settings, converter, live=source.live, bulk=bulk, offset=source.offset)
            stream._run.on_audio = on_audio
            stream._feed_in_background(source, stack)
            return stream

        return _StreamContext(enter)

    def listen(
        self,
        source: Audio,
        *,
        rate: int | None = None,
        name: str | None = None,
        hop: float | None = None,
        latency: float | None = None,
        max_speakers: int | None = None,
        speakers: int | None = None,
        revise: bool | None = None,
    ) -> AsyncGenerator[Event]:
        """The events of `source`: `mic`, `mic:NAME`, a file, a URL, `-` for stdin, a `Source` or an array."""

        async def events() -> AsyncGenerator[Event]:
            playing = self.play(
                source,
                rate=rate,
                name=name,
                hop=hop,
                latency=latency,
                max_speakers=max_speakers,
                speakers=speakers,
                revise=revise,
            )
            async with playing as stream:
                # A `break` drops this generator at once, but the loop closes it later. It counts as ended meanwhile.
                stream._abandoned = lambda: reference() is None
                async for event in stream:
                    yield event

        generator = events()
        reference = weakref.ref(generator)
        return generator

    def subscribe(
        self, stream: str | None = None, *, limit: int = QUEUE_EVENTS, wait: bool = False, states: bool = False
    ) -> Subscription:
        """Follow the stream of this name, through all its runs, or every stream: each one's `state`, then live.

        `limit` events may be unread. Beyond that some are dropped, unless `wait` is set and the stream is not live:
        then the stream is held back. `states` adds a `state` after each change and every five seconds of audio.
        """
        queue = self._context.readers.subscribe(stream, limit, wait=wait, states=states)
        queue.events.extend(each.state for each in self._streams.values() if stream in (None, each.name))
        return Subscription(queue)

    async def diarize(
        self,
        source: Audio,
        *,
        rate: int | None = None,
        speakers: int | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        known: Mapping[str, Audio] | None = None,
        on_audio: Callable[[float, Floats], None] | None = None,
        on_warning: Callable[[StreamWarning], None] = _log_warning,
    ) -> Meeting:
        """Who spoke when in a whole recording. Running streams go first.

        `known` has a sample of one person for each name. For this call alone, they replace the stored voices.
        `on_audio(start, samples)` sees the audio as it is read, and may raise to stop the work.
        """
        if speakers is min_speakers is max_speakers is None:
            speakers = self.settings.speakers
        counts = speaker_counts(speakers, min_speakers, max_speakers, self.settings.max_speakers)
        scheduler, _, voices = self._context
        if self._closing:
            raise StreamsegError("The engine has stopped. Use it inside its `async with`.")
        voices.refresh()
        gallery = voices.gallery
        if known:
            samples = {
                check_speaker_name(name): await self._known(name, known[name], rate, on_warning) for name in known
            }
            gallery = voices.only(samples).gallery
        return await diarize_source(as_source(source, rate), counts, gallery, scheduler, on_audio, on_warning)

    async def enroll(
        self,
        name: str,
        source: Audio,
        *,
        rate: int | None = None,
        add: bool = False,
        replace: bool = False,
        on_warning: Callable[[StreamWarning], None] = _log_warning,
    ) -> float:
        """Store the voice in `source` under `name`. Returns the seconds of speech used.

        If that voice is stored under `name` already, this sample takes the place of the earlier ones or, with `add`,
        joins them. Five seconds of one person's speech are enough. `VoiceError` refuses less, a second person, a voice
        that has another name and, without `replace`, a name that another voice has.
        """
        name, source, voices = check_speaker_name(name), as_source(source, rate), self._context.voices
        voices.require_embedder()
        heard, speech_s = await self._hear_sample(source, on_warning)
        await asyncio.to_thread(voices.save, name, enrolment.check_enough(heard, speech_s), add=add, replace=replace)
        return speech_s

    async def _known(
        self, name: str, sample: Audio, rate: int | None, on_warning: Callable[[StreamWarning], None]
    ) -> Voiceprint | None:
        try:
            source = as_source(sample, rate if hasattr(sample, "__array__") else None)
            return (await self._hear_sample(source, on_warning))[0]
        except (SourceError, VoiceError) as error:
            raise VoiceError(f"The sample of {name!r} is not usable. {error}") from None

    async def _hear_sample(
        self, source: Source, on_warning: Callable[[StreamWarning], None]
    ) -> tuple[Voiceprint | None, float]:
        settings = override(replace(self.settings, speakers=None, revise=False), enrolment.SETTINGS)
        converter = Converter(AudioFormat())
        return await hear_sample(
            source, lambda: self._start(None, settings, converter, live=False), self.diarize, on_warning
        )

    @property
    def _context(self) -> _Started:
        if self._started is None:
            raise StreamsegError("The engine has not started. Use it in `async with streamseg.Engine() as engine:`.")
        return self._started

    def _tuned(self, **tuning: object) -> Settings:
        """The settings of one stream. Its own `max_speakers` replaces the engine's `speakers`."""
        speakers = None if tuning["max_speakers"] else self.settings.speakers
        return override(replace(self.settings, speakers=speakers), tuning)

    def _start(
        self,
        name: str | None,
        settings: Settings,
        converter: Converter,
        *,
        live: bool,
        bulk: bool = False,
        backlog: int = QUEUE_EVENTS,
        offset: float = 0.0,
    ) -> Stream:
        """Start a stream. One without a name is an enrolment, which subscribers and `streams` do not show."""
        if name is not None and (other := self._streams.get(check_stream_name(name))):
            raise SettingsError(
                f"A stream named {name} is still ending. Wait for its stream_ended, or rename this one."
                if other.ended
                else f"A stream named {name} is running. End it, or choose another name."
            )
        scheduler, readers, voices = self._context
        if scheduler.failure or self._closing:
            raise scheduler.failure or StreamsegError("The engine has stopped. Use it inside its `async with`.")
        voices.refresh()  # a file can be over before the next regular look, and must not get a forgotten name
        readers = readers if name else Readers(scheduler.wake)
        pipeline = scheduler.pipeline
        options = stream_options(settings, pipeline.device, pipeline.geometry)
        setup = Setup(
            node=self.node,
            device=pipeline.device,
            embedder=pipeline.embedder,
            geometry=pipeline.geometry,
            options=options,
            latency_s=settings.latency,
            max_lag_s=settings.max_lag,
            batch_hops=pipeline.most_hops(options.hop_frames, bulk=bulk),
        )
        run = Run(name or "enroll", secrets.token_hex(4), setup, readers, live=live, backlog=backlog)
        counts = SpeakerCounts(settings.speakers or 1, settings.speakers or settings.max_speakers)
        reviser = Reviser(run, pipeline, counts, bulk=bulk) if settings.revise else None
        stream = Stream(run, scheduler, voices, converter, self._forget)
        if name:
            self._streams[name] = stream
        else:
            self._enrolments.add(stream)
        scheduler.runs[run] = Lane(run, bulk, voices.gallery if name else lambda: None, reviser)
        run.start(datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"), offset)
        return stream

    def _forget(self, stream: Stream) -> None:
        if stream in self._enrolments:
            self._enrolments.remove(stream)
        else:
            del self._streams[stream.name]

    async def _end_all(self) -> None:
        streams = [*self._streams.values(), *self._enrolments]
        for stream in streams:
            stream.end("stopped")
        for stream in streams:
            await stream._finished()

    def _abort_all(self, scheduling: asyncio.Task[None]) -> None:
        """A loop that shuts down cancels every task, the scheduler too. Nobody must be left waiting for it."""
        if scheduling.cancelled():
            self._closing = True
            self._context.scheduler.abort()

    def _load(self) -> tuple["Pipeline", KnownVoices]:
        self._pipeline = self._open_pipeline(self.settings)
        return self._pipeline, open_voices(self.settings, self._pipeline.embedder, self._pipeline.weights)

    async def _unload(self, thread: ThreadPoolExecutor) -> None:
        def close() -> None:
            pipeline, self._pipeline = self._pipeline, None
            if pipeline:
                pipeline.close()

        closed = asyncio.get_running_loop().run_in_executor(thread, close)
        if self._pipeline:  # else a load was cancelled, and nobody should wait for it
            await closed

    def _report(self, cycle: Cycle) -> None:
        if self.on_cycle:
            try:
                self.on_cycle(cycle)
            except Exception:  # metrics must not fail the engine
                log.exception("on_cycle failed and is not called again.")
                self.on_cycle = None
