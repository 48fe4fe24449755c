"""A source that the monitor plays itself."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Protocol

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

import streamseg

from .feed import Feed, Meters
from .view import FRAME_S, History, frame_at

SILENT_DB = -70.0
_RATE = 16_000
_FRAME_SAMPLES = round(FRAME_S * _RATE)
_QUIETEST_DB, _LOUDEST_DB = -50.0, -15.0  # These are the foot and the top of the input's chart.


class LoudnessMeter:
    """Follows the audio's loudness, frame by frame, and how long it has been silent."""

    def __init__(self) -> None:
        self.loudness = History()
        self.silent_s = 0.0
        self._rest: NDArray[np.float32] = np.zeros(0, np.float32)

    def add(self, start_s: float, samples: NDArray[np.float32]) -> None:
        first = frame_at(start_s - len(self._rest) / _RATE)
        samples = np.concatenate([self._rest, samples])
        whole = len(samples) - len(samples) % _FRAME_SAMPLES
        self._rest = samples[whole:]
        if whole:
            levels_db = 10 * np.log10(np.square(samples[:whole]).reshape(-1, _FRAME_SAMPLES).mean(axis=1) + 1e-12)
            self.loudness.write(first, (levels_db - _QUIETEST_DB) / (_LOUDEST_DB - _QUIETEST_DB))
            self.silent_s = self.silent_s + whole / _RATE if levels_db.max() < SILENT_DB else 0.0


class Saver(Protocol):
    """Saves the meeting."""

    recorder: streamseg.MeetingRecorder

    def follow(self, stream: streamseg.Stream, source: streamseg.Source) -> None: ...

    def add_words(self, words: Iterable[streamseg.Word]) -> None: ...


class CaptionedEvents:
    """A stream's events with its captions. They outlast the screen, so that the last words can still be saved."""

    def __init__(self, captions: streamseg.Captions) -> None:
        self.stop = captions.stop
        self._batches = captions.batches()
        self._next = self._read_batch()

    async def events(self) -> AsyncIterator[streamseg.Event]:
        while batch := await asyncio.shield(self._next):
            self._next = self._read_batch()
            for event in batch:
                yield event

    async def finish(self) -> None:
        """End the stream, and wait for the words that are still to be transcribed."""
        self.stop()
        async for _ in self.events():
            pass

    async def close(self) -> None:
        self._next.cancel()
        await asyncio.gather(self._next, return_exceptions=True)
        await self._batches.aclose()

    def _read_batch(self) -> asyncio.Future[list[streamseg.Event] | None]:
        return asyncio.ensure_future(anext(self._batches, None))


class LocalFeed(Feed):
    saves_voices = True

    def __init__(
        self,
        engine: streamseg.Engine,
        stream: streamseg.Stream,
        meter: LoudnessMeter,
        origin: str,
        saver: Saver | None,
        captioned: CaptionedEvents | None,
    ) -> None:
        self._captioned, self.transcribes = captioned, captioned is not None
        self.origin, self._saver, self._corrections = origin, saver, 0
        self._engine, self._stream, self._meter = engine, stream, meter

    def events(self) -> AsyncIterator[streamseg.Event]:
        return self._captioned.events() if self._captioned else self._stream.events

    def meters(self) -> Meters:
        stream, meter = self._stream, self._meter
        return Meters(self._engine.device, stream.level, meter.silent_s, stream.hop_time, stream.lag, meter.loudness)

    def end(self) -> bool:
        self._stream.end("stopped")
        if self._captioned:
            self._captioned.stop()
        return True

    async def rename(self, stream: str, speaker: str, name: str) -> bool:
        if self._stream.ended:
            return self._correct(streamseg.SpeakerNamed(speaker=speaker, name=name, score=1.0))
        await self._stream.name_speaker(speaker, name)
        return True

    async def merge(self, stream: str, speaker: str, into: str) -> None:
        if not self._correct(streamseg.SpeakerMerged(speaker=speaker, into=into)):
            await self._stream.merge_speakers(speaker, into)

    def check_saving(self) -> None:
        if self._engine.embedder == "none":
            raise streamseg.VoiceError("With --embedder none there is no voiceprint to save.")

    async def save_voice(self, stream: str, speaker: str, name: str) -> None:
        await self._stream.save_voice(speaker, name)
        self._correct(streamseg.SpeakerNamed(speaker=speaker, name=name, score=1.0))

    def _correct(self, event: streamseg.Event) -> bool:
        """Correct the saved meeting of a stream that is over. Return False if there is no such meeting."""
        last = self._stream.state
        if not (self._saver and last.ended):
            return False
        self._corrections += 1
        event = replace(event, stream=last.stream, run=last.run, seq=last.seq + self._corrections)
        self._saver.recorder.add(event)
        if self.on_correction:
            self.on_correction(event)
        return True


@contextlib.asynccontextmanager
async def play_source(
    settings: streamseg.Settings,
    source: streamseg.Source,
    origin: str,
    saver: Saver | None = None,
    *,
    transcribe: bool = False,
) -> AsyncIterator[LocalFeed]:
    """Load the models and play `source`. Its failure is raised on leaving."""
    meter = LoudnessMeter()
    async with contextlib.AsyncExitStack() as stack:
        transcriber = await stack.enter_async_context(streamseg.Transcriber(settings)) if transcribe else None
        engine = await stack.enter_async_context(streamseg.Engine(settings))
        stream = await stack.enter_async_context(engine.play(source, on_audio=meter.add))
        if saver:
            saver.follow(stream, source)
        captioned = None
        if transcriber:
            live, on_words = source.paced or source.duration is None, saver.add_words if saver else None
            captioned = CaptionedEvents(transcriber.captions(stream, drafts=live, live=live, on_words=on_words))
            stack.push_async_callback(captioned.close)
        yield LocalFeed(engine, stream, meter, origin, saver, captioned)
        if captioned and saver:
            await captioned.finish()
