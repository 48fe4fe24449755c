"""Who reads the events of which streams."""

from collections.abc import Callable

from streamseg.engine.queue import EventQueue
from streamseg.meeting.events import Event, State


class Readers:
    """The subscribers' queues, by stream name. Those under None get every stream."""

    def __init__(self, on_room: Callable[[], None]) -> None:
        self.dropped = 0
        self._closed = False
        self._on_room = on_room
        self._queues: dict[str | None, tuple[EventQueue, ...]] = {}

    def queue(self, limit: int, *, wait: bool, states: bool = False) -> EventQueue:
        """A queue that is subscribed to nothing."""
        return EventQueue(limit, wait=wait, states=states, on_room=self._on_room, on_drop=self._count_drops)

    def subscribe(self, stream: str | None, limit: int, *, wait: bool, states: bool) -> EventQueue:
        queue = self.queue(limit, wait=wait, states=states)
        queue.on_close = lambda: self._unsubscribe(stream, queue)
        self._queues[stream] = (*self._queues.get(stream, ()), queue)
        if self._closed:
            queue.close()
        return queue

    def holds_back(self, stream: str) -> bool:
        return bool(self._queues) and any(queue.holds_back for queue in self._of(stream))

    def send(self, event: Event, new_state: Callable[[], State] | None, *, can_wait: bool) -> None:
        """Queue `event` for its subscribers, and then the new state, if there is one, for those who want states."""
        for queue in self._of(event.stream) if self._queues else ():
            queue.put(event, can_wait=can_wait)
            if queue.states and new_state:
                queue.put(new_state(), can_wait=can_wait)

    def close(self) -> None:
        self._closed = True
        for queues in list(self._queues.values()):
            for queue in queues:
                queue.close()

    def _of(self, stream: str) -> tuple[EventQueue, ...]:
        return self._queues.get(stream, ()) + self._queues.get(None, ())

    def _unsubscribe(self, stream: str | None, queue: EventQueue) -> None:
        queue.on_close = None
        self._queues[stream] = tuple(other for other in self._queues[stream] if other is not queue)
        if not self._queues[stream]:
            del self._queues[stream]

    def _count_drops(self, count: int) -> None:
        self.dropped += count
