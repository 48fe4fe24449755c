"""A bidirectional LSTM layer for one window.

A step spends its time on fetching the recurrent weights, so those and the state that they multiply are 16-bit integers.
Their rounding is about that of float16.
"""

import numpy as np

from streamseg.backends.cpu.activations import sigmoid, tanh
from streamseg.backends.cpu.matrices import multiply, packed, padded
from streamseg.backends.cpu.simd import (
    LANES,
    broadcast,
    dot_shorts,
    load,
    multiply_add,
    pack,
    prefetch,
    store,
    to_floats,
    zeros,
)
from streamseg.jit import inner
from streamseg.models.weights import LstmLayer
from streamseg.timebase import Floats

HIDDEN = 128
OPEN_FRAMES = 45
"""The forward state is kept this far before the end, where the layers below have had enough audio after it."""
_GATES, _PAIRS = 4, HIDDEN // 2
_STATE_SCALE = 2**13
"""This integer stands for a state of 1."""


def packed_lstm(layer: LstmLayer) -> list[Floats]:
    """Return the input matrix, and the recurrent one as `[directions, parts of the units, pairs + 1, gates * LANES]`.

    Each lane of the recurrent matrix has the weights of two inputs, `LANES` apart. Its last row has their steps.
    """
    inputs = padded(layer.input.reshape(2 * _GATES * HIDDEN, -1))
    sizes = np.abs(layer.recurrent)
    # No weight overflows 16 bits, and no sum overflows 32.
    steps = np.maximum(sizes.max(axis=2) / 32_000, sizes.sum(axis=2) * _STATE_SCALE / 2e9).clip(min=1e-30)
    rounded = np.rint(layer.recurrent / steps[..., None]).astype(np.int16)
    pairs = rounded.reshape(2, _GATES * HIDDEN, -1, 2, LANES).swapaxes(3, 4).reshape(rounded.shape).view(np.float32)
    rows = np.concatenate([pairs, steps[..., None] / _STATE_SCALE], axis=2).reshape(2, _GATES, -1, LANES, _PAIRS + 1)
    return [
        packed(inputs, layer.bias.ravel()),
        rows.transpose(0, 2, 4, 1, 3).reshape(2, -1, _PAIRS + 1, _GATES * LANES),
    ]


@inner
def lstm(x: Floats, inputs: Floats, recurrent: Floats, kept: Floats) -> Floats:
    """Turn `x[frames, channels]` into `[frames, 2 * HIDDEN]`.

    The forward direction starts from the hidden and cell states in `kept[2, HIDDEN]`, and leaves there the ones that it
    has before the `OPEN_FRAMES`.
    """
    frames, projected = len(x), multiply(x, inputs)
    output = np.empty((frames, 2 * HIDDEN), np.float32)
    state, pairs = np.empty((2, HIDDEN), np.float32), np.empty((1, _PAIRS), np.float32)
    for backward in range(2):
        for start in range(0, 2 * HIDDEN, LANES):
            store(state, 0, start, zeros() if backward else load(kept, 0, start))
        for step in range(frames):
            if not backward and step == frames - OPEN_FRAMES:
                for start in range(0, 2 * HIDDEN, LANES):
                    store(kept, 0, start, load(state, 0, start))
            for pair in range(0, _PAIRS, LANES):
                one, other = load(state, 0, 2 * pair), load(state, 0, 2 * pair + LANES)
                store(pairs, 0, pair, pack(one * _STATE_SCALE, other * _STATE_SCALE))
            frame, direction = (frames - 1 - step, -1) if backward else (step, 1)
            for part in range(HIDDEN // LANES):
                for gate in range(_GATES):
                    prefetch(projected, frame + direction, (backward * _GATES + gate) * HIDDEN + part * LANES)
                i = o = f = c = zeros()
                for pair in range(_PAIRS):
                    hidden = broadcast(pairs, 0, pair)
                    i = dot_shorts(i, hidden, load(recurrent, backward, part, pair, 0))
                    o = dot_shorts(o, hidden, load(recurrent, backward, part, pair, LANES))
                    f = dot_shorts(f, hidden, load(recurrent, backward, part, pair, 2 * LANES))
                    c = dot_shorts(c, hidden, load(recurrent, backward, part, pair, 3 * LANES))
                for gate, sums in (0, i), (1, o), (2, f), (3, c):
                    column = (backward * _GATES + gate) * HIDDEN + part * LANES
                    steps = load(recurrent, backward, part, _PAIRS, gate * LANES)
                    store(
                        projected, frame, column, multiply_add(load(projected, frame, column), to_floats(sums), steps)
                    )
            for unit in range(0, HIDDEN, LANES):
                column = backward * _GATES * HIDDEN + unit
                cell = sigmoid(load(projected, frame, column + 2 * HIDDEN)) * load(state, 1, unit)
                cell += sigmoid(load(projected, frame, column)) * tanh(load(projected, frame, column + 3 * HIDDEN))
                hidden = sigmoid(load(projected, frame, column + HIDDEN)) * tanh(cell)
                store(state, 0, unit, hidden)
                store(state, 1, unit, cell)
                store(output, frame, backward * HIDDEN + unit, hidden)
    return output
