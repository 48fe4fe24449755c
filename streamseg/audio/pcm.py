"""Converts headerless audio to 16 kHz. This does no I/O, and the result does not depend on how the input is cut."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.audio.items import Item, Notice
from streamseg.audio.mixing import MAX_SPLIT_CHANNELS, Mixer
from streamseg.audio.outliers import OutlierFilter
from streamseg.audio.resample import Resampler
from streamseg.errors import SettingsError, SourceError
from streamseg.timebase import SAMPLE_RATE, Floats

MIN_RATE = 1_000
MAX_RATE = 768_000
MAX_CHANNELS = 255

_DTYPES = {"s16le": "<i2", "f32le": "<f4", "mulaw": "u1", "alaw": "u1"}
_INT16_STEP = np.float32(1 / 32768)
_BAD_SAMPLES = Notice(
    "bad_samples",
    "The audio holds NaN, infinite or wildly large samples, which are taken as silence. Check its encoding. "
    "This is said only once.",
)


def _g711_tables() -> dict[str, Floats]:
    """Return the value of each byte under ITU-T G.711: a sign, a three-bit exponent and a four-bit mantissa."""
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
        raise SettingsError(f"{key} is {value!r:.40}.", f"Give a whole number from {least} to {most}.")


@dataclass(frozen=True, slots=True)
class AudioFormat:
    """This says how to read bytes as audio.

    Channels are interleaved, and are mixed unless `channel` (from 1) picks one.

    With `split_channels`, each is diarized apart. The encoding `container` is WebM, Ogg, fragmented MP4, FLAC or WAV,
    which state their own rate and channels.
    """

    encoding: str = "s16le"
    rate: int = SAMPLE_RATE
    channels: int = 1
    channel: int | None = None
    split_channels: bool = False

    def __post_init__(self) -> None:
        if self.encoding not in (*_DTYPES, "container"):
            raise SettingsError(f"encoding is {self.encoding!r:.40}.", "Give s16le, f32le, mulaw, alaw or container.")
        _require_whole("rate", self.rate, MIN_RATE, MAX_RATE)
        _require_whole("channels", self.channels, 1, MAX_CHANNELS)
        if self.channel is not None:
            _require_whole("channel", self.channel, 1, MAX_CHANNELS if self.encoding == "container" else self.channels)
            if self.split_channels:
                raise SettingsError(
                    "channel picks one channel, and split_channels takes them all.", "Give one of the two."
                )
        if self.split_channels and self.channels > MAX_SPLIT_CHANNELS:
            raise SettingsError(
                f"The audio has {self.channels} channels, and at most {MAX_SPLIT_CHANNELS} are diarized apart.",
                "Mix them, or pick one.",
            )

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of every channel, for a headerless encoding."""
        return np.dtype(_DTYPES[self.encoding]).itemsize * self.channels


class Converter:
    """Decodes, mixes and resamples one stream. Its results never share memory with its input."""

    def __init__(self, format: AudioFormat) -> None:
        if format.encoding == "container":
            raise SettingsError("A container has to be decoded first.", "Feed the stream a Source with this format.")
        self.format = format
        self._dtype = np.dtype(_DTYPES[format.encoding])
        self._frame_bytes = format.frame_bytes
        self._table = _G711.get(format.encoding)
        self._channels = 1 if format.channel else format.channels
        self._mixer = Mixer(self._channels, format.rate) if self._channels > 1 and not format.split_channels else None
        self._seen_bad = False
        self._begin()

    def convert(self, data: bytes | bytearray | memoryview | NDArray[Any]) -> list[Item]:
        """Return the audio that `data` completes.

        Bytes may be cut anywhere; arrays are float or int16, [n, channels].
        """
        samples = self._from_array(data) if isinstance(data, np.ndarray) else self._from_bytes(data)
        if not samples.size:
            return []
        samples = samples.reshape(-1, self.format.channels)
        if channel := self.format.channel:
            samples = samples[:, channel - 1 : channel]
        if samples.dtype.kind == "f":
            return self._take(self._clean(samples))
        return self._take(np.multiply(samples, _INT16_STEP, dtype=np.float32))

    def bytes_for(self, samples: int) -> int:
        """Return how many more bytes it takes, at the least, until so many more samples have come out."""
        frames = (self._given + samples) * self.format.rate // SAMPLE_RATE - self._taken
        return frames * self._frame_bytes - len(self._rest)

    def flush(self) -> list[Item]:
        """Return what is held back, before a gap or the end. The converter can be used again afterwards."""
        items: list[Item] = []
        if self._outlier_filter or self._taken:
            held = self._clean(np.zeros((0, self._channels), np.float32), last=True)
            items = self._take(held, last=True) + [notice for _, notice in self._notices]
        if self._rest:
            items.append(Notice("truncated", "The audio stops inside a sample. Check its encoding and channels."))
        self._begin()
        return items

    def _begin(self) -> None:
        self._resamplers = [Resampler(self.format.rate) for _ in range(1 if self._mixer else self._channels)]
        self._outlier_filter: OutlierFilter | None = None
        self._rest, self._taken, self._given = b"", 0, 0
        self._notices: list[tuple[int, Notice]] = []  # Each notice has its place in the output.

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
            raise SourceError(f"The samples are {array.dtype}.", "Give floats from -1 to 1, or int16.")
        interleaved = array.ndim == 1 and len(array) % channels == 0
        if not interleaved and array.shape[1:] != (channels,):
            raise SourceError(
                f"The samples have the shape {array.shape}, but the stream has {channels} channel(s).",
                "Give [samples, channels], and say how many channels there are in the stream's AudioFormat.",
            )
        return array

    def _clean(self, samples: NDArray[Any], *, last: bool = False) -> Floats:
        self._outlier_filter = self._outlier_filter or OutlierFilter(self._channels)
        cleaned, first_bad = self._outlier_filter.clean(samples, last=last)
        if first_bad is not None and not self._seen_bad:
            self._seen_bad = True
            self._note(first_bad, _BAD_SAMPLES)
        return cleaned

    def _note(self, index: int, notice: Notice) -> None:
        self._notices = sorted([*self._notices, ((self._taken + index) * SAMPLE_RATE // self.format.rate, notice)])

    def _take(self, floats: Floats, *, last: bool = False) -> list[Item]:
        """Mix and resample `[samples, channels]`. A notice comes out with the sample that it is about."""
        if len(self._resamplers) > 1:
            channels = zip(self._resamplers, np.ascontiguousarray(floats.T), strict=True)
            audio = np.column_stack([resampler.resample(channel, last=last) for resampler, channel in channels])
        else:
            mono, notices = self._mixer.mix(floats) if self._mixer else (floats[:, 0], [])
            for index, notice in notices:
                self._note(index, notice)
            audio = self._resamplers[0].resample(mono, last=last)
        self._taken += len(floats)
        items: list[Item] = []
        while self._notices and self._notices[0][0] < self._given + len(audio):
            place, notice = self._notices.pop(0)
            if (cut := place - self._given) > 0:
                items.append(audio[:cut])
                audio, self._given = audio[cut:], place
            items.append(notice)
        self._given += len(audio)
        return [*items, audio] if len(audio) else items
