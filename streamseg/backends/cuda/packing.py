"""Lays out the segmentation weights as the kernels read them. It needs no GPU."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamseg.errors import ModelError
from streamseg.models.weights import LEAKY_SLOPE, Affine, Layer, LstmLayer, SegmentationWeights
from streamseg.timebase import Floats

Halves: TypeAlias = NDArray[np.float16]

EMPHASIS = 0.97
"""kernels/unfold.cu emphasises high frequencies by this coefficient, and explains why."""
CONV_CHANNELS = 64
UNITS = 128
GATE_ORDER = [0, 2, 3, 1]
GATE_SCALES = np.array([0.5, 0.5, 1, 0.5], np.float32)
"""kernels/lstm.cuh takes the model's gates in this order, and scaled by these factors."""


def halves(values: NDArray[Any]) -> Halves:
    """Round to FP16, and refuse what does not fit."""
    largest, limit = max(values.max(), -values.min()), np.finfo(np.float16).max
    if not largest <= limit:
        raise ModelError(
            f"A model has a weight of {largest:.3g}, and the GPU's FP16 holds at most {limit:.0f}.",
            "Check that the model files are the published ones, or use --device cpu.",
        )
    return values.astype(np.float16, order="C")


def fragments(matrix: NDArray[Any], tiles: int) -> Halves:
    """Lay out `[outputs, inputs]` for warps that hold `8 * tiles` outputs each (kernels/warp_weights.cuh)."""
    outputs, inputs = matrix.shape
    # share, tile, lane / 4, step, register, lane % 4, value of a pair
    split = halves(matrix).reshape(outputs // (8 * tiles), tiles, 8, inputs // 16, 2, 4, 2)
    return split.transpose(0, 3, 1, 2, 5, 4, 6)


def sinc(weights: SegmentationWeights) -> tuple[Halves, Floats]:
    """Return the filters, with the waveform norm's scale in them, and what its shift adds to each.

    The kernel sees one plain sample and then e[n] = x[n] - EMPHASIS * x[n - 1]. Putting x[n] = e[n] +
    EMPHASIS * x[n - 1] into the sum, from its last tap to its first, gives taps for these with the same result.
    """
    taps = _padded(weights.sinc.astype(np.float64) * weights.wave_norm.scale, 80, 256)
    for tap in reversed(range(255)):
        taps[:, tap] += EMPHASIS * taps[:, tap + 1]
    offsets = weights.sinc.sum(axis=1, dtype=np.float64) * weights.wave_norm.shift
    return fragments(taps, 5), offsets.astype(np.float32)


def norm(affine: Affine, rest: Floats | float = 0) -> Floats:
    """Stack the scale, the shift, and what to subtract after the LeakyReLU (kernels/instance_norm.cuh)."""
    rows = np.stack([affine.scale, affine.shift, np.full_like(affine.shift, rest)])
    return _padded(rows, 3, max(len(affine.shift), CONV_CHANNELS))


def norm_before_conv(affine: Affine) -> Floats:
    """Lay out a norm so that silence gives zero. That only adds a constant, which the next norm removes."""
    return norm(affine, np.maximum(affine.shift, LEAKY_SLOPE * affine.shift))


def conv(layer: Layer) -> Halves:
    _, channels, taps = layer.weight.shape
    weight = _padded(layer.weight, CONV_CHANNELS, max(channels, CONV_CHANNELS), taps)
    return fragments(weight.transpose(0, 2, 1).reshape(CONV_CHANNELS, -1), 2)


def lstm_input(layer: LstmLayer) -> tuple[Halves, Floats]:
    """Return the input weights and biases, for outputs in the order direction, unit, gate."""
    # Column 2q + j of a warp's tile t, which lane q holds, becomes its output 8q + 2t + j.
    order = np.arange(8 * UNITS).reshape(-1, 4, 4, 2).transpose(0, 2, 1, 3).ravel()
    matrix = _by_unit(layer.input).reshape(8 * UNITS, -1)[order]
    biases = _by_unit(layer.bias[..., None]).ravel()[order]
    halves(biases)  # The gates are stored in FP16, so the biases must fit it.
    return fragments(_padded(matrix, len(matrix), max(matrix.shape[1], CONV_CHANNELS)), 4), biases


def lstm_recurrent(layer: LstmLayer) -> Halves:
    """Return the recurrent weights in the order in which `UnitWeights` (kernels/lstm.cuh) reads them."""
    # direction, unit, pair of gates, gate, quarter, lane % 4, step of the quarter, register, value of a pair
    split = halves(_by_unit(layer.recurrent)).reshape(2, UNITS, 2, 2, 4, 4, 2, 2, 2)
    return split.transpose(0, 1, 2, 4, 6, 5, 7, 3, 8)


def head(weights: SegmentationWeights) -> tuple[Halves, Halves, Halves, Floats]:
    """Return both dense layers, the classifier, and all their biases (kernels/classify.cu)."""
    first, second = weights.dense
    classes = _padded(weights.classifier.weight, 8, UNITS)
    classifier = fragments(np.concatenate([classes, classes - halves(classes)]), 2)
    biases = np.concatenate([first.bias, second.bias, _padded(weights.classifier.bias, 16)])
    return fragments(first.weight, 2), fragments(second.weight, 2), classifier, biases


def _by_unit(rows: Floats) -> Floats:
    """Reshape `[2, 4 * 128, n]` as `[2, 128, 4, n]`, with the gates ordered and scaled."""
    return rows.reshape(2, 4, UNITS, -1)[:, GATE_ORDER].transpose(0, 2, 1, 3) * GATE_SCALES[:, None]


def _padded(values: NDArray[Any], *shape: int) -> NDArray[Any]:
    return np.pad(values, [(0, wanted - size) for wanted, size in zip(shape, values.shape, strict=True)])
