"""The segmentation network after its Sinc stage, for a whole window or for its newest frames alone."""

from dataclasses import dataclass

import numpy as np

from streamseg.backends.cpu.lstm import HIDDEN, OPEN_FRAMES, lstm, packed_lstm
from streamseg.backends.cpu.matrices import Matrices, activate, item, multiply, no_norm, packed, packed_norm, padded
from streamseg.backends.cpu.pooled_convolution import convolve_and_pool, transformed
from streamseg.backends.cpu.simd import LANES, load, multiply_add, square_root, store, zeros
from streamseg.jit import compiled, inner
from streamseg.models.weights import LEAKY_SLOPE, NORM_EPSILON, POWERSET, SegmentationWeights
from streamseg.timebase import Floats

_CLASSES = len(POWERSET)


@dataclass
class State:
    """The state holds what the next frames of a stream need from those before them."""

    norms: Matrices
    """The last whole window has fitted these instance norms."""
    lstm: Floats
    """It holds the forward hidden and cell states before the open frames, as `[layers, 2, HIDDEN]`."""
    features: Floats
    """This is the LSTM's input for the open frames. It is empty until a whole window has been scored."""


class Segmentation:
    def __init__(self, weights: SegmentationWeights) -> None:
        self._norms = Matrices.of([packed_norm(norm) for norm in weights.norms])
        self._convolutions = Matrices.of([transformed(conv) for conv in weights.convs])
        self._lstms = Matrices.of([matrix for layer in weights.lstm for matrix in packed_lstm(layer)])
        dense = [
            each for layer in weights.dense for each in (packed(layer.weight, layer.bias), no_norm(len(layer.bias)))
        ]
        self._dense = Matrices.of([*dense, packed(weights.classifier.weight, weights.classifier.bias)])
        self._layers, self._channels = len(weights.lstm), len(padded(weights.convs[-1].bias))

    def start(self) -> State:
        """Return the state for a whole window."""
        norms = self._norms._replace(buffer=self._norms.buffer.copy())
        return State(norms, np.zeros((self._layers, 2, HIDDEN), np.float32), np.zeros((0, self._channels), np.float32))

    def advance(self, state: State, pooled: Floats) -> Floats:
        """Return `[frames, classes]` log-probabilities for the state's open frames and for the new Sinc output."""
        new = _convolve(pooled, self._convolutions, state.norms, not len(state.features))
        features = np.concatenate([state.features, new])
        state.features = features[-OPEN_FRAMES:].copy()
        return _classify(features, self._lstms, self._dense, state.lstm)


@compiled
def _convolve(x: Floats, convolutions: Matrices, norms: Matrices, fit: bool) -> Floats:
    for index in range(len(norms.places)):
        if fit:
            _fit(item(norms, index), x)
        x = activate(x, item(norms, index), LEAKY_SLOPE)
        if index < len(convolutions.places):
            x = convolve_and_pool(x, item(convolutions, index))
    return x


@inner
def _fit(norm: Floats, x: Floats) -> None:
    """Fold the mean and the variance of each channel of `x[steps, channels]` into an instance norm's weights."""
    for channel in range(0, x.shape[1], LANES):
        mean = load(x, 0, channel)
        squares = zeros()
        for step in range(len(x)):  # This is Welford's recurrence, which is exact for a constant.
            difference = load(x, step, channel) - mean
            mean = multiply_add(mean, difference, 1 / (step + 1))
            squares = multiply_add(squares, difference * difference, step / (step + 1))
        scale = load(norm, 0, 0, 0, channel) / square_root(squares / len(x) + NORM_EPSILON)
        store(norm, 0, 0, 0, channel, scale)
        store(norm, 0, 0, 1, channel, load(norm, 0, 0, 1, channel) - mean * scale)


@compiled
def _classify(x: Floats, lstms: Matrices, dense: Matrices, states: Floats) -> Floats:
    for layer in range(len(states)):
        x = lstm(x, item(lstms, 2 * layer), item(lstms, 2 * layer + 1), states[layer])
    last = len(dense.places) - 1
    for index in range(0, last, 2):
        x = activate(multiply(x, item(dense, index)), item(dense, index + 1), LEAKY_SLOPE)
    x, output = multiply(x, item(dense, last)), np.empty((len(x), _CLASSES), np.float32)
    for frame in range(len(x)):
        peak, odds = x[frame, 0], np.float32(0)
        for index in range(_CLASSES):
            peak = max(peak, x[frame, index])
        for index in range(_CLASSES):
            odds += np.exp(x[frame, index] - peak)
        for index in range(_CLASSES):
            output[frame, index] = x[frame, index] - peak - np.log(odds)
    return output
