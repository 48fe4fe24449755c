"""Bytes from a pipe, a socket or a file, in the form of a file object that FFmpeg can read."""

import math
import os
import select
import time
from collections.abc import Callable
from functools import partial

from streamseg.sources.worker import POLL_S, Worker

READ_BYTES = 1 << 18
_TAIL_BYTES = 1 << 16  # This holds the largest Ogg page.


def wait_readable(worker: Worker, descriptor: int, timeout_s: float = math.inf) -> None:
    """Return when a read will not block. Raises TimeoutError, or Stopped."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    deadline = time.monotonic() + timeout_s
    while not poller.poll(POLL_S * 1000):
        worker.raise_if_stopped()
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing came for {timeout_s:g} s")
    worker.raise_if_stopped()


def receive(worker: Worker, descriptor: int, timeout_s: float = math.inf) -> bytes:
    """Return whatever a pipe or a socket has, as soon as it has any; nothing at its end."""
    wait_readable(worker, descriptor, timeout_s)
    return os.read(descriptor, READ_BYTES)


class Reader:
    """Reads what `fetch` returns, in order. A read gives what has arrived and never waits to fill its size.

    A failure looks like the end, so that decoders give up what they hold and no exception has to cross FFmpeg.
    `raise_error` raises it afterwards.
    """

    size: int | None = None

    def __init__(self, fetch: Callable[[], bytes]) -> None:
        self.position = 0
        self.tail = b""
        """These are the last bytes that were read."""
        self._fetch = fetch
        self._buffer = bytearray()
        self._ended = False
        self._error: Exception | None = None

    def peek(self, count: int) -> bytes:
        """Return the next `count` bytes, left to be read. There are fewer only at the end."""
        self._fill(count)
        return bytes(self._buffer[:count])

    def buffered(self, most: int) -> bytes:
        """Return what has arrived, left to be read."""
        return bytes(self._buffer[:most])

    def read(self, most: int = READ_BYTES) -> bytes:
        self._fill(1)
        data = bytes(self._buffer[:most])
        del self._buffer[:most]
        self.position += len(data)
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return data

    def raise_error(self) -> None:
        if self._error is not None:
            raise self._error

    def _fill(self, count: int) -> None:
        while len(self._buffer) < count and not self._ended:
            try:
                data = self._fetch()
            except Exception as error:
                data, self._error = b"", error
            self._buffer += data
            self._ended = not data


class FileReader(Reader):
    """This reads `size` bytes from `start` of a file, and lets FFmpeg seek.

    FFmpeg never gets the name, which it would take for a URL.

    `read_at` takes the most bytes to return and their offset, as `os.pread` does.
    """

    size: int

    def __init__(self, worker: Worker, read_at: Callable[[int, int], bytes], size: int, start: int = 0) -> None:
        def fetch() -> bytes:
            worker.raise_if_stopped()
            at = self.position + len(self._buffer)
            return read_at(max(0, min(READ_BYTES, self._end - at)), start + at)

        super().__init__(fetch)
        self.size = size
        self._end = 1 << 62  # A file that grows while it is read is followed.
        self._worker, self._read_at, self._start = worker, read_at, start

    def part(self, start: int, end: int) -> "FileReader":
        part = FileReader(self._worker, self._read_at, end - start, self._start + start)
        part._end = part.size
        return part

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        target = offset + (0, self.position, self.size)[whence]
        if not 0 <= target < 1 << 62:
            return -1
        self.position, self._ended = target, self._error is not None
        self._buffer.clear()
        return target


def open_file(worker: Worker, descriptor: int) -> FileReader:
    return FileReader(worker, partial(os.pread, descriptor), os.fstat(descriptor).st_size)
