"""Blocking reads and decoding on a thread of their own, handed to the event loop through a bounded queue."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable

import numpy as np

from streamseg.audio.items import Item
from streamseg.timebase import SAMPLE_RATE

QUEUE_SAMPLES = 30 * SAMPLE_RATE
QUEUE_ITEMS = 4096
POLL_S = 0.05
"""This is the longest that a thread waits before it looks whether it should stop."""
THREAD_NAME = "streamseg-source"
_JOIN_S = 0.5
_CHUNK_WAIT_S = 0.003


class Stopped(Exception):
    """Unwinds the thread when nobody wants its audio any more."""


class Worker:
    """Runs `work(worker)` ahead of its consumer.

    The thread is a daemon, outside any executor: FFmpeg's own network reads end only by their timeout, and neither
    leaving a source nor the process should wait for that.
    """

    def __init__(self, work: Callable[["Worker"], Iterable[Item]]) -> None:
        self.duration: float | None = None
        """This is the length of the recording, once `work` knows it."""
        self.offset = 0.0
        """This says how long after the start of its file the sound begins."""
        self.tracks = 1
        self.gathered: Callable[[], list[Item]] = list
        """This gives up the audio that `work` has decoded and not yet yielded."""
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._lock = threading.Condition()
        self._items: list[Item] = []
        self._samples = 0
        self._is_open = self._stopped = self._finished = self._wants_chunk = self._loop_waits = False
        self._chunk = b""
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(work,), name=THREAD_NAME, daemon=True)

    # These methods are called on the loop.

    def start(self) -> None:
        self._thread.start()

    async def opened(self) -> None:
        """Wait for the first item, or for `work` to say that it is open. Raises what kept it from opening."""
        await self._until(lambda: self._is_open or self._finished)
        if self._error is not None and not self._is_open:
            raise self._error

    async def take(self) -> list[Item] | None:
        """Return all that is queued, with neighbouring audio joined.

        The list is empty when `work` needs a chunk, and None stands for the end.
        """
        await asyncio.sleep(0)  # A fast source must not keep the loop to itself.
        await self._until(lambda: bool(self._items) or self._wants_chunk or self._finished)
        with self._lock:
            items, self._items, self._samples = self._items, [], 0
            self._lock.notify_all()
        if items or self._wants_chunk:
            return _joined(items)
        if self._error is not None:
            raise self._error
        return None

    def give_chunk(self, chunk: bytes) -> None:
        """The loop stands still for a moment, in which the thread can decode a live chunk.

        FFmpeg gives up the interpreter several times for each frame, and a busy loop would keep it for 5 ms each time.
        """
        with self._lock:
            self._chunk, self._wants_chunk, self._loop_waits = chunk, False, True
            self._lock.notify_all()
            self._lock.wait_for(lambda: self._wants_chunk or self._finished, _CHUNK_WAIT_S)
            self._loop_waits = False
        self._changed.set()

    async def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._lock.notify_all()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_JOIN_S):
                await self._until(lambda: self._finished)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    # These methods are called on the thread.

    @property
    def is_open(self) -> bool:
        return self._is_open

    def set_open(self) -> None:
        """Let `opened` return without audio, for a source that may have to wait long for its first."""
        self._is_open = True
        self._wake()

    def raise_if_stopped(self) -> None:
        if self._stopped:
            raise Stopped

    def sleep(self, seconds: float) -> None:
        with self._lock:
            self._lock.wait_for(lambda: self._stopped, seconds)
        self.raise_if_stopped()

    def request_chunk(self) -> bytes:
        """Return bytes that only the loop can fetch; it gives them to `give_chunk`."""
        with self._lock:
            self._wants_chunk = True
            self._lock.notify_all()
            self._wake()
            self._lock.wait_for(lambda: self._stopped or not self._wants_chunk)
        self.raise_if_stopped()
        return self._chunk

    def _run(self, work: Callable[["Worker"], Iterable[Item]]) -> None:
        try:
            for item in work(self):
                self.put(item)
        except Stopped:
            pass
        except Exception as error:
            self._error = error
        self._finished = True
        self._wake()

    def put(self, item: Item) -> None:
        with self._lock:
            while not self._stopped and (self._samples >= QUEUE_SAMPLES or len(self._items) >= QUEUE_ITEMS):
                self._lock.wait()
            self.raise_if_stopped()
            self._items.append(item)
            self._samples += len(item) if isinstance(item, np.ndarray) else 0
            if len(self._items) == 1:
                self.set_open()

    def _wake(self) -> None:
        if not self._loop_waits:  # Otherwise the loop looks for itself as soon as it goes on.
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._changed.set)


def _joined(items: list[Item]) -> list[Item]:
    joined: list[Item] = []
    for shape, group in itertools.groupby(items, lambda item: isinstance(item, np.ndarray) and item.shape[1:]):
        run = list(group)
        joined += [np.concatenate(run)] if shape is not False and len(run) > 1 else run
    return joined
