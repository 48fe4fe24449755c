"""The engine: it loads the pipeline, starts streams and subscriptions, and ends them all."""

import asyncio
import logging
import os
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, Unpack

from msgspec.structs import replace

from streamseg.audio.pcm import AudioFormat
from streamseg.config import load_settings, override
from streamseg.diarization.gallery import Gallery
from streamseg.engine.recording import diarize_source, speaker_counts
from streamseg.engine.registry import QUEUE_EVENTS, Entry, Registry
from streamseg.engine.sample import Known, OnWarning, Samples
from streamseg.engine.scheduler import Cycle, Scheduler
from streamseg.engine.stream import Stream
from streamseg.engine.stream_options import Options, tuned
from streamseg.engine.subscription import Subscription
from streamseg.errors import SettingsError, StreamsegError, VoiceError
from streamseg.loading import open_pipeline
from streamseg.meeting.events import Event, StreamWarning
from streamseg.meeting.meeting import Meeting
from streamseg.settings import Settings, stream_options
from streamseg.sources.audio import Audio, as_source
from streamseg.sources.source import Source
from streamseg.text import check_speaker_name
from streamseg.timebase import Floats
from streamseg.voices import enrolment
from streamseg.voices.identity import Identity, identity_of
from streamseg.voices.naming import KnownVoices, open_voices
from streamseg.voices.people import People

if TYPE_CHECKING:
    from streamseg.diarization.pipeline import Pipeline

BACKLOG_EVENTS = 16_384

log = logging.getLogger(__name__)


def _log_warning(warning: StreamWarning) -> None:
    log.warning("%s", warning.message)


def _main_source(source: Audio, rate: int | None, known: Known | None) -> Source:
    """`rate` may be meant for the arrays in `known` alone."""
    return as_source(source, None if known and not hasattr(source, "__array__") else rate)


class _StreamContext:
    """This is the context manager of `play`. Entering calls `enter`, and leaving closes the stack that it filled.

    It is not made from a generator, because a loop that shuts down closes all of those, and would close it twice.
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
        """This is called on the loop after each batch, for metrics."""
        self._streams: dict[str, Stream] = {}
        self._registry: Registry | None = None
        self._open_pipeline = pipeline
        self._pipeline: Pipeline | None = None
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._registry and not self._registry.closing:
            raise StreamsegError("This engine is running already.", "Share it, or make another.")
        async with AsyncExitStack() as stack:
            thread = ThreadPoolExecutor(1, thread_name_prefix="streamseg-backend")
            stack.callback(thread.shutdown, wait=False)
            stack.push_async_callback(self._unload, thread)
            pipeline, voices = await asyncio.get_running_loop().run_in_executor(thread, self._load)
            hop_frames = stream_options(self.settings, pipeline.device, pipeline.geometry).hop_frames
            scheduler = Scheduler(pipeline, thread, hop_frames * pipeline.geometry.frame_s, self._report)
            registry = self._registry = Registry(scheduler, voices, self._streams)
            task = asyncio.create_task(scheduler.serve(), name="streamseg-scheduler")
            task.add_done_callback(self._abort_all)
            stack.callback(registry.readers.close)
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
            stack.push_async_callback(registry.end_all)
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._context.closing = True
        await self._exit.aclose()

    @property
    def device(self) -> str:
        """Return `cpu` or `cuda:N`."""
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
        """Return how many events slow readers have lost, provisional frames included."""
        return self._context.readers.dropped

    @property
    def failure(self) -> StreamsegError | None:
        """The error that has stopped the engine for good, or None."""
        return self._context.scheduler.failure

    def share_device(self, turn: Callable[[], AbstractAsyncContextManager[None]]) -> None:
        """Form and compute each batch inside `async with turn()`, so that several processes can take turns."""
        self._context.scheduler.turn = turn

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
        backlog: int = BACKLOG_EVENTS,
        **options: Unpack[Options],
    ) -> Stream:
        """Start a stream for audio that you write yourself, by default 16 kHz mono.

        A `live` stream skips ahead when the device is behind; any other makes its writer wait. `backlog` is how many
        of its events may be unread. The first `write` embeds the samples of `known`, and raises if one is not usable.
        """
        settings, format, known = tuned(self.settings, options), format or AudioFormat(), options.get("known")
        stream, feeder, lane = self._context.start(name, settings, format, live=live, backlog=backlog)
        lane.run.on_audio = options.get("on_audio")

        async def embed_known() -> None:
            lane.gallery, feeder.before_audio = await self._gallery(known, format.rate), None

        feeder.before_audio = embed_known if known else None
        return stream

    def play(
        self,
        source: Audio,
        *,
        rate: int | None = None,
        name: str | None = None,
        **options: Unpack[Options],
    ) -> AbstractAsyncContextManager[Stream]:
        """A stream that `source` feeds in the background and ends. Leaving the block ends it too.

        If the source or the device fails, the stream ends with the reason `error`, and leaving raises the failure.
        """
        return _StreamContext(self._player(source, rate, name, options))

    def listen(
        self, source: Audio, *, rate: int | None = None, name: str | None = None, **options: Unpack[Options]
    ) -> AsyncGenerator[Event]:
        """The events of `source`: `mic`, `mic:NAME`, a file, a URL, `-` for stdin, a `Source` or an array."""

        async def events() -> AsyncGenerator[Event]:
            # A `break` drops this generator at once, but the loop closes it later. It counts as ended meanwhile.
            async with _StreamContext(self._player(source, rate, name, options, lambda: reference() is None)) as stream:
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
        known: Known | None = None,
        people: People | None = None,
        on_audio: Callable[[float, Floats], None] | None = None,
        on_channels: Callable[[float, Floats], None] | None = None,
        on_warning: OnWarning = _log_warning,
    ) -> Meeting:
        """Find who spoke when in a whole recording. Running streams go first.

        `known` has a sample of one person for each name. For this call alone, they replace the stored voices.
        With the same `people` for several recordings, a person has one id in all of them.
        `on_audio(start, samples)` sees the audio as it is read, and may raise to stop the work. `on_channels` is
        the same, but is on the meeting's clock and has a column for each split channel.
        """
        if speakers is min_speakers is max_speakers is None:
            speakers = self.settings.speakers
        counts = speaker_counts(speakers, min_speakers, max_speakers, self.settings.max_speakers)
        if people:
            self._context.voices.require_embedder()
        source, gallery = _main_source(source, rate, known), await self._gallery(known, rate, on_warning)

        def tap(start_s: float, samples: Floats) -> None:
            if on_audio:
                on_audio(start_s, samples if samples.ndim == 1 else samples.mean(axis=1))
            if on_channels:
                on_channels(start_s + source.offset, samples)

        scheduler, on_chunk = self._context.scheduler, tap if on_audio or on_channels else None
        return await diarize_source(source, counts, gallery, scheduler, on_chunk, on_warning, people or People())

    async def identify(
        self,
        source: Audio,
        *,
        rate: int | None = None,
        known: Known | None = None,
        on_warning: OnWarning = _log_warning,
    ) -> Identity:
        """Find which known voice the nearest voice in a clip is, if any. `known` is as for `diarize`."""
        source, gallery = _main_source(source, rate, known), await self._gallery(known, rate, on_warning)
        if not known:
            self._context.voices.require_store()
        return identity_of(await self._samples(on_warning).of_nearest(source), gallery())

    async def embed(self, source: Audio, *, rate: int | None = None, on_warning: OnWarning = _log_warning) -> Floats:
        """The voiceprint of the nearest voice in a clip, as a unit vector. `known` takes it in place of a sample."""
        if voiceprint := await self._samples(on_warning).of_nearest(as_source(source, rate)):
            return voiceprint.vector
        raise VoiceError("The clip holds no speech.", "Give a second or more of someone talking.")

    async def enroll(
        self,
        name: str,
        source: Audio,
        *,
        rate: int | None = None,
        add: bool = False,
        replace: bool = False,
        meeting: Meeting | None = None,
        speaker: str | None = None,
        on_warning: OnWarning = _log_warning,
    ) -> float:
        """Store the voice in `source` under `name`. Returns the seconds of speech used.

        If that voice is stored under `name` already, this sample takes the place of the earlier ones or, with `add`,
        joins them. Five seconds of one person's speech are enough. `VoiceError` refuses less, a second person, a voice
        that has another name and, without `replace`, a name that another voice has.

        With a `meeting`, the source is its recording, and the voice is that of its `speaker`, an id or a name.
        """
        name, source, voices = check_speaker_name(name), as_source(source, rate), self._context.voices
        voices.require_store()
        if meeting is None and speaker is None:
            voiceprint, speech_s = await self._samples(on_warning).of_one_person(source)
        elif meeting is None or speaker is None or source.live:
            raise SettingsError(
                "A meeting's speaker needs the meeting, the speaker and the recording.", "Give all three."
            )
        else:
            voiceprint = await self._samples(on_warning).of_speaker(source, meeting, speaker)
            speech_s = round(voiceprint.seconds, 2)
        voiceprint = enrolment.check_enough(voiceprint, speech_s)
        await asyncio.to_thread(voices.save, name, voiceprint, add=add, replace=replace)
        return speech_s

    def _player(
        self,
        audio: Audio,
        rate: int | None,
        name: str | None,
        options: Options,
        is_abandoned: Callable[[], bool] = lambda: False,
    ) -> Callable[[AsyncExitStack], Awaitable[Stream]]:
        """Check the arguments of `play`, and return the function that starts its stream."""
        source, settings = _main_source(audio, rate, options.get("known")), tuned(self.settings, options)
        wanted = source.name if name is None else name

        async def enter(stack: AsyncExitStack) -> Stream:
            gallery = await self._gallery(options.get("known"), rate)
            await stack.enter_async_context(source)
            await self._context.wait_if_ending(wanted)
            stream, feeder, lane = self._context.start(
                wanted, settings, live=source.live, bulk=not source.paced, offset=source.offset
            )
            lane.run.on_audio, lane.gallery, feeder.is_abandoned = options.get("on_audio"), gallery, is_abandoned
            feeder.play(source, stack)
            return stream

        return enter

    async def _gallery(
        self, known: Known | None, rate: int | None, on_warning: OnWarning = _log_warning
    ) -> Callable[[], Gallery | None]:
        """The voices of one call: those that are `known`, or else the stored ones as they are at each moment."""
        if known:
            gallery = await self._samples(on_warning).of_known(known, rate)
            return lambda: gallery
        self._context.require_running()
        voices = self._context.voices
        voices.refresh()
        return voices.gallery

    def _samples(self, on_warning: OnWarning) -> Samples:
        def start() -> Entry:
            settings = override(replace(self.settings, speakers=None, revise=False), enrolment.SETTINGS)
            return self._context.start(None, settings)

        self._context.require_running()
        return Samples(self._context.scheduler, self._context.voices, start, self.diarize, on_warning)

    @property
    def _context(self) -> Registry:
        if self._registry is None:
            raise StreamsegError("The engine has not started.", "Use it in `async with streamseg.Engine() as engine:`.")
        return self._registry

    def _abort_all(self, scheduling: asyncio.Task[None]) -> None:
        """A loop that shuts down cancels every task, the scheduler too. Nobody must be left waiting for it."""
        if scheduling.cancelled():
            self._context.closing = True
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
        if self._pipeline:  # Otherwise a load was cancelled, and nobody should wait for it.
            await closed

    def _report(self, cycle: Cycle) -> None:
        if self.on_cycle:
            try:
                self.on_cycle(cycle)
            except Exception:  # Metrics must not fail the engine.
                log.exception("on_cycle failed and is not called again.")
                self.on_cycle = None
