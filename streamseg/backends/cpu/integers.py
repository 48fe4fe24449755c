"""The matrix product on 8-bit integers, for inputs that are not negative.

It reads a quarter of the bytes, and is twice as fast as floats even without VNNI, because products are summed in 16
bits. Such a sum covers `_SPAN` inputs. Each row of inputs and each output's weights get a step of their own, which
bounds the length of a span, so by the Cauchy-Schwarz inequality no sum overflows. The integers are then the same on
every processor.
"""

import numpy as np

from streamseg.backends.cpu.matrices import padded, panels
from streamseg.backends.cpu.simd import (
    LANES,
    add_partial,
    broadcast,
    dot_bytes,
    largest,
    load,
    maximum,
    multiply_add,
    pack,
    prefetch,
    store,
    to_floats,
    total,
    zeros,
)
from streamseg.jit import compiled, inner
from streamseg.timebase import Floats

CHUNK = 4 * LANES
"""This many inputs make one vector of bytes. The channels of the input must be a multiple of it."""
_SPAN = 2 * LANES
_LARGEST, _LONGEST_SPAN = 127, 178
"""Rounding lengthens a span by less than 3, and 181 squared fits in 16 bits."""
_LEAST_STEP = 1e-30
_TILE_ROWS = 4


def packed_integers(weight: Floats, bias: Floats, usual: Floats) -> Floats:
    """Pack a `weight[outputs, inputs]` with four bytes in each lane. The steps come before the biases.

    An error that is the same in every row does most harm, so the bias makes the output exact for the `usual` input.
    """
    weight = padded(weight, CHUNK)
    spans = weight.reshape(len(weight), -1, _SPAN)
    positive = np.maximum(spans, 0)  # The inputs have one sign, so the weights of either sign are bounded apart.
    squares = np.einsum("osk,osk->os", positive, positive)
    longest = np.sqrt(np.maximum(squares, np.einsum("osk,osk->os", spans, spans) - squares).max(axis=1))
    steps = np.maximum(np.abs(weight).max(axis=1) / _LARGEST, longest / _LONGEST_SPAN).clip(min=_LEAST_STEP)
    rounded, usual = np.rint(weight / steps[:, None]), padded(usual, CHUNK)
    bias = bias + np.vecdot(weight, usual) - steps * np.vecdot(rounded, usual)
    parts = rounded.astype(np.int8).view(np.uint8).reshape(len(weight), -1, 4, LANES).astype(np.uint32)
    words = parts[:, :, 0] | parts[:, :, 1] << 8 | parts[:, :, 2] << 16 | parts[:, :, 3] << 24
    return panels(words.reshape(len(weight), -1).view(np.float32).T, steps, bias)


@inner
def _quantised(x: Floats) -> Floats:
    """Return each row as bytes, followed by a vector of its step."""
    rows, channels = x.shape
    words = np.empty((rows, channels // 4 + LANES), np.float32)
    for row in range(rows):
        peaks, squares = zeros(), np.float32(0)
        for channel in range(0, channels, _SPAN):
            one, other = load(x, row, channel), load(x, row, channel + LANES)
            peaks, squares = maximum(peaks, maximum(one, other)), max(squares, total(one * one + other * other))
        step = max(largest(peaks) / _LARGEST, np.sqrt(squares) / _LONGEST_SPAN, _LEAST_STEP)
        scale = 1 / step
        for channel in range(0, channels, CHUNK):
            a, b = load(x, row, channel), load(x, row, channel + LANES)
            c, d = load(x, row, channel + 2 * LANES), load(x, row, channel + 3 * LANES)
            store(words, row, channel // 4, pack(a * scale, b * scale, c * scale, d * scale))
        store(words, row, channels // 4, step)
    return words


@compiled
def multiply_integers(x: Floats, matrix: Floats) -> Floats:
    """Multiply `x[rows, inputs]` by a matrix from `packed_integers`, and add its bias."""
    words, last = _quantised(x), len(x) - 1
    count, depth = matrix.shape[1], matrix.shape[2] - 2
    output = np.empty((len(x), count * LANES), np.float32)
    pace = LANES * LANES // (last // _TILE_ROWS + 1) + 1  # The next panel arrives while this one is used.
    for panel in range(count):
        ahead = 0
        for r0 in range(0, last + 1, _TILE_ROWS):
            r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
            s0 = s1 = s2 = s3 = zeros()
            for chunk in range(0, depth, LANES):
                p0 = p1 = p2 = p3 = zeros()
                for k in range(chunk, chunk + LANES):
                    weights = load(matrix, 0, panel, k, 0)
                    p0 = dot_bytes(p0, broadcast(words, r0, k), weights)
                    p1 = dot_bytes(p1, broadcast(words, r1, k), weights)
                    p2 = dot_bytes(p2, broadcast(words, r2, k), weights)
                    p3 = dot_bytes(p3, broadcast(words, r3, k), weights)
                s0, s1, s2, s3 = add_partial(s0, p0), add_partial(s1, p1), add_partial(s2, p2), add_partial(s3, p3)
                prefetch(matrix, 0, panel + 1, 0, ahead)
                prefetch(matrix, 0, panel + 1, 0, ahead + LANES)
                ahead += pace
            steps, bias = load(matrix, 0, panel, depth, 0), load(matrix, 0, panel, depth + 1, 0)
            for row, sums in (r0, s0), (r1, s1), (r2, s2), (r3, s3):
                store(output, row, panel * LANES, multiply_add(bias, to_floats(sums), steps * load(words, row, depth)))
    return output
