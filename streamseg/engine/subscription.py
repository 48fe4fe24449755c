"""The reading end of a queue of events."""

import asyncio
import math
from typing import Self

from streamseg.engine.queue import EventQueue
from streamseg.meeting.events import Event


class Subscription:
    """A subscription holds one reader's events.

    Iterate it or call `batch`. `Engine.subscribe` makes one, and `with` closes it.

    When it is full, provisional frames are dropped first. Any other loss is told by a `warning` with the code
    `events_dropped`.
    """

    def __init__(self, queue: EventQueue) -> None:
        self._queue = queue
        self._ready = asyncio.Event()
        queue.on_ready = self._ready.set

    def __len__(self) -> int:
        return len(self._queue.events)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        queue = self._queue
        queue.reader = asyncio.current_task()
        if not queue.events and not await self._wait():
            raise StopAsyncIteration
        return queue.pop()

    async def batch(self, limit: float = math.inf) -> list[Event]:
        """Wait for events and return those that are queued, up to `limit`. Empty once it is closed and read."""
        self._queue.reader = asyncio.current_task()
        await self._wait()
        events: list[Event] = []
        while self._queue.events and len(events) < limit:
            events.append(self._queue.pop())
        return events

    def close(self) -> None:
        """Take no more events. Those already queued can still be read."""
        self._queue.close()

    async def _wait(self) -> bool:
        """Wait until there is an event to pop. Return False if there never will be one."""
        queue = self._queue
        while not queue.events and not queue.closed:
            self._ready.clear()
            await self._ready.wait()
        return bool(queue.events)
