"""Weights laid out for the processor, and the matrix product that does most of the networks' arithmetic.

A packed matrix is `[groups, panels, inputs + 1, LANES]`. A panel holds the weights of `LANES` outputs, input by input,
and then their biases. Each group has inputs and outputs of its own, as in a grouped convolution.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.cpu.simd import LANES, broadcast, load, maximum, multiply_add, prefetch, store
from streamseg.jit import compiled, inner
from streamseg.models.weights import Affine
from streamseg.timebase import Floats, Indices

_BLOCK_ROWS = 60
"""This many rows of the input stay in the cache while all the panels pass."""
_TILE_ROWS = 6
"""The sums of so many rows fill the registers of AVX2 and of NEON."""


def padded(array: NDArray[Any], multiple: int = LANES, axis: int = -1) -> NDArray[Any]:
    """Return the array with zeros that bring the length of an axis to a multiple."""
    shape = list(array.shape)
    shape[axis] = -shape[axis] % multiple
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis) if shape[axis] else array


def _aligned(size: int) -> Floats:
    """Return an empty array in which no vector straddles two cache lines."""
    spacious = np.empty(size + LANES, np.float32)
    return spacious[-spacious.ctypes.data // 4 % LANES :][:size]


def panels(*parts: NDArray[Any]) -> Floats:
    """Pack the rows of some `[groups, rows, outputs]` or `[rows, outputs]` arrays, such as weights and a bias."""
    grouped = [padded(np.array(part, copy=None, ndmin=3)) for part in parts]
    split = [part.reshape(*part.shape[:2], -1, LANES).swapaxes(1, 2) for part in grouped]
    groups, count = split[0].shape[:2]
    output = _aligned(sum(part.size for part in split)).reshape(groups, count, -1, LANES)
    return np.concatenate(split, axis=2, out=output)


def packed(weight: NDArray[Any], bias: NDArray[Any] | None = None) -> Floats:
    """Pack a `weight[outputs, inputs]`, or a convolution's `weight[outputs, inputs, taps]`."""
    rows = weight.T.reshape(-1, len(weight))
    return panels(rows, np.zeros(len(weight), np.float32) if bias is None else bias)


def packed_norm(norm: Affine, multiple: int = LANES) -> Floats:
    """Return a `[1, 1, 2, channels]` array of scales and shifts, for `activate`."""
    return padded(np.array([[[norm.scale, norm.shift]]], np.float32), multiple)


def no_norm(channels: int) -> Floats:
    return packed_norm(Affine(np.ones(channels, np.float32), np.zeros(channels, np.float32)))


class Matrices(NamedTuple):
    """This keeps four-dimensional arrays in one buffer.

    A whole network is then one call without the interpreter lock.
    """

    buffer: Floats
    places: Indices
    """Each row has an array's start, its stop and its shape."""

    @classmethod
    def of(cls, arrays: Sequence[Floats]) -> Self:
        spans = itertools.pairwise(itertools.accumulate((array.size for array in arrays), initial=0))
        places = np.array([(*span, *array.shape) for span, array in zip(spans, arrays, strict=True)], np.int64)
        return cls(np.concatenate(arrays, axis=None, out=_aligned(places[-1, 1])), places)


@inner
def item(matrices: Matrices, index: int) -> Floats:
    place = matrices.places[index]
    return matrices.buffer[place[0] : place[1]].reshape(place[2], place[3], place[4], place[5])


@compiled
def multiply(x: Floats, matrix: Floats) -> Floats:
    """Multiply `x[rows, channels]` by a packed matrix, and add its bias. No row's result depends on its position.

    A matrix with more inputs than `x` has channels reads on into the next rows, so it is a convolution without padding.
    """
    groups, count, inputs = matrix.shape[0], matrix.shape[1], matrix.shape[2] - 1
    rows = len(x) - (groups * inputs - 1) // x.shape[1]
    output = np.empty((rows, groups * count * LANES), np.float32)
    for first in range(0, rows, _BLOCK_ROWS):
        last = min(first + _BLOCK_ROWS, rows) - 1
        pace = LANES // ((last - first) // _TILE_ROWS + 1) + 1  # The next panel arrives while this one is used.
        for group in range(groups):
            for panel in range(count):
                start, column, ahead = group * inputs, (group * count + panel) * LANES, 0
                for r0 in range(first, last + 1, _TILE_ROWS):
                    r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
                    r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
                    s0 = s1 = s2 = s3 = s4 = s5 = load(matrix, group, panel, inputs, 0)
                    for k in range(inputs):
                        weights = load(matrix, group, panel, k, 0)
                        s0 = multiply_add(s0, weights, broadcast(x, r0, start + k))
                        s1 = multiply_add(s1, weights, broadcast(x, r1, start + k))
                        s2 = multiply_add(s2, weights, broadcast(x, r2, start + k))
                        s3 = multiply_add(s3, weights, broadcast(x, r3, start + k))
                        s4 = multiply_add(s4, weights, broadcast(x, r4, start + k))
                        s5 = multiply_add(s5, weights, broadcast(x, r5, start + k))
                        prefetch(matrix, group, panel + 1, 0, ahead)
                        ahead += pace
                    store(output, r0, column, s0)
                    store(output, r1, column, s1)
                    store(output, r2, column, s2)
                    store(output, r3, column, s3)
                    store(output, r4, column, s4)
                    store(output, r5, column, s5)
    return output


@inner
def activate(x: Floats, norm: Floats, slope: float) -> Floats:
    """Scale and shift the channels of `x[rows, channels]` that the norm has, and apply a leaky ReLU."""
    output = np.empty((len(x), norm.shape[3]), np.float32)
    for row in range(len(x)):
        for channel in range(0, norm.shape[3], LANES):
            value = multiply_add(load(norm, 0, 0, 1, channel), load(norm, 0, 0, 0, channel), load(x, row, channel))
            store(output, row, channel, maximum(value, value * slope))
    return output
