"""What the first and last bytes of a recording say about it."""

import re
import struct
from typing import NamedTuple

from streamseg.sources.reader import READ_BYTES, Reader

MATROSKA = b"\x1a\x45\xdf\xa3"
OGG = b"OggS"
_SIGNATURES = (MATROSKA, OGG, b"RIFF", b"RF64", b"riff", b"fLaC", b"FORM", b"caff", b".snd", b"#!AMR", b"FLV\x01")
_ID3 = (b"ID3\x02", b"ID3\x03", b"ID3\x04")
_MP3_OR_AAC_FRAME = tuple(bytes([0xFF, second]) for second in (0xFB, 0xFA, 0xF3, 0xF2, 0xE3, 0xE2, 0xF1, 0xF9))
_TS_PACKET_BYTES = 188

_WAV_ENCODINGS = {(1, 16): "s16le", (3, 32): "f32le", (6, 8): "alaw", (7, 8): "mulaw"}
_WAV_START = re.compile(b"RIFF....WAVE", re.DOTALL)
_WAV_EXTENSIBLE = 0xFFFE
_WAV_HEADER_BYTES = 1 << 20
_WAV_ENDLESS = 0x7FFF0000  # Programs that write to a pipe state a size near 2 or 4 GiB.


def has_signature(reader: Reader) -> bool:
    """Return whether the bytes start as a media file does, and so cannot be headerless audio."""
    return reader.peek(8).startswith(_SIGNATURES + _ID3) or is_mp4(reader)


def is_mp4(reader: Reader) -> bool:
    return reader.peek(8)[4:] == b"ftyp"


def has_frames(reader: Reader) -> bool:
    """Return whether the bytes look like bare MP3, AAC or MPEG-TS, whose short marks count only if they repeat."""
    mark = reader.peek(2)
    if mark in _MP3_OR_AAC_FRAME:
        head = reader.peek(4096)
        return head.count(mark) >= 3 and head[2:4] != mark
    if mark == b"G@":
        head = reader.peek(3 * _TS_PACKET_BYTES)
        return head[::_TS_PACKET_BYTES] == b"GGG" and head[2:4] != mark
    return False


class WavHeader(NamedTuple):
    """`encoding` is None for one that needs a decoder, and `data_end` where the writer did not know it."""

    encoding: str | None
    rate: int
    channels: int
    bytes_per_s: int
    data_start: int
    data_end: int | None


def wav_header(reader: Reader) -> WavHeader | None:
    """Return the header, if this is a WAV file. Nothing is consumed.

    FFmpeg hides that a WAV file is cut short, and reads 64 KiB of a live one before it gives the first sample.
    """
    head = reader.peek(12)
    if head[:4] != b"RIFF" or head[8:] != b"WAVE":
        return None
    offset, fmt = 12, b""
    while offset < _WAV_HEADER_BYTES and len(chunk := reader.peek(offset + 8)[offset:]) == 8:
        name, size = struct.unpack("<4sI", chunk)
        offset += 8
        if name == b"fmt ":
            fmt = reader.peek(offset + min(size, 26))[offset:]
        elif name == b"data" and len(fmt) >= 16:
            tag, channels, rate, bytes_per_s, _, bits = struct.unpack_from("<HHIIHH", fmt)
            if tag == _WAV_EXTENSIBLE:
                tag = int.from_bytes(fmt[24:], "little")
            data_end = offset + size if 0 < size < _WAV_ENDLESS else None
            return WavHeader(_WAV_ENCODINGS.get((tag, bits)), rate, channels, bytes_per_s, offset, data_end)
        elif not name.isascii() or not name.decode().isprintable():
            break
        offset += size + size % 2
    return None


def next_wav(reader: Reader) -> WavHeader | None:
    """Read on, past the tags of a WAV file, to the header of one that was appended to it."""
    while reader.peek(1):
        if not (count := bytes_before_wav(reader)) and (wav := wav_header(reader)):
            return wav
        reader.read(count or 1)
    return None


def bytes_before_wav(reader: Reader) -> int:
    """Return how many of the bytes that have come are sure to lie before any WAV header.

    The answer is 0 at a header and at the end.
    """
    if reader.peek(1) == b"R" and _WAV_START.match(reader.peek(12)):
        return 0
    ahead = reader.buffered(READ_BYTES)
    if (found := ahead.find(b"RIFF", 1)) > 0:
        return found
    return len(ahead) - next((count for count in (3, 2, 1) if ahead.endswith(b"RIF"[:count], 1)), 0)


def is_metadata(head: bytes) -> bool:
    """Return whether the eight bytes after a WAV file's audio start a chunk or a tag, rather than more audio."""
    head = head.removeprefix(b"\0")
    return len(head) < 7 or head.startswith((b"TAG", *_ID3)) or head[:4].strip(b" _").isalnum()


def ogg_is_cut(tail: bytes) -> bool:
    """Return whether the last page in `tail` is incomplete, or lacks the mark that ends a stream."""
    page = tail[max(tail.rfind(OGG + b"\0"), 0) :]
    if len(page) < 27 or not page.startswith(OGG):
        return True
    body_start = 27 + page[26]
    return not page[5] & 4 or len(page) < body_start + sum(page[27:body_start])
