"""The Sinc stage of segmentation, which windows of one stream mostly share.

The network normalises a window, filters it, and keeps the largest magnitude of every three outputs. Normalising only
scales an output and adds a constant, and the largest of `|y + c|` is `|middle + c| + reach`, where `middle` and `reach`
are the centre and half the width of the range of the three `y`. Those two are the same in every window that holds their
audio, so a window computes them for its new audio only. Each depends on its own samples alone, so they are bit for bit
what a fresh start would give.
"""

from typing import NamedTuple, Self

import numpy as np

from streamseg.backends.cpu.matrices import multiply, packed
from streamseg.backends.cpu.pooled_convolution import POOL
from streamseg.backends.cpu.simd import LANES, broadcast, load, maximum, minimum, multiply_add, store
from streamseg.jit import compiled
from streamseg.models.weights import NORM_EPSILON, SegmentationWeights
from streamseg.timebase import Floats

_FILTERS, _TAPS, _STRIDE = 80, 251, 10
_STEP = POOL * _STRIDE
_SPAN = _TAPS + (POOL - 1) * _STRIDE
_BLOCK_STEPS = 60
"""The samples of so many steps stay in the cache."""


class Filtered(NamedTuple):
    """For the `audio` that ends at `end`, `ranges[steps, 2, 80]` holds the middle and the reach of the outputs."""

    end: int
    audio: Floats
    ranges: Floats


class Level(NamedTuple):
    mean: float
    variance: float

    @classmethod
    def of(cls, audio: Floats) -> Self:
        return cls(*_mean_and_variance(audio))


class Sinc:
    def __init__(self, weights: SegmentationWeights) -> None:
        self._gain, self._shift = float(weights.wave_norm.scale[0]), float(weights.wave_norm.shift[0])
        self._sums = weights.sinc.sum(axis=1, dtype=np.float64)
        shifted = [np.pad(weights.sinc, [(0, 0), (i, _SPAN - _TAPS - i)]) for i in range(0, _STEP, _STRIDE)]
        self._matrix = packed(np.concatenate(shifted))

    def filter(self, audio: Floats, end: int, earlier: Filtered | None = None) -> Filtered:
        """Filter a window or its newest part, taking over what it shares with an `earlier` one."""
        steps, kept = (len(audio) - _SPAN) // _STEP + 1, 0
        ranges = np.empty((steps, 2, _FILTERS), np.float32)
        if earlier is not None:
            moved = (end - len(audio)) - (earlier.end - len(earlier.audio))
            shared = earlier.audio[moved:]
            aligned = moved >= 0 and moved % _STEP == 0 and len(shared) >= _SPAN
            if aligned and np.array_equal(shared, audio[: len(shared)]):
                kept = len(earlier.ranges) - moved // _STEP
                ranges[:kept] = earlier.ranges[-kept:]
        _filter(audio[kept * _STEP :], self._matrix, self._sums.astype(np.float32), ranges[kept:])
        return Filtered(end, audio, ranges)

    def pooled(self, filtered: Filtered, level: Level) -> Floats:
        """Return the stage's output, `[steps, 80]`, for audio that is normalised by `level`."""
        scale = self._gain / np.sqrt(level.variance + NORM_EPSILON)
        offsets = (self._shift / scale - level.mean) * self._sums
        return _pooled(filtered.ranges, offsets.astype(np.float32), abs(scale))


@compiled
def _mean_and_variance(audio: Floats) -> tuple[float, float]:
    first, sums, squares = np.float64(audio[0]), 0.0, 0.0
    for index in range(len(audio)):
        sample = audio[index] - first
        sums, squares = sums + sample, squares + sample * sample
    return float(first + sums / len(audio)), max(squares / len(audio) - (sums / len(audio)) ** 2, 0.0)


@compiled
def _filter(audio: Floats, matrix: Floats, sums: Floats, ranges: Floats) -> None:
    """Fill in the `ranges`. A patch is filtered without its level, whose rounding would drown speech on a DC offset."""
    for first in range(0, len(ranges), _BLOCK_STEPS):
        patches = np.empty((min(_BLOCK_STEPS, len(ranges) - first), _SPAN), np.float32)
        for row in range(len(patches)):
            start = (first + row) * _STEP
            for part in range(0, _SPAN, LANES):
                tap = min(part, _SPAN - LANES)
                store(patches, row, tap, load(audio, start + tap) - broadcast(audio, start + _SPAN // 2))
        outputs = multiply(patches, matrix)
        for row in range(len(patches)):
            level = broadcast(audio, (first + row) * _STEP + _SPAN // 2)
            for band in range(0, _FILTERS, LANES):
                high = low = load(outputs, row, band)
                for column in range(band + _FILTERS, POOL * _FILTERS, _FILTERS):
                    high, low = maximum(high, load(outputs, row, column)), minimum(low, load(outputs, row, column))
                store(ranges, first + row, 0, band, multiply_add((high + low) * 0.5, level, load(sums, band)))
                store(ranges, first + row, 1, band, (high - low) * 0.5)


@compiled
def _pooled(ranges: Floats, offsets: Floats, scale: float) -> Floats:
    pooled = np.empty((len(ranges), _FILTERS), np.float32)
    for step in range(len(ranges)):
        for band in range(0, _FILTERS, LANES):
            middle = load(ranges, step, 0, band) + load(offsets, band)
            store(pooled, step, band, (maximum(middle, 0 - middle) + load(ranges, step, 1, band)) * scale)
    return pooled
