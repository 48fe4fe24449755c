"""What the payload types of RTP hold (RFC 3551)."""

from typing import NamedTuple

from streamseg.timebase import SAMPLE_RATE

MPEG_TS = 33
_G729_FRAME_BYTES, _G729_SID_BYTES = 10, 2
_G723_FRAME_BYTES = (24, 20, 4, 1)  # A frame's first two bits give its size. The last two kinds stand for silence.


class Payload(NamedTuple):
    """A payload has FFmpeg's decoder, the rate of the timestamps, the channels and, for AAC, the decoder's set-up."""

    codec: str
    clock: int
    channels: int = 1
    config: bytes = b""


COMFORT_NOISE = Payload("comfortnoise", 8000)
STATIC_PAYLOADS = {
    0: Payload("pcm_mulaw", 8000),
    3: Payload("gsm", 8000),
    4: Payload("g723_1", 8000),
    8: Payload("pcm_alaw", 8000),
    9: Payload("g722", 8000),
    10: Payload("pcm_s16be", 44_100, 2),
    11: Payload("pcm_s16be", 44_100),
    13: COMFORT_NOISE,
    14: Payload("mp3float", 90_000),
    18: Payload("g729", 8000),
    19: COMFORT_NOISE,  # This was its number before RFC 3551, and some gateways still use it.
}


def static_payloads(given: Payload | None) -> dict[int, Payload]:
    """Return the fixed types, where the user has given a format.

    It overrides the rate and channels of those of its codec.

    Asterisk sends 8 kHz mono as types 10 and 11. A type is left alone if the user gave its own rate and no channels,
    and G.711 also at 16 kHz, which is the rate of a format that was given without one.
    """
    payloads = dict(STATIC_PAYLOADS)
    for type, fixed in STATIC_PAYLOADS.items():
        if given and given.codec == fixed.codec:
            clock = fixed.clock if (fixed.clock, given.clock) == (8000, SAMPLE_RATE) else given.clock
            if clock != fixed.clock or given.channels > 1:
                payloads[type] = given._replace(clock=clock)
    return payloads


def without_silence_frames(payload: Payload | None, data: bytes) -> tuple[bytes, bool]:
    """Return the speech in a packet, and whether the sender says that it sends nothing more until speech resumes."""
    if payload == COMFORT_NOISE:
        return b"", True
    if payload and payload.codec == "g729" and len(data) % _G729_FRAME_BYTES == _G729_SID_BYTES:
        return data[:-_G729_SID_BYTES], True
    if payload and payload.codec == "g723_1":  # Its decoder takes such frames.
        at = size = 0
        while at < len(data):
            at += (size := _G723_FRAME_BYTES[data[at] & 3])
        return data, size in _G723_FRAME_BYTES[2:]
    return data, False
