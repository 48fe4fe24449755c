"""A source that the monitor listens to itself."""

import contextlib
from collections.abc import AsyncIterator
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


class LocalFeed(Feed):
    saves_voices = True

    def __init__(
        self,
        engine: streamseg.Engine,
        stream: streamseg.Stream,
        meter: LoudnessMeter,
        origin: str,
        saver: Saver | None = None,
    ) -> None:
        self.origin, self._saver, self._corrections = origin, saver, 0
        self._engine, self._stream, self._meter = engine, stream, meter

    def events(self) -> AsyncIterator[streamseg.Event]:
        return self._stream.events

    def meters(self) -> Meters:
        stream, meter = self._stream, self._meter
        return Meters(self._engine.device, stream.level, meter.silent_s, stream.hop_time, stream.lag, meter.loudness)

    def end(self) -> bool:
        self._stream.end("stopped")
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
        """A stream that is over takes no corrections, but its saved meeting does. False if there is no such meeting."""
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
async def listen(
    settings: streamseg.Settings, source: streamseg.Source, origin: str, saver: Saver | None = None
) -> AsyncIterator[LocalFeed]:
    """Load the models and play `source`. Its failure is raised on leaving."""
    meter = LoudnessMeter()
    async with streamseg.Engine(settings) as engine, engine.play(source, on_audio=meter.add) as stream:
        if saver:
            saver.follow(stream, source)
        yield LocalFeed(engine, stream, meter, origin, saver)
