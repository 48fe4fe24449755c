"""A convolution of five taps and the max pool after it, by Winograd's F(3, 5): seven products instead of fifteen.

The three outputs that a pool compares are one tile. Its seven inputs are transformed into seven points, each point has
a matrix of its own, and the products are transformed back.
"""

import numpy as np

from streamseg.backends.cpu.matrices import multiply, padded, panels
from streamseg.backends.cpu.simd import LANES, load, maximum, multiply_add, store, zeros
from streamseg.jit import inner
from streamseg.models.tensors import Doubles
from streamseg.models.weights import Layer
from streamseg.timebase import Floats

POOL, _TAPS = 3, 5
_POINTS = POOL + _TAPS - 1
_GROUP_TILES = 30
"""The points of so many tiles stay in the cache."""


def _evaluation(coefficients: int) -> Doubles:
    """Return the matrix that evaluates a polynomial at six numbers and at infinity."""
    return np.vstack([np.vander([1, 0, -1, 2, -2, 0.5], coefficients, increasing=True), np.eye(coefficients)[-1]])


_TO_POINTS = np.ascontiguousarray(np.linalg.inv(_evaluation(_POINTS)).T.round(12), np.float32)
_TO_OUTPUTS = np.ascontiguousarray(_evaluation(POOL).T, np.float32)


def transformed(layer: Layer) -> Floats:
    """Return a packed matrix with a group for each point."""
    biases = np.zeros((_POINTS, 1, len(layer.bias)))
    biases[0] = layer.bias  # Every output takes the first point once.
    return panels(np.einsum("pt,oit->pio", _evaluation(_TAPS), padded(layer.weight, axis=1)), biases)


@inner
def convolve_and_pool(x: Floats, matrix: Floats) -> Floats:
    """`x[steps, channels]` has no border, so the result has `(steps - 4) // 3` rows."""
    inputs, outputs = x.shape[1], matrix.shape[1] * LANES
    pooled = np.empty(((len(x) - _TAPS + 1) // POOL, outputs), np.float32)
    for first in range(0, len(pooled), _GROUP_TILES):
        points = np.empty((min(_GROUP_TILES, len(pooled) - first), _POINTS * inputs), np.float32)
        for tile in range(len(points)):
            for channel in range(0, inputs, LANES):
                for point in range(_POINTS):
                    sums = zeros()
                    for step in range(_POINTS):
                        if _TO_POINTS[point, step]:
                            value = load(x, (first + tile) * POOL + step, channel)
                            sums = multiply_add(sums, value, _TO_POINTS[point, step])
                    store(points, tile, point * inputs + channel, sums)
        products = multiply(points, matrix)
        for tile in range(len(points)):
            for channel in range(0, outputs, LANES):
                peak = zeros()
                for step in range(POOL):
                    sums = zeros()
                    for point in range(_POINTS):
                        if _TO_OUTPUTS[step, point]:
                            value = load(products, tile, point * outputs + channel)
                            sums = multiply_add(sums, value, _TO_OUTPUTS[step, point])
                    peak = maximum(peak, sums) if step else sums
                store(pooled, first + tile, channel, peak)
    return pooled
