"""Reads one HTTP response as audio: a recording, or a stream such as a radio station's."""

import contextlib
import re
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from streamseg.audio.items import Item, Notice
from streamseg.errors import SourceError
from streamseg.sources.containers.decode import decode
from streamseg.sources.network.http_client import (
    RETRY_DELAYS_S,
    HttpClient,
    NotFound,
    Refused,
    compression,
    first_byte,
    too_large,
)
from streamseg.sources.reader import READ_BYTES, FileReader, Reader, open_file
from streamseg.sources.reconnect import Attempt, Fatal
from streamseg.sources.request import Request
from streamseg.timebase import SAMPLE_RATE

MAX_COPY_BYTES = 16 << 30
"""This is the most that is copied to a temporary file."""
_NEAR_BYTES = 1 << 20
"""A seek of up to this many bytes, in either direction, needs no new request."""
_LEAST_RECORDING_PACE = 4
_FIRST_BOXES = (b"ftyp", b"wide", b"free", b"mdat")  # MP4 and QuickTime files begin with one of these.


class Download:
    """The bytes at a URL. Where the server serves ranges, they can be read in any order, and a break is resumed."""

    def __init__(self, client: HttpClient, url: str) -> None:
        self._client, self._asked_url = client, url
        self._response = response = client.open(url, "0-")
        self._chunks = client.chunks(response)
        self._window, self._end = bytearray(), 0  # These are the last bytes that came, and the offset after them.

        headers, is_partial = response.headers, response.status_code == 206
        length = headers.get("Content-Range" if is_partial else "Content-Length", "").rpartition("/")[2]
        self.url = str(response.url)
        """This is the URL after any redirects."""
        self.is_radio = any(name.startswith(("icy-", "ice-")) for name in headers)
        self.has_length = not self.is_radio and re.fullmatch(r"[0-9]{1,18}", length) is not None
        self.size = int(length) if self.has_length and not compression(response) else None
        self.has_ranges = bool(self.size) and (is_partial or headers.get("Accept-Ranges") == "bytes")
        self.failure: OSError | None = None
        """This says why bytes that were asked for did not come."""
        self.waited_s = 0.0

    def close(self) -> None:
        self._response.close()

    def head(self, count: int) -> bytes:
        """Return the first bytes, which can be read again."""
        data = b""
        while len(data) < count and (chunk := self.read(count - len(data), len(data))):
            data += chunk
        return data

    def whole(self, most_bytes: int) -> bytes:
        data = bytearray()
        while chunk := self.read(READ_BYTES, len(data)):
            data += chunk
            if len(data) > most_bytes:
                raise too_large(most_bytes)
        if self.failure:
            raise self.failure
        return bytes(data)

    def read(self, most: int, at: int) -> bytes:
        """Return up to `most` bytes from the offset `at`, as soon as there are any. A failure looks like the end."""
        if self.size is not None and at >= self.size:
            return b""
        delays, asked_at = list(RETRY_DELAYS_S if self.has_ranges else ()), time.monotonic()
        is_far = not self._end - len(self._window) <= at <= self._end + _NEAR_BYTES
        while not self.failure and not self._end - len(self._window) <= at < self._end:
            try:
                if is_far:
                    self._reopen(at)
                    is_far = False
                if not (chunk := next(self._chunks, b"")):
                    if self.size is None:
                        break
                    if self._end == first_byte(self._response) or not self.has_ranges:
                        raise OSError("the answer broke off")
                    is_far = True  # The server gives only so much for each request.
                del self._window[:-_NEAR_BYTES]
                self._window += chunk
                self._end += len(chunk)
            except OSError as error:
                if not delays or isinstance(error, NotFound | Refused):
                    self.failure = error
                else:
                    self._client.worker.sleep(delays.pop(0))
                    is_far = True
        self.waited_s += time.monotonic() - asked_at
        start = at - self._end + len(self._window)
        return bytes(self._window[start : start + most]) if start >= 0 else b""

    def _reopen(self, at: int) -> None:
        self._response.close()
        self._response = self._client.open(self._asked_url, f"{at}-")
        self._chunks, self._window, self._end = (
            self._client.chunks(self._response),
            bytearray(),
            first_byte(self._response),
        )
        if self._end > at:
            raise Refused("the server gave another range than was asked for")


def play(download: Download, client: HttpClient, request: Request, live: bool, attempt: Attempt) -> Iterator[Item]:
    """Yield the audio. A stream that stops raises an error, so that it is opened again, and a recording does not."""
    decoded_s, is_cut = 0.0, False
    try:
        with _reader(download, client, attempt) as reader:
            for item in decode(client.worker, reader, request):
                if isinstance(item, np.ndarray):
                    download.waited_s *= decoded_s > 0  # The wait for the first audio says nothing of the pace.
                    decoded_s += len(item) / SAMPLE_RATE
                is_cut |= isinstance(item, Notice) and item.code == "truncated"
                yield item
    except SourceError as error:
        if download.failure and not decoded_s:
            raise download.failure from None
        if download.has_length and decoded_s:  # Opening it again would repeat it.
            raise Fatal(str(error)) from None
        raise
    # Without a length, only its pace tells a recording from a stream whose sender has stopped.
    is_stream = (
        download.is_radio or live or attempt.follows_loss or download.waited_s > decoded_s / _LEAST_RECORDING_PACE
    )
    if is_stream and not download.has_length:
        raise download.failure or ConnectionError("the stream stopped")
    if isinstance(download.failure, Refused):
        raise Fatal.refused(request.label, download.failure)
    if download.failure and not is_cut:
        yield request.truncated()


@contextlib.contextmanager
def _reader(download: Download, client: HttpClient, attempt: Attempt) -> Iterator[Reader]:
    def read(most: int, at: int) -> bytes:
        if data := download.read(most, at):
            attempt.received()
        return data

    def in_order() -> Iterator[bytes]:
        at = 0
        while data := read(READ_BYTES, at):
            at += len(data)
            yield data

    start = download.head(8)
    is_mp4 = start[4:] in _FIRST_BOXES
    index = download.head(4096) if is_mp4 else b""
    if download.size and download.has_ranges and b"mvex" not in index:  # FFmpeg would first visit every fragment.
        yield FileReader(client.worker, read, download.size)
    elif (is_mp4 and b"moov" not in index) or (start.startswith(b"caff") and download.has_length):
        with tempfile.TemporaryFile() as file:  # Its index comes last.
            for data in in_order():
                file.write(data)
                if file.tell() > MAX_COPY_BYTES:
                    raise too_large(MAX_COPY_BYTES)
            file.flush()
            yield open_file(client.worker, file.fileno())
    else:
        reader = Reader(partial(next, in_order(), b""))
        reader.size = download.size
        yield reader
