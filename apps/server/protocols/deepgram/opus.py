"""Bare Opus packets as an Ogg stream (RFC 7845), so that they are decoded as any other container is. No I/O."""

import struct
import zlib

from ...admission.refusal import Refusal

_RATE = 48_000
_MAX_PACKET_BYTES = 255 * 255 - 1  # One page holds this much, which is more than the longest packet has.
_FRAME_MS = (*(10, 20, 40, 60) * 3, *(10, 20) * 2, *(2.5, 5, 10, 20) * 4)
"""The length of a frame in each of the 32 configurations (RFC 6716, section 3.1)."""
_LONGEST_PACKET_MS = 120
_FIRST_PAGE = 2
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class OggWriter:
    """Gives each packet a page of its own, so that none waits for the next."""

    def __init__(self, channels: int) -> None:
        self._channels = channels
        self._pages = self._samples = 0

    def wrap(self, packet: bytes) -> bytes:
        """The bytes that follow in the stream. Those of the first packet begin with the headers."""
        length_ms = _length_ms(packet)
        if not 0 < length_ms <= _LONGEST_PACKET_MS or len(packet) > _MAX_PACKET_BYTES:
            raise Refusal("audio", "A message is not an Opus packet.", "Send one whole packet in each message.")
        headers = b"" if self._pages else self._headers()
        self._samples += round(length_ms * _RATE / 1000)
        return headers + self._page(packet)

    def _headers(self) -> bytes:
        head = b"OpusHead" + struct.pack("<BBHIhB", 1, self._channels, 0, _RATE, 0, 0)
        return self._page(head, _FIRST_PAGE) + self._page(b"OpusTags" + bytes(8))

    def _page(self, packet: bytes, flags: int = 0) -> bytes:
        whole, rest = divmod(len(packet), 255)
        head = b"OggS" + struct.pack("<BBqII", 0, flags, self._samples, 1, self._pages)
        body = bytes([whole + 1, *[255] * whole, rest]) + packet
        self._pages += 1
        return head + _checksum(head + bytes(4) + body) + body


def _length_ms(packet: bytes) -> float:
    code = packet[0] & 3
    frames = (1, 2, 2)[code] if code < 3 else int.from_bytes(packet[1:2]) & 63
    return frames * _FRAME_MS[packet[0] >> 3]


def _checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with the bits in the other order, and without the inversions at its start and end."""
    crc = zlib.crc32(page.translate(_BITS_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(_BITS_REVERSED)
