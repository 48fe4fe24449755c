"""The library for programs without asyncio, and for notebooks, whose loop is running already."""

import asyncio
import itertools
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamseg.audio.pcm import AudioFormat
from streamseg.config import load_settings
from streamseg.engine.engine import Engine
from streamseg.engine.sample import Known
from streamseg.engine.stream import Stream
from streamseg.engine.stream_options import Tuning
from streamseg.meeting.events import Event
from streamseg.meeting.meeting import Meeting
from streamseg.settings import Settings
from streamseg.sources.audio import Audio
from streamseg.timebase import SAMPLE_RATE, Floats
from streamseg.transcript.transcriber import Transcriber
from streamseg.voices.identity import Identity
from streamseg.voices.people import People

_Result = TypeVar("_Result")


class _Background:
    """A loop on a thread of its own. It keeps the last engine, and with it the models, and any that is still in use."""

    def __init__(self) -> None:
        self._starting, self._loading = threading.Lock(), asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._engines: dict[Settings, tuple[Engine, AsyncExitStack]] = {}
        self._transcribers: dict[Settings, Transcriber] = {}
        self._calls = Counter[Settings]()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="streamseg-blocking", daemon=True).start()
        return self._loop

    def wait_for(self, work: Coroutine[None, None, _Result]) -> _Result:
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # This stops the work at Ctrl-C.

    async def with_engine(self, settings: Settings, work: Callable[[Engine], Awaitable[_Result]]) -> _Result:
        async with self._loading:
            if settings not in self._engines or self._engines[settings][0].failure:
                await self.close_idle()
                stack = AsyncExitStack()
                self._engines[settings] = await stack.enter_async_context(Engine(settings)), stack
        self._calls[settings] += 1
        try:
            return await work(self._engines[settings][0])
        finally:
            self._calls -= Counter([settings])

    async def transcriber(self, settings: Settings) -> Transcriber:
        """The one for an engine that is in use. It is kept for as long as that is."""
        async with self._loading:
            if settings not in self._transcribers:
                stack = self._engines[settings][1]
                self._transcribers[settings] = await stack.enter_async_context(Transcriber(settings))
                stack.callback(self._transcribers.pop, settings)
        return self._transcribers[settings]

    async def close_idle(self) -> None:
        for settings, (engine, stack) in list(self._engines.items()):
            if engine.failure or not (engine.streams or self._calls[settings]):
                del self._engines[settings]
                await stack.aclose()


# The last is this process's. A fork leaves the threads behind, so a child can neither use nor close its parent's.
# It keeps them all the same, or asyncio would log that their tasks were destroyed.
_backgrounds = [_Background()]
os.register_at_fork(after_in_child=lambda: _backgrounds.append(_Background()))


def _run(settings: dict[str, object], work: Callable[[Engine], Awaitable[_Result]]) -> _Result:
    background = _backgrounds[-1]
    return background.wait_for(background.with_engine(load_settings(**settings), work))


def diarize(
    source: Audio,
    *,
    rate: int | None = None,
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    known: Known | None = None,
    people: People | None = None,
    transcribe: bool = False,
    **settings: object,
) -> Meeting:
    """Find who spoke when in a whole recording: a file, a URL, a `Source`, or an array with its `rate`.

    With `transcribe`, the meeting has words too. `known` and `people` are as for `Engine.diarize`. Other keywords are
    settings, such as `device="cpu"` or `language="en"`. While they stay the same, the models are loaded once.
    """
    counts: dict[str, Any] = {"speakers": speakers, "min_speakers": min_speakers, "max_speakers": max_speakers}
    background, loaded = _backgrounds[-1], load_settings(**settings)

    async def work(engine: Engine) -> Meeting:
        run = partial((await background.transcriber(loaded)).diarize, engine) if transcribe else engine.diarize
        return await run(source, rate=rate, known=known, people=people, **counts)

    return background.wait_for(background.with_engine(loaded, work))


def identify(source: Audio, *, rate: int | None = None, known: Known | None = None, **settings: object) -> Identity:
    """Find which known voice the nearest voice in a clip is, if any. The arguments are as for `diarize`."""
    return _run(settings, lambda engine: engine.identify(source, rate=rate, known=known))


def embed(source: Audio, *, rate: int | None = None, **settings: object) -> Floats:
    """The voiceprint of the nearest voice in a clip, as a unit vector. The arguments are as for `diarize`."""
    return _run(settings, lambda engine: engine.embed(source, rate=rate))


class Diarizer:
    """A live stream without asyncio: `feed` it chunks of audio, and get the events that each one decides.

    The audio is mono at `rate`, unless a `format` says more. `known` is as for `Engine.open`, `name` is the stream's,
    and other keywords are settings. Diarizers with the same settings share their models.
    """

    def __init__(
        self,
        rate: int = SAMPLE_RATE,
        *,
        format: AudioFormat | None = None,
        name: str | None = None,
        known: Known | None = None,
        **settings: object,
    ) -> None:
        tuning: dict[str, Any] = {key: settings.pop(key, None) for key in Tuning.__optional_keys__}

        async def start(engine: Engine) -> Stream:
            free = next(each for number in itertools.count(1) if (each := f"stream-{number}") not in engine.streams)
            # One chunk may hold hours, and its events are all returned together.
            audio = format or AudioFormat(rate=rate)
            stream = engine.open(name or free, format=audio, backlog=sys.maxsize, known=known, **tuning)
            try:
                await stream.write(b"")  # This makes the voiceprints of the known voices.
            except BaseException:
                await _last_events(stream, "error")
                raise
            return stream

        self._background, self._stream = _backgrounds[-1], _run(settings, start)
        weakref.finalize(self, self._background.loop.call_soon_threadsafe, self._stream.end, "stopped").atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._background.wait_for(_last_events(self._stream, "stopped"))

    def feed(self, chunk: bytes | bytearray | memoryview | NDArray[Any]) -> list[Event]:
        """Append audio of any length: bytes of 16-bit samples, or an array or tensor of floats or int16."""
        return self._background.wait_for(self._feed(np.asarray(chunk) if hasattr(chunk, "__array__") else chunk))

    def finish(self) -> list[Event]:
        """End the stream, and return the events that are left. The last is `stream_ended`."""
        return self._background.wait_for(_last_events(self._stream, "end"))

    async def _feed(self, chunk: bytes | bytearray | memoryview | NDArray[Any]) -> list[Event]:
        await self._stream.write(chunk)
        await self._stream.drain()
        return await self._stream.events.batch() if len(self._stream.events) else []


async def _last_events(stream: Stream, reason: str) -> list[Event]:
    stream.end(reason)
    return [event async for event in stream]
