"""Messages that the broker has not taken yet. It does no I/O."""

import itertools
from collections import deque
from typing import NamedTuple

from streamseg.meeting.events import Event, StreamWarning

MAX_EVENTS = 100_000
MAX_FRAMES = 20_000
ROUND_MESSAGES = 1024
"""A busy loop gets through only about 25 rounds a second, and 1,000 streams publish 9,000 messages a second."""
_MAX_STREAMS_WARNED = 10_000


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False


class _Entry(NamedTuple):
    number: int
    message: Message
    origin: tuple[str, str, int] | None
    """The stream, run and seq of the event in it."""


class Outbox:
    """It is one queue in effect, but frames (QoS 0) have their own limit, so that they never push a turn out.

    Beyond a limit the oldest go, and are counted.
    """

    def __init__(self) -> None:
        self._frames: deque[_Entry] = deque()
        self._events: deque[_Entry] = deque()
        self._numbers = itertools.count()
        self._round: list[Message] = []
        self._losses: dict[str, tuple[int, str, int]] = {}

    def __len__(self) -> int:
        return len(self._round) + len(self._frames) + len(self._events)

    def put(self, message: Message, event: Event | None = None) -> None:
        """Queue a message. `event` is what would be lost with it, and a message that is sent again anyway has none."""
        queue, limit = (self._events, MAX_EVENTS) if message.qos else (self._frames, MAX_FRAMES)
        origin = None if event is None else (event.stream, event.run, event.seq)
        queue.append(_Entry(next(self._numbers), message, origin))
        if len(queue) > limit and (dropped := queue.popleft().origin):
            stream, run, seq = dropped
            if stream in self._losses or len(self._losses) < _MAX_STREAMS_WARNED:
                self._losses[stream] = (self._losses.get(stream, (0,))[0] + 1, run, seq)

    def round(self) -> list[Message]:
        """The oldest messages, the same until `sent`. If any has QoS 1, the last has, and so confirms them all."""
        if not self._round:
            taken: list[_Entry] = []
            while len(taken) < ROUND_MESSAGES and (queues := [q for q in (self._frames, self._events) if q]):
                taken.append(min(queues, key=lambda queue: queue[0].number).popleft())
            if any(entry.message.qos for entry in taken):
                while not taken[-1].message.qos:
                    self._frames.appendleft(taken.pop())
            self._round = [entry.message for entry in taken]
        return self._round

    def sent(self) -> None:
        self._round = []

    def take_losses(self) -> list[StreamWarning]:
        """A warning for each stream that has lost events since the last call, under the seq of one of them."""
        losses, self._losses = self._losses, {}
        return [
            StreamWarning(
                stream=stream,
                run=run,
                seq=seq,
                code="events_dropped",
                message=f"{count} events were dropped while the broker was away or too slow. Frames go first.",
            )
            for stream, (count, run, seq) in losses.items()
        ]
