"""AIFF, CAF, RF64, Wave64 and MP4 files that were appended to each other. FFmpeg would read only the first."""

import math
from collections.abc import Iterator
from functools import partial

from streamseg.sources.reader import READ_BYTES, FileReader, Reader

_HEAD_BYTES = 28


def parts(reader: Reader) -> Iterator[Reader]:
    """Yield a reader for each file in `reader`: as a rule, there is one. Read each before asking for the next."""
    first = reader.peek(8)
    if not _block(first, first)[0]:
        yield reader
    elif isinstance(reader, FileReader):
        yield from _of_file(reader, first)
    else:
        while _block(first, reader.peek(_HEAD_BYTES))[0]:
            chunks = _next_file(reader, first)
            yield Reader(partial(next, chunks, b""))
            for _ in chunks:  # Skip what the decoder has left.
                pass


def _block(first: bytes, head: bytes) -> tuple[bool, float]:
    """Return whether the block at `head` begins a file like the one at `first`, and its length: infinite if unknown."""
    length: float
    if first[4:] == b"ftyp":
        begins, length = head[4:8] == b"ftyp", int.from_bytes(head[8:16] if head[:4] == b"\0\0\0\1" else head[:4])
    elif first[:4] == head[:4] == b"FORM":
        begins, length = True, 8 + int.from_bytes(head[4:8])
    elif first[:4] == head[:4] == b"riff":
        begins, length = True, int.from_bytes(head[16:24], "little")
    elif first[:4] == head[:4] == b"RF64":
        begins, length = True, 8 + (int.from_bytes(head[20:28], "little") or math.inf)
    elif first[:4] == b"caff":
        begins = head[:4] == b"caff"
        length = 8 if begins else 12 + int.from_bytes(head[4:12])
    else:
        begins, length = False, 0
    return begins, length if length >= 8 else math.inf


def _of_file(file: FileReader, first: bytes) -> Iterator[Reader]:
    start, at = 0, 0.0
    while at < file.size:
        begins, length = _block(first, file.part(int(at), int(at) + _HEAD_BYTES).read())
        if begins and at:
            yield file.part(start, int(at))
            start = int(at)
        at += length
    yield file.part(start, file.size)


def _next_file(reader: Reader, first: bytes) -> Iterator[bytes]:
    """Yield the bytes up to the start of another file."""
    left = _block(first, reader.peek(_HEAD_BYTES))[1]
    while data := reader.read(int(min(left, READ_BYTES))):
        yield data
        if not (left := left - len(data)):
            begins, length = _block(first, reader.peek(_HEAD_BYTES))
            left = 0 if begins else length
