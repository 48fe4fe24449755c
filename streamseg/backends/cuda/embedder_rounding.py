"""Prepares CAM++'s weights so that FP16 costs as little accuracy as it can, and no time.

Its gates magnify any error that is the same in every frame, on a few clips a hundredfold. Such errors come from
rounding a weight or a shift that meets a steady input, and each function here removes one source of them.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from streamseg.backends.cuda.packing import halves
from streamseg.models.weights import Affine, CampPlusWeights, DenseBlock, DenseLayer, Layer
from streamseg.timebase import Floats

NORM_FACTORS = np.linspace(1, 0.5, 16, endpoint=False, dtype=np.float32)[:, None]
"""`fit_norm` tries these factors. The best of the 16 leaves about a sixteenth of the error."""
Reader = TypeVar("Reader", DenseLayer, DenseBlock)


def round_taps(weight: Floats) -> Floats:
    """Round `[outputs, inputs, *taps]` to FP16's values, keeping each sum over the taps: its answer to a steady input.

    Each tap's error is passed on to the next smaller one, whose steps are finer.
    """
    taps = weight.reshape(len(weight) * weight.shape[1], -1).copy()
    rows, carried = np.arange(len(taps)), np.zeros(len(taps), np.float32)
    for tap in np.argsort(-np.abs(taps)).T:
        wanted = taps[rows, tap] + carried
        taps[rows, tap] = rounded = _rounded(wanted)
        carried = wanted - rounded
    return taps.reshape(weight.shape)


def round_convolutions(weights: CampPlusWeights) -> CampPlusWeights:
    """Apply `round_taps` up to the end of the first dense block. Errors after that are not magnified."""

    def rounded(layer: Layer) -> Layer:
        return replace(layer, weight=round_taps(layer.weight))

    residuals = tuple(
        replace(each, first=rounded(each.first), second=rounded(each.second)) for each in weights.residuals
    )
    first, *others = weights.blocks
    first = replace(first, layers=tuple(replace(layer, local=round_taps(layer.local)) for layer in first.layers))
    reduce, tdnn = rounded(weights.reduce), rounded(weights.tdnn)
    return replace(weights, residuals=residuals, reduce=reduce, tdnn=tdnn, blocks=(first, *others))


def centre_tdnn(weights: CampPlusWeights) -> tuple[CampPlusWeights, Floats]:
    """Centre the TDNN layer's output on zero. Return the new weights, and the floor that replaces that layer's ReLU.

    The network's result stays the same. The layer's channels vary little around a large level, which would use up
    FP16's digits. The norms that read a channel cross zero near that level.
    """
    first, *others = weights.blocks
    width = len(weights.tdnn.bias)
    scales = np.array([layer.norm.scale[:width] for layer in first.layers])
    shifts = np.array([layer.norm.shift[:width] for layer in first.layers])
    level = _rounded(-(scales * shifts).sum(0) / ((scales**2).sum(0) + 1e-6))

    def shifted(reader: Reader) -> Reader:
        shift = reader.norm.shift.copy()
        shift[:width] += reader.norm.scale[:width] * level
        return replace(reader, norm=replace(reader.norm, shift=shift))

    first = replace(shifted(first), layers=tuple(shifted(layer) for layer in first.layers))
    return replace(weights, tdnn=replace(weights.tdnn, bias=weights.tdnn.bias - level), blocks=(first, *others)), -level


def fit_norm(norm: Affine) -> tuple[Affine, Floats]:
    """Multiply each channel of `norm` by a factor that puts both its scale and its shift on FP16's values.

    A positive factor passes through the ReLU, so the caller divides the next weights by it.
    """
    scales = _rounded(norm.scale * NORM_FACTORS)
    factors = np.divide(scales, norm.scale, out=np.ones_like(scales), where=scales != 0)
    shifts = _rounded(norm.shift * factors)
    best = np.abs(shifts / factors - norm.shift).argmin(0), np.arange(len(norm.scale))
    return Affine(scales[best], shifts[best]), factors[best]


def _rounded(values: Floats) -> Floats:
    return halves(values).astype(np.float32)
