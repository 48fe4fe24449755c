"""The handle on one run of one named stream: audio in, events out."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.audio.items import Loss, Notice
from streamseg.engine.feeder import Feeder
from streamseg.engine.run import Run
from streamseg.engine.scheduler import Scheduler
from streamseg.engine.subscription import Subscription
from streamseg.errors import SettingsError, SourceError, StreamsegError
from streamseg.meeting.events import Event, State
from streamseg.sources.source import Source
from streamseg.text import check_speaker_name
from streamseg.timebase import SAMPLE_RATE, Floats, seconds
from streamseg.voices.enrolment import check_enough
from streamseg.voices.naming import KnownVoices

MAX_GAP_S = 1e8
SLICE_SAMPLES = 1 << 18
"""A long write is converted in slices, so that it is never copied whole."""
SILENCE_DB = -120.0

log = logging.getLogger(__name__)


class Stream:
    """Write audio, read events. `Engine.open` and `Engine.play` make one; use it on the engine's loop.

    Its own `events` must be read or closed: while they are not, a stream that is not live is held back.
    """

    def __init__(self, run: Run, feeder: Feeder, scheduler: Scheduler, voices: KnownVoices) -> None:
        self.name, self.run, self.live = run.name, run.id, run.live
        self.events = Subscription(run.queue)
        self._run, self._feeder, self._scheduler, self._voices = run, feeder, scheduler, voices
        self._on_event: Callable[[Event], None] | None = None

    def __aiter__(self) -> AsyncIterator[Event]:
        return self.events

    @property
    def on_event(self) -> Callable[[Event], None] | None:
        """This is called after each event, but just before `stream_ended`, so that it can still `publish`."""
        return self._on_event

    @on_event.setter
    def on_event(self, callback: Callable[[Event], None] | None) -> None:
        self._on_event, self._run.on_event = callback, self._call_back if callback else None

    @property
    def state(self) -> State:
        """The stream as of its last event."""
        return self._run.snapshot()

    @property
    def ended(self) -> bool:
        """This is true once the stream takes no more audio. Its last events may still be to come."""
        return self._run.ended or self._feeder.is_abandoned()

    @property
    def received(self) -> float:
        """Return the seconds of audio and gaps so far."""
        self._feeder.accept_packets()
        return seconds(self._run.inbox.received)

    @property
    def lag(self) -> float:
        """Return the seconds of audio that wait for the device."""
        return self._run.lag_s

    @property
    def delay(self) -> float:
        """The seconds that the oldest waiting audio has waited, plus `hop_time`. It is 0 if no audio waits."""
        since = self._run.inbox.waiting_since
        return 0.0 if since is None else time.monotonic() - since + self._run.hop_time_s

    @property
    def hop(self) -> float:
        """Return the seconds of audio between two decisions."""
        return self._run.hop_s

    @property
    def hop_time(self) -> float:
        """Return the seconds that the batch with this stream's last hop took."""
        return self._run.hop_time_s

    @property
    def level(self) -> float:
        """The RMS level of the newest audio in dBFS, which is -120 for digital silence."""
        self._feeder.accept_packets()
        power = float(np.mean(np.square(self._run.newest_audio[-SAMPLE_RATE // 10 :])))
        return max(SILENCE_DB, 10 * math.log10(power)) if power else SILENCE_DB

    async def write(self, audio: bytes | bytearray | memoryview | NDArray[Any]) -> None:
        """Append audio: bytes in the stream's format, cut anywhere, or a float or int16 array at its rate.

        Waits while the device is behind, unless the stream is live: then it skips ahead with a `gap`.
        """
        if isinstance(audio, (bytearray, memoryview)):
            audio = bytes(audio)
        elif not isinstance(audio, (bytes, np.ndarray)):
            raise SourceError(f"The audio is a {type(audio).__name__}.", "Give bytes or a NumPy array.")
        if self._feeder.before_audio:
            await self._feeder.before_audio()
        if isinstance(audio, bytes) and self._feeder.try_write(audio):
            return
        if self._run.ended:
            raise self._scheduler.failure or StreamsegError(f"The stream {self.name} has ended.", "Open a new one.")
        self._feeder.accept_packets()
        format = self._feeder.converter.format
        size = SLICE_SAMPLES - SLICE_SAMPLES % format.channels  # An interleaved array is cut between samples.
        for start in range(0, len(audio), size):
            for item in self._feeder.converter.convert(audio[start : start + size]):
                await self._feeder.put(item, asyncio.current_task(), format.rate)
        if self._scheduler.failure:
            raise self._scheduler.failure

    def try_write(self, audio: bytes) -> bool:
        """Append a packet as `write` would, from a callback. If it returns False, nothing was taken: use `write`."""
        return self._feeder.try_write(audio)

    async def feed(self, source: Source) -> None:
        """Append all of `source`, or as much as comes before the stream is ended. The stream itself stays open."""
        if self._feeder.before_audio:
            await self._feeder.before_audio()
        async with source:
            if self._run.ended:
                return
            task = self._feeder.start(source, asyncio.current_task())
            try:
                await asyncio.wait([task])
            finally:
                if task.cancel():
                    await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    async def drain(self) -> None:
        """Wait until the audio that has been written has given all the events that it can without more."""
        while self._run.inbox and not self._run.finished:
            await self._feeder.next_progress()
        async with self._scheduler.between_batches():
            if self._scheduler.failure:
                raise self._scheduler.failure

    def gap(self, seconds: float, reason: str) -> None:
        """Say that audio is missing here. Speakers keep their ids and the clock runs on."""
        if not 0 <= seconds <= MAX_GAP_S:
            raise SettingsError(f"A gap of {seconds} s is not possible.", f"Give 0 to {MAX_GAP_S:g} seconds.")
        self._feeder.flush()
        self._feeder.accept(Loss(round(seconds * SAMPLE_RATE), reason))

    def warn(self, code: str, message: str, *, outage: bool = False) -> None:
        """Publish a `warning` in its place among the audio.

        `outage` says that audio has stopped for now: all so far is decided at once. Call `gap` when it returns.
        """
        if outage:
            self._feeder.flush()
        self._feeder.accept(Notice(code, message, outage))

    def end(self, reason: str = "end") -> None:
        """Take no more audio. What was written is still decided, and `stream_ended` follows."""
        self._feeder.end(reason)

    def tap_channels(self, callback: Callable[[float, Floats], None]) -> None:
        """From now on, call `callback` as `on_audio` is called, but with a column for each split channel."""
        self._run.on_channels = callback

    def publish(self, event: Event) -> None:
        """Send an event of your own, such as a `Caption`, to every reader as the next of this run."""
        self._run.publish(event)

    async def name_speaker(self, speaker: str, name: str) -> None:
        """Give a speaker a name for this run. Nothing is stored."""
        name = check_speaker_name(name)
        async with self._scheduler.between_batches():
            self._run.name_speaker(speaker, name)

    async def unname_speaker(self, speaker: str) -> None:
        """Take a speaker's name back. No known voice names them again in this run, and none is forgotten."""
        async with self._scheduler.between_batches():
            self._run.unname_speaker(speaker)

    async def merge_speakers(self, speaker: str, into: str) -> None:
        """Declare two ids one person. `speaker` is not used again."""
        async with self._scheduler.between_batches():
            self._run.merge_speakers(speaker, into)

    async def save_voice(self, speaker: str, name: str, *, replace: bool = False) -> None:
        """Store a speaker's voiceprint under `name`, as `Engine.enroll` would, and name the speaker."""
        name, run = check_speaker_name(name), self._run
        self._voices.require_store()
        async with self._scheduler.between_batches():
            voiceprint = check_enough(run.voiceprint(speaker), self.state.talk_time.get(speaker, 0.0))
        await asyncio.to_thread(self._voices.save, name, voiceprint, replace=replace)
        async with self._scheduler.between_batches():
            if speaker in run.speakers and not run.finished:
                run.name_speaker(speaker, name)

    def _call_back(self, event: Event) -> None:
        try:
            assert self._on_event
            self._on_event(event)
        except Exception:  # One stream's callback must not fail the engine.
            log.exception("on_event of the stream %s failed and is not called again.", self.name)
            self.on_event = None
