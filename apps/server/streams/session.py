"""A stream, with what only the server knows of it: its producer, and what lets a producer that drops resume it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from streamseg import AudioFormat, CaptionDraft, Event, Frames, SenderClock, Stream, Subscription, Transcription

from ..admission.demand import Demand
from ..archive.record import Record
from .captions import StreamCaptions
from .connection import Connection

KEPT_EVENTS = 2048
"""This many sent events are kept for a resume, because the last may have been lost with the connection."""
_LEAST_GAP_S = 0.001
RATE = 16_000
"""The library gives all audio at this rate."""


class Session:
    """`events` are those that the producer has yet to be sent, if its protocol sends any."""

    def __init__(
        self,
        stream: Stream,
        format: AudioFormat,
        demand: Demand,
        key: str | None,
        events: Subscription | None,
        record: Record,
        transcription: Transcription | None,
    ) -> None:
        self.stream, self.format, self.key, self.events = stream, format, key, events
        self.is_container = format.encoding == "container"
        self.demand, self.record = demand, record
        self.captions = None if events is None or transcription else StreamCaptions(stream, record)
        self.transcription = transcription
        self.on_event: Callable[[Event], None] | None = self.captions.see if self.captions else None
        self.finished = asyncio.Event()
        """This is set at `stream_ended`."""
        self.producer: Connection | None = None
        self.received_s = 0.0
        """The audio has come this far, to within a hop. Asking the stream would make it convert its waiting packets."""
        self.clock = SenderClock(time.monotonic())
        self.last_sent = Event(stream=stream.name, run=stream.run)
        self.kept: deque[tuple[int, bytes]] = deque()
        self.forgotten_seq = -1
        self._turn = asyncio.Lock()
        self._taken_over = asyncio.Event()
        self._ending = False

    @property
    def ended(self) -> bool:
        """This is true once the stream takes no more audio."""
        return self._ending or self.stream.ended

    def try_write(self, audio: bytes) -> bool:
        """Write audio in the stream's own format, if that takes no waiting."""
        if self.transcription and (self._ending or not self.transcription.has_room):
            return False
        return not (self.is_container or self.record.sound) and self.stream.try_write(audio)

    async def room(self) -> None:
        """Wait until the recogniser, and the recording of a stream that is not live, can take more audio."""
        if self.transcription:
            await self.transcription.room()
        if self.record.sound and not self.stream.live:
            await self.record.sound.room()

    def add_audio(self, start_s: float, samples: np.ndarray) -> None:
        """It must be shown all of the stream's audio."""
        self.received_s = start_s + len(samples) / RATE
        self.clock.add_audio(self.received_s, time.monotonic())
        if self.record.sound:
            self.record.sound.add(start_s, samples)

    def mark_return(self, reason: str) -> None:
        """The sender is back, and goes on from the present. A gap covers what it has captured and not delivered."""
        self.stream.gap(max(self.clock.position_s(time.monotonic()) - self.stream.received, _LEAST_GAP_S), reason)

    def mark_return_at(self, start_s: float, reason: str) -> int:
        """The sender is back, and goes on from `start_s`. Returns how many of its bytes the stream has had already."""
        missing_s = start_s - self.stream.received
        self.stream.gap(max(missing_s, _LEAST_GAP_S), reason)
        return round(max(_LEAST_GAP_S - missing_s, 0.0) * self.format.rate) * self.format.frame_bytes

    def end(self, reason: str, *, within_s: float | None = None) -> None:
        """Captions must come before `stream_ended`, so a stream that is transcribed ends after its last words."""
        if not self.transcription:
            self.stream.end(reason)
            return
        if not self.ended:
            self._ending = True
            self.transcription.finish(self.stream.received, lambda: self.stream.end(reason))
        if within_s is not None:
            asyncio.get_running_loop().call_later(within_s, self.stream.end, reason)

    async def attach(self, producer: Connection) -> asyncio.Event:
        """Become the only producer, and return an event that is set when another one wants the stream in turn.

        The connection before may still seem alive, as after a change of network.
        """
        self._taken_over.set()
        self._taken_over = taken_over = asyncio.Event()
        await self._turn.acquire()
        self.producer = producer
        return taken_over

    def detach(self) -> None:
        self.producer = None
        self._turn.release()

    def keep(self, event: Event, text: bytes) -> None:
        """Note that `event` is being sent as `text`. Provisional frames and drafts are never sent again."""
        self.last_sent = event
        if event.final if type(event) is Frames else type(event) is not CaptionDraft:
            self.kept.append((event.seq, text))
            if len(self.kept) > KEPT_EVENTS:
                self.forgotten_seq = self.kept.popleft()[0]
