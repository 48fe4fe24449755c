"""A dense block of CAM++ on 8-bit integers: a quarter of the weights to fetch for each clip.

A channel is rounded once, in steps of a fixed share of its deviation in training. So no clip affects another's bits.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamseg.backends.cpu.graph import Graph
from streamseg.models.tensors import Doubles
from streamseg.models.weights import Affine, DenseBlock, Layer

STEPS_PER_DEVIATION = 13
MEAN = 100
"""The integer of a channel's mean. The ReLUs cut off the low side, so the high side gets more room."""
MOST_PAIR = 127
"""Processors without VNNI add two neighbouring products in 16 bits. With such weights that never overflows."""
_DOMAIN, _ONE = "com.microsoft", np.array(1.0)


class IntegerBlock:
    def __init__(self, graph: Graph, block: DenseBlock) -> None:
        self._graph, self._means = graph, block.means.astype(np.float64)
        self._steps = block.deviations.astype(np.float64) / STEPS_PER_DEVIATION

    def store(self, x: str, channels: slice) -> str:
        graph = self._graph
        x = graph.op("Mul", graph.op("Sub", x, self._means[channels]), 1 / self._steps[channels])
        return graph.op("QuantizeLinear", x, _ONE, _byte(MEAN))

    def read(self, x: str, norm: Affine, layer: Layer) -> str:
        """`layer(relu(norm(x)))` in floats. The norm goes into the weights, and the ReLU becomes a bound."""
        means, steps = self._means[: len(norm.scale)], self._steps[: len(norm.scale)]
        slopes, offsets = norm.scale * steps, norm.scale * means + norm.shift
        crossings = -offsets / np.where(slopes, slopes, np.inf)  # in steps from the mean
        bounds = np.rint(crossings + MEAN).clip(0, 255)
        moves = np.where(slopes < 0, 255 - bounds, -bounds)  # each bound to where a sum saturates
        x = self._add(x, moves.clip(max=0))
        if moves.max() > 0:
            x = self._add(x, moves.clip(min=0))

        weight = layer.weight * slopes
        units = np.abs(weight).reshape(len(weight), -1, 2).sum(axis=2).max(axis=1) / MOST_PAIR
        rounded = np.rint(weight / units[:, None])
        # An error that is the same in every frame does most harm, so the bias restores the output for a usual input.
        usual = np.maximum(offsets + slopes * _usual(crossings, slopes), 0)
        usual_integers = _usual(bounds - MEAN, slopes) + MEAN + moves
        bias = layer.bias + np.vecdot(layer.weight, usual) - units * np.vecdot(rounded, usual_integers)
        operands = rounded.T.astype(np.int8), _ONE, units, _byte(0), np.zeros(len(units), np.int8), bias
        return self._graph.op("MatMulIntegerToFloat", x, *operands, domain=_DOMAIN)

    def _add(self, x: str, moves: Doubles) -> str:
        """A sum that saturates at 0 and 255. The `moves` have one sign."""
        zero = -moves.min(initial=0)
        operands = _ONE, _byte(0), _byte(moves + zero), _ONE, _byte(zero), _ONE, _byte(0)
        return self._graph.op("QLinearAdd", x, *operands, domain=_DOMAIN)


def _byte(values: ArrayLike) -> NDArray[np.uint8]:
    return np.asarray(values).astype(np.uint8)


def _usual(bounds: Doubles, slopes: Doubles) -> Doubles:
    """About the mean of a normal channel within its bound: a floor where the slope is positive, else a ceiling."""
    width = np.copysign(STEPS_PER_DEVIATION / 1.7, slopes)
    usual: Doubles = width * np.logaddexp(0, bounds / width)
    return usual
