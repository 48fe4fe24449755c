"""Headerless audio in, 16 kHz mono out. No I/O, and the result does not depend on how the input is cut."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.errors import SettingsError, SourceError
from streamseg.sources.base import Notice, Piece
from streamseg.sources.resample import Resampler
from streamseg.timebase import SAMPLE_RATE, Floats

MIN_RATE = 1_000
MAX_RATE = 768_000
MAX_CHANNELS = 255
MAX_AMPLITUDE = 32768.0
"""Floats on the scale of 16-bit integers pass; anything larger could overflow in a model."""

_DTYPES = {"s16le": "<i2", "f32le": "<f4", "mulaw": "u1", "alaw": "u1"}
_INT16_STEP = np.float32(1 / 32768)
_BAD_SAMPLES = Notice(
    "bad_samples",
    "The audio holds NaN or infinite samples, which are taken as silence. Check its encoding. This is said only once.",
)


def _g711_tables() -> dict[str, Floats]:
    """The value of each byte under ITU-T G.711: a sign, a three-bit exponent and a four-bit mantissa."""
    code = np.arange(256)
    mu, a = code ^ 0xFF, code ^ 0x55
    mu_size = (((mu & 15) * 8 + 132) << (mu >> 4 & 7)) - 132
    a_exponent, a_step = a >> 4 & 7, (a & 15) * 16 + 8
    a_size = np.where(a_exponent == 0, a_step, ((a_step + 256) << a_exponent) >> 1)
    return {
        "mulaw": np.where(mu & 128, -mu_size, mu_size).astype(np.float32) * _INT16_STEP,
        "alaw": np.where(a & 128, a_size, -a_size).astype(np.float32) * _INT16_STEP,
    }


_G711 = _g711_tables()


def _require_whole(key: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise SettingsError(f"{key} is {value!r:.40}. Give a whole number from {least} to {most}.")


@dataclass(frozen=True, slots=True)
class AudioFormat:
    """How to read bytes. Channels are interleaved, and are mixed unless `channel` (from 1) picks one.

    The encoding `container` is WebM or Ogg, which state their own rate and channels.
    """

    encoding: str = "s16le"
    rate: int = SAMPLE_RATE
    channels: int = 1
    channel: int | None = None

    def __post_init__(self) -> None:
        if self.encoding not in (*_DTYPES, "container"):
            raise SettingsError(f"encoding is {self.encoding!r:.40}. Give s16le, f32le, mulaw, alaw or container.")
        _require_whole("rate", self.rate, MIN_RATE, MAX_RATE)
        _require_whole("channels", self.channels, 1, MAX_CHANNELS)
        if self.channel is not None:
            _require_whole("channel", self.channel, 1, MAX_CHANNELS if self.encoding == "container" else self.channels)

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of every channel, for a headerless encoding."""
        return np.dtype(_DTYPES[self.encoding]).itemsize * self.channels


class Converter:
    """Decodes, mixes and resamples one stream. Its results never share memory with its input."""

    def __init__(self, format: AudioFormat) -> None:
        if format.encoding == "container":
            raise SettingsError("A container has to be decoded first. Feed the stream a Source with this format.")
        self.format = format
        self._dtype = np.dtype(_DTYPES[format.encoding])
        self._frame_bytes = format.frame_bytes
        self._table = _G711.get(format.encoding)
        self._resampler = Resampler(format.rate)
        self._rest = b""
        self._taken = 0
        self._given = 0
        self._seen_bad = False
        self._notice_at: int | None = None

    def convert(self, data: bytes | bytearray | memoryview | NDArray[Any]) -> list[Piece]:
        """The audio that `data` completes. Bytes may be cut anywhere; arrays are float or int16, [n, channels]."""
        samples = self._from_array(data) if isinstance(data, np.ndarray) else self._from_bytes(data)
        if not samples.size:
            return []
        mono = self._to_mono(samples)
        self._taken += len(mono)
        return self._give(self._resampler.resample(mono))

    def flush(self) -> list[Piece]:
        """What the resampler holds back, before a gap or the end. The converter can be used again afterwards."""
        pieces: list[Piece] = []
        if self._taken:
            pieces = self._give(self._resampler.resample(np.empty(0, np.float32), last=True))
            self._resampler = Resampler(self.format.rate)
        if self._notice_at is not None:
            pieces.append(_BAD_SAMPLES)
        if self._rest:
            pieces.append(Notice("truncated", "The audio stops inside a sample. Check its encoding and channels."))
        self._rest, self._taken, self._given, self._notice_at = b"", 0, 0, None
        return pieces

    def _from_bytes(self, data: bytes | bytearray | memoryview) -> NDArray[Any]:
        if self._rest or not isinstance(data, bytes):
            data = self._rest + memoryview(data).tobytes()
        whole = len(data) - len(data) % self._frame_bytes
        self._rest = data[whole:]
        samples = np.frombuffer(data, self._dtype, whole // self._dtype.itemsize)
        return samples if self._table is None else self._table[samples]

    def _from_array(self, array: NDArray[Any]) -> NDArray[Any]:
        channels = self.format.channels
        if array.dtype.kind != "f" and (array.dtype.kind, array.dtype.itemsize) != ("i", 2):
            raise SourceError(f"The samples are {array.dtype}. Give floats from -1 to 1, or int16.")
        interleaved = array.ndim == 1 and len(array) % channels == 0
        if not interleaved and array.shape[1:] != (channels,):
            raise SourceError(
                f"The samples have the shape {array.shape}, but the stream has {channels} channel(s). "
                "Give [samples, channels], and say how many channels there are in the stream's AudioFormat."
            )
        return array.reshape(-1)

    def _to_mono(self, interleaved: NDArray[Any]) -> Floats:
        channels, channel = self.format.channels, self.format.channel
        if channel is not None:
            interleaved, channels = interleaved[channel - 1 :: channels], 1
        if interleaved.dtype.kind == "f":
            floats = self._clean(interleaved, channels)
        else:
            floats = interleaved.astype(np.float32)
            floats *= _INT16_STEP
        if channels == 1:
            return floats
        # One channel at a time: the order of a NumPy reduction, and so its rounding, may depend on the length.
        mono = floats[0::channels].copy()
        for index in range(1, channels):
            mono += floats[index::channels]
        mono /= np.float32(channels)
        return mono

    def _clean(self, samples: NDArray[Any], channels: int) -> Floats:
        if not np.abs(samples).max() <= MAX_AMPLITUDE:  # NaN fails too
            finite = np.isfinite(samples)
            if not self._seen_bad and not finite.all():
                self._seen_bad = True
                self._notice_at = (self._taken + int(finite.argmin()) // channels) * SAMPLE_RATE // self.format.rate
            samples = np.where(finite, samples, 0).clip(-MAX_AMPLITUDE, MAX_AMPLITUDE)
        return samples.astype(np.float32)

    def _give(self, audio: Floats) -> list[Piece]:
        """`audio`, with the notice at the first bad sample once that has come through the resampler."""
        start = self._given
        self._given += len(audio)
        if self._notice_at is None or self._notice_at >= self._given:
            return [audio] if len(audio) else []
        cut, self._notice_at = max(self._notice_at - start, 0), None
        return [audio[:cut], _BAD_SAMPLES, audio[cut:]] if cut else [_BAD_SAMPLES, audio]
