"""The Sinc stage of segmentation, which windows of one stream mostly share.

The network normalises a window, filters it, and keeps the largest magnitude of every three outputs. Normalising only
scales an output and adds a constant, and the largest of `|y + c|` is `|middle + c| + reach`, where `middle` and `reach`
are the centre and half the width of the range of the three `y`. Those two are the same in every window that holds their
audio, so a hop computes them for its new audio only. Each depends on its own samples alone, so they are bit for bit
what a fresh start would give.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamseg.backends.cpu.graph import Graph
from streamseg.models.weights import NORM_EPSILON, SegmentationWeights
from streamseg.timebase import Floats

FILTERS, POOL = 80, 3
_TAPS, _STRIDE = 251, 10
_STEP = POOL * _STRIDE
_SPAN = _TAPS + (POOL - 1) * _STRIDE


class Filtered(NamedTuple):
    """The audio that ends at `end`, and the middle and reach of its filter outputs as `[2, 80, steps]`."""

    end: int
    audio: Floats
    ranges: Floats


class Level(NamedTuple):
    mean: float
    variance: float

    @classmethod
    def of(cls, audio: Floats) -> Self:
        centred = audio.astype(np.float64)
        mean = centred.mean()
        centred -= mean
        return cls(mean, np.einsum("i,i", centred, centred) / len(centred))


class Sinc:
    def __init__(self, weights: SegmentationWeights) -> None:
        self._gain, self._shift = float(weights.wave_norm.scale[0]), float(weights.wave_norm.shift[0])
        self._sums = weights.sinc.sum(axis=1, dtype=np.float64)
        shifted = [np.pad(weights.sinc, [(0, 0), (i, _SPAN - _TAPS - i)]) for i in range(0, _STEP, _STRIDE)]

        graph = Graph()
        # A patch is filtered without its level, whose rounding would drown quiet speech on a DC offset.
        patches, level = graph.input("patches", "steps", _SPAN), graph.input("level", "steps", 1)
        outputs = [graph.op("MatMul", patches, filters.T) for filters in shifted]
        high, low, half = graph.op("Max", *outputs), graph.op("Min", *outputs), np.array(0.5)
        middle = graph.op("Add", graph.op("Mul", graph.op("Add", high, low), half), graph.op("Mul", level, self._sums))
        reach = graph.op("Mul", graph.op("Sub", high, low), half)
        self._network = graph.compile(graph.op("Transpose", graph.op("Concat", middle, reach, axis=1)))

    def filter(self, audio: Floats, end: int, earlier: Filtered | None) -> Filtered:
        """Filter a window or its newest part, taking over what it shares with an `earlier` one."""
        steps, kept = (len(audio) - _SPAN) // _STEP + 1, 0
        ranges = np.empty((2, FILTERS, steps), np.float32)
        if earlier is not None:
            moved = (end - len(audio)) - (earlier.end - len(earlier.audio))
            shared = earlier.audio[moved:]
            aligned = moved >= 0 and moved % _STEP == 0 and len(shared) >= _SPAN
            if aligned and np.array_equal(shared, audio[: len(shared)]):
                kept = earlier.ranges.shape[2] - moved // _STEP
                ranges[..., :kept] = earlier.ranges[..., -kept:]
        if kept < steps:
            patches = sliding_window_view(audio, _SPAN)[kept * _STEP :: _STEP]
            level = patches[:, _SPAN // 2, None].copy()
            ranges[..., kept:] = self._network(patches=patches - level, level=level).reshape(2, FILTERS, -1)
        return Filtered(end, audio, ranges)

    def pooled(self, filtered: Filtered, level: Level) -> Floats:
        """The stage's output, `[80, steps]`, for audio that is normalised by `level`."""
        scale = self._gain / np.sqrt(level.variance + NORM_EPSILON)
        offsets = (self._shift / scale - level.mean) * self._sums
        middle, reach = filtered.ranges
        pooled: Floats = middle + offsets.astype(np.float32)[:, None]
        np.abs(pooled, out=pooled)
        pooled += reach
        pooled *= np.float32(abs(scale))
        return pooled
