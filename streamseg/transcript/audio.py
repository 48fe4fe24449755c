"""The audio that waits for a recogniser: a stream's in memory, and a whole recording's in a temporary file."""

import os
import tempfile
from collections import deque
from typing import NamedTuple, Protocol

import numpy as np

from streamseg.errors import NoRoomError
from streamseg.timebase import SAMPLE_RATE, Floats

_QUIET_SAMPLES = SAMPLE_RATE // 10
_STORED = np.dtype(np.float16)


class Utterance(NamedTuple):
    """One channel's samples, from `start` seconds into the stream."""

    start: float
    samples: Floats

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def end(self) -> float:
        return self.start + self.seconds

    @property
    def quietest(self) -> float:
        """The time at which a cut is least likely to fall inside a word."""
        energy = np.cumsum(np.square(self.samples, dtype=np.float64))
        first = int(np.argmin(energy[_QUIET_SAMPLES:] - energy[:-_QUIET_SAMPLES]))
        return self.start + (first + _QUIET_SAMPLES / 2) / SAMPLE_RATE

    def before(self, time_s: float) -> "Utterance":
        return Utterance(self.start, self.samples[: round((time_s - self.start) * SAMPLE_RATE)])

    def after(self, time_s: float) -> "Utterance":
        return Utterance(time_s, self.samples[round((time_s - self.start) * SAMPLE_RATE) :])


class AudioStore(Protocol):
    """This stores one channel's audio by its times. Audio that was lost in a gap reads as silence."""

    end_s: float

    def add(self, start_s: float, samples: Floats) -> None: ...

    def read(self, start_s: float, end_s: float) -> Utterance: ...

    def drop_before(self, time_s: float) -> None: ...


class AudioBuffer:
    def __init__(self) -> None:
        self.end_s = 0.0
        self._blocks: deque[tuple[int, Floats]] = deque()

    def add(self, start_s: float, samples: Floats) -> None:
        self._blocks.append((round(start_s * SAMPLE_RATE), np.require(samples, np.float32, "A")))
        self.end_s = start_s + len(samples) / SAMPLE_RATE

    def read(self, start_s: float, end_s: float) -> Utterance:
        start, end = round(start_s * SAMPLE_RATE), round(end_s * SAMPLE_RATE)
        samples = np.frombuffer(bytearray(4 * (end - start)), np.float32)
        view = samples.data  # NumPy would give up the interpreter lock for each of the short copies.
        for at, block in self._blocks:
            if at >= end:
                break
            first, last = max(start, at), min(end, at + len(block))
            if first < last:
                view[first - start : last - start] = block.data[first - at : last - at]
        return Utterance(start_s, samples)

    def drop_before(self, time_s: float) -> None:
        while self._blocks and self._blocks[0][0] + len(self._blocks[0][1]) < time_s * SAMPLE_RATE:
            self._blocks.popleft()


class AudioFile:
    """A pipe can be read only once, so its audio is kept here until its speakers are known."""

    def __init__(self) -> None:
        self.end_s = 0.0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, start_s: float, samples: Floats) -> None:
        try:
            self._file.seek(_place(start_s))
            self._file.write(samples.astype(_STORED).tobytes())
            self._file.flush()
        except OSError as error:
            reason = f"Cannot keep the audio in {tempfile.gettempdir()}: {error.strerror}."
            raise NoRoomError(reason, "Set TMPDIR.") from None
        self.end_s = start_s + len(samples) / SAMPLE_RATE

    def read(self, start_s: float, end_s: float) -> Utterance:
        size = _place(end_s) - _place(start_s)
        data = os.pread(self._file.fileno(), size, _place(start_s)).ljust(size, b"\0")
        return Utterance(start_s, np.frombuffer(data, _STORED).astype(np.float32))

    def drop_before(self, time_s: float) -> None:
        """The file stays whole until it is closed."""

    def close(self) -> None:
        self._file.close()


def _place(time_s: float) -> int:
    return round(time_s * SAMPLE_RATE) * _STORED.itemsize
