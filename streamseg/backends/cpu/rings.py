"""The newest audio of each stream."""

import itertools

import numpy as np

from streamseg.backends.base import Window, Write
from streamseg.timebase import FRAME_SAMPLES, WINDOW_SAMPLES, Floats, Indices


class Rings:
    def __init__(self) -> None:
        self._rings: dict[int, Floats] = {}
        self._ids = itertools.count()

    def open(self, capacity: int) -> int:
        ring = next(self._ids)
        self._rings[ring] = np.zeros(capacity, np.float32)
        return ring

    def close(self, ring: int) -> None:
        del self._rings[ring]

    def clear(self) -> None:
        self._rings.clear()

    def write(self, write: Write) -> None:
        before, after = self._span(write.ring, write.position, len(write.samples))
        before[:], after[:] = write.samples[: len(before)], write.samples[len(before) :]

    def window(self, window: Window) -> Floats:
        length = window.end - window.start
        padding = np.zeros(WINDOW_SAMPLES - length, np.float32)
        return np.concatenate([padding, *self._span(window.ring, window.start, length)])

    def clip(self, ring: int, frame_starts: Indices, samples: int) -> Floats:
        positions = (frame_starts[:, None] + np.arange(FRAME_SAMPLES)).ravel()[:samples]
        return self._rings[ring].take(positions & (len(self._rings[ring]) - 1))  # The capacity is a power of two.

    def _span(self, ring: int, position: int, length: int) -> tuple[Floats, Floats]:
        """Return views of the parts of a span before and after it wraps around."""
        samples = self._rings[ring]
        before = samples[position % len(samples) :][:length]
        return before, samples[: length - len(before)]
