"""segmentation-3.0 in float64 NumPy, as `SegmentationWeights` describes it, for audio that has no golden."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, log_softmax


def normalise(x, norm):
    """Normalise over the time axis of `[windows, time, channels]`."""
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * norm.scale + norm.shift


def leaky(x):
    return np.maximum(x, 0.01 * x)


def convolve(x, weight, stride=1):
    patches = sliding_window_view(x, weight.shape[2], axis=1)[:, ::stride]
    return np.stack([np.tensordot(window, weight.astype(float), [(1, 2), (1, 2)]) for window in patches])


def pool(x):
    return sliding_window_view(x, 3, axis=1)[:, ::3].max(-1)


def lstm(x, layer, direction):
    inputs = x @ layer.input[direction].T.astype(float) + layer.bias[direction]
    recurrent = layer.recurrent[direction].T.astype(float)
    hidden, cell, output = np.zeros((len(x), 128)), 0, np.empty((*x.shape[:2], 128))
    for frame in range(x.shape[1])[:: 1 - 2 * direction]:
        i, o, f, c = np.split(inputs[:, frame] + hidden @ recurrent, 4, axis=1)
        cell = expit(f) * cell + expit(i) * np.tanh(c)
        hidden = output[:, frame] = expit(o) * np.tanh(cell)
    return output


def log_probabilities(weights, windows):
    """`[windows, 160000]` to `[windows, 589, 7]`."""
    x = normalise(np.asarray(windows, float)[..., None], weights.wave_norm)
    x = leaky(normalise(pool(np.abs(convolve(x, weights.sinc[:, None], 10))), weights.norms[0]))
    for conv, norm in zip(weights.convs, weights.norms[1:], strict=True):
        x = leaky(normalise(pool(convolve(x, conv.weight) + conv.bias), norm))
    for layer in weights.lstm:
        x = np.concatenate([lstm(x, layer, 0), lstm(x, layer, 1)], axis=2)
    for layer in weights.dense:
        x = leaky(x @ layer.weight.T + layer.bias)
    return log_softmax(x @ weights.classifier.weight.T + weights.classifier.bias, axis=2)
