"""A 3x3 convolution by Winograd's F(4x4, 3x3), as in Lavin and Gray (2016), which needs a quarter of the products.

Images are `[height, width, channels]`. Each tile of 6x6 pixels is transformed into 36 points, each point has a matrix
of its own, and the products are transformed back into 4x4 pixels. A stride of two keeps the first and the third of
those, which do not need the sixth point of that axis.
"""

import numpy as np

from streamseg.backends.cpu.matrices import multiply, panels
from streamseg.backends.cpu.simd import LANES, Vector, load, maximum, store, zeros
from streamseg.jit import compiled, inner
from streamseg.models.weights import Layer
from streamseg.timebase import Floats

_TILE, _POINTS = 4, 6
_GROUP_TILES = 12
"""The points of so many tiles stay in the cache."""
_FILTER_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


def transformed(layer: Layer, stride: tuple[int, int] = (1, 1)) -> Floats:
    """Return a packed matrix with a group for each point."""
    down, across = (_FILTER_TRANSFORM[: _POINTS + 1 - each] for each in stride)
    outputs, inputs = layer.weight.shape[:2]
    taps = layer.weight.transpose(2, 3, 1, 0).reshape(9, -1)
    points = (np.kron(down, across).astype(np.float32) @ taps).reshape(-1, inputs, outputs)
    biases = np.zeros((len(points), 1, outputs), np.float32)
    biases[len(across) + 1] = layer.bias  # Every pixel of the output takes the point (1, 1) once.
    return panels(points, biases)


@compiled
def convolve(x: Floats, matrix: Floats, stride: tuple[int, int], skip: Floats) -> Floats:
    """Convolve with a zero border of one, add `skip` unless it is empty, and apply a ReLU."""
    height, width, inputs = x.shape
    outputs, down, across = matrix.shape[1] * LANES, _POINTS + 1 - stride[0], _POINTS + 1 - stride[1]
    y = np.empty((-(-height // stride[0]), -(-width // stride[1]), outputs), np.float32)
    columns = -(-width // _TILE)
    tiles = -(-height // _TILE) * columns
    points = np.empty((_GROUP_TILES, down * across * inputs), np.float32)
    half = np.empty((_POINTS, _POINTS, LANES), np.float32)  # It holds a tile with one axis transformed.
    for first in range(0, tiles, _GROUP_TILES):
        count = min(_GROUP_TILES, tiles - first)
        for tile in range(count):
            top, left = (first + tile) // columns * _TILE - 1, (first + tile) % columns * _TILE - 1
            for channel in range(0, inputs, LANES):
                for j in range(_POINTS):
                    inside = 0 <= left + j < width
                    values = _to_points(
                        load(x, top, left + j, channel) if inside and top >= 0 else zeros(),
                        load(x, top + 1, left + j, channel) if inside else zeros(),
                        load(x, top + 2, left + j, channel) if inside and top + 2 < height else zeros(),
                        load(x, top + 3, left + j, channel) if inside and top + 3 < height else zeros(),
                        load(x, top + 4, left + j, channel) if inside and top + 4 < height else zeros(),
                        load(x, top + 5, left + j, channel) if inside and top + 5 < height else zeros(),
                    )
                    for i in range(_POINTS):
                        store(half, i, j, 0, values[i])
                for i in range(down):
                    values = _to_points(
                        load(half, i, 0, 0),
                        load(half, i, 1, 0),
                        load(half, i, 2, 0),
                        load(half, i, 3, 0),
                        load(half, i, 4, 0),
                        load(half, i, 5, 0),
                    )
                    for j in range(_POINTS):
                        if j < _POINTS - 1 or across == _POINTS:
                            store(points, tile, (i * across + j) * inputs + channel, values[j])

        products = multiply(points[:count], matrix)
        for tile in range(count):
            top = (first + tile) // columns * _TILE // stride[0]
            left = (first + tile) % columns * _TILE // stride[1]
            for channel in range(0, outputs, LANES):
                for j in range(across):
                    start, step = j * outputs + channel, across * outputs
                    pixels = _to_pixels(
                        load(products, tile, start),
                        load(products, tile, start + step),
                        load(products, tile, start + 2 * step),
                        load(products, tile, start + 3 * step),
                        load(products, tile, start + 4 * step),
                        load(products, tile, start + (down - 1) * step),
                    )
                    for i in range(_TILE):
                        store(half, i, j, 0, pixels[i])
                for row in range(top, min(top + _TILE // stride[0], y.shape[0])):
                    i = (row - top) * stride[0]
                    pixels = _to_pixels(
                        load(half, i, 0, 0),
                        load(half, i, 1, 0),
                        load(half, i, 2, 0),
                        load(half, i, 3, 0),
                        load(half, i, 4, 0),
                        load(half, i, across - 1, 0),
                    )
                    for j in range(_TILE):
                        column = left + (j if stride[1] == 1 else j // 2)
                        if (stride[1] == 1 or j % 2 == 0) and column < y.shape[1]:
                            pixel = pixels[j] + load(skip, row, column, channel) if len(skip) else pixels[j]
                            store(y, row, column, channel, maximum(pixel, 0))
    return y


@inner
def _to_points(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector) -> tuple[Vector, ...]:
    even, odd, far_even, far_odd = e - 4 * c, d - 4 * b, e - c, d - b
    first, last = 4 * (a - c) + far_even, f - d - 4 * far_odd
    return first, even + odd, even - odd, far_even + 2 * far_odd, far_even - 2 * far_odd, last


@inner
def _to_pixels(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector) -> tuple[Vector, ...]:
    even, odd, far_even, far_odd = b + c, b - c, d + e, d - e
    return a + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + f
