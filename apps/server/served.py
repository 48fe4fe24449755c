"""A stream, with what only the server knows of it: its producer, and what lets a producer that drops resume it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from streamseg import AudioFormat, Event, Frames, MeetingRecorder, Stream, Subscription

from .captions import StreamCaptions
from .connection import Connection

KEPT_EVENTS = 2048
"""Sent events that are kept for a resume, because the last of them may have been lost with the connection."""


class ServedStream:
    """`events` are those that the producer has yet to be sent, if its protocol sends any."""

    def __init__(
        self,
        stream: Stream,
        format: AudioFormat,
        key: str | None,
        events: Subscription | None,
        recorder: MeetingRecorder,
    ) -> None:
        self.stream, self.format, self.key, self.events = stream, format, key, events
        self.is_container = format.encoding == "container"
        self.recorder = recorder
        self.captions = None if events is None else StreamCaptions(stream, recorder)
        self.on_event: Callable[[Event], None] | None = self.captions.see if self.captions else None
        self.finished = asyncio.Event()
        """Set at `stream_ended`."""
        self.producer: Connection | None = None
        self.heard_at = time.monotonic()
        self.last_sent = Event(stream=stream.name, run=stream.run)
        self.kept: deque[tuple[int, str]] = deque()
        self.forgotten_seq = -1
        self._turn = asyncio.Lock()
        self._taken_over = asyncio.Event()

    async def attach(self, producer: Connection) -> asyncio.Event:
        """Become the only producer. Returns an event that is set when another one wants the stream in turn.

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

    def keep(self, event: Event, text: str) -> None:
        """Note that `event` is being sent as `text`. Provisional frames are never sent again."""
        self.last_sent = event
        if type(event) is not Frames or event.final:
            self.kept.append((event.seq, text))
            if len(self.kept) > KEPT_EVENTS:
                self.forgotten_seq = self.kept.popleft()[0]
