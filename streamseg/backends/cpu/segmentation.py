"""Segmentation after its Sinc stage, for a whole window or for its newest frames alone.

The convolutions take one window at a time, which then stays in the processor's cache. The LSTM takes several, because
a step for one window spends its time fetching the recurrent weights.
"""

from collections.abc import Sequence

import numpy as np

from streamseg.backends.cpu.graph import Graph, Network
from streamseg.backends.cpu.sinc import POOL
from streamseg.models.weights import LEAKY_SLOPE, NORM_EPSILON, Affine, Layer, SegmentationWeights
from streamseg.timebase import Floats

OPEN_FRAMES = 45
"""The forward LSTMs' states are kept this far before the end, where the layers below have heard enough after it."""
_CHANNEL_BLOCK = 16
"""ONNX Runtime pools in its blocked layout only when the channels fill whole blocks."""


class Convolutions:
    def __init__(self, weights: SegmentationWeights) -> None:
        self._norms, self._stages = weights.norms, [_stage(conv) for conv in (*weights.convs, None)]

    def __call__(self, pooled: Floats, norms: Sequence[Affine] = ()) -> tuple[Floats, list[Affine]]:
        """`pooled[80, steps]` to `[frames, 60]`, and the normalisations used: the given ones, or else its own."""
        x, used = pooled, []
        for index, stage in enumerate(self._stages):
            used.append(norm := norms[index] if norms else _fitted(self._norms[index], x))
            x = stage(x=x, scale=norm.scale, shift=norm.shift)
        return x, used


def _fitted(norm: Affine, x: Floats) -> Affine:
    """Instance normalisation of `x[channels, steps]`, as a scale and a shift for each channel."""
    mean = x.mean(axis=1, keepdims=True)
    scale = norm.scale[:, None] / np.sqrt(x.var(axis=1, keepdims=True, mean=mean) + NORM_EPSILON)
    return Affine(scale, norm.shift[:, None] - mean * scale)


def _stage(conv: Layer | None) -> Network:
    """Normalises `x[channels, steps]`. Then it convolves and pools or, after the last convolution, transposes."""
    graph = Graph()
    x, scale, shift = (graph.input(name, "channels", 1 if name != "x" else "steps") for name in ("x", "scale", "shift"))
    x = graph.op("LeakyRelu", graph.op("Add", graph.op("Mul", x, scale), shift), alpha=LEAKY_SLOPE)
    if conv is None:
        return graph.compile(graph.op("Transpose", x))
    # As images of one row: ONNX Runtime has its fast, channel-blocked kernels for two dimensions only.
    outputs, inputs, _ = conv.weight.shape
    spare = -outputs % _CHANNEL_BLOCK
    weight = np.pad(conv.weight, [(0, spare), (0, 0), (0, 0)])[:, :, None]
    x = graph.op("Conv", graph.reshape(x, 1, inputs, 1, -1), weight, np.pad(conv.bias, (0, spare)))
    x = graph.op("MaxPool", x, kernel_shape=[1, POOL], strides=[1, POOL])
    return graph.compile(graph.reshape(graph.slice(x, 1, 0, outputs), outputs, -1))


def recurrence(weights: SegmentationWeights) -> Network:
    """`features[frames, windows, 60]` to log-probabilities, `[frames * windows, 7]`.

    The forward LSTMs begin with `states[8, windows, 128]`. The second output is their states before the `OPEN_FRAMES`.
    """
    graph, hidden = Graph(), weights.lstm[0].recurrent.shape[2]
    x = graph.input("features", "frames", "windows", weights.lstm[0].input.shape[2])
    states, kept = graph.input("states", 2 * len(weights.lstm), "windows", hidden), []
    for index, lstm in enumerate(weights.lstm):
        parts = lstm.input, lstm.recurrent, np.hstack([lstm.bias, np.zeros_like(lstm.bias)])
        forward, backward = ([part[way, None] for part in parts] for way in (0, 1))
        start = (graph.slice(states, 0, row, row + 1) for row in (2 * index, 2 * index + 1))
        settled, open_ = graph.slice(x, 0, 0, -OPEN_FRAMES), graph.slice(x, 0, -OPEN_FRAMES)
        settled, *state = graph.op_with_results(3, "LSTM", settled, *forward, "", *start, hidden_size=hidden)
        open_ = graph.op("LSTM", open_, *forward, "", *state, hidden_size=hidden)
        reverse = graph.op("LSTM", x, *backward, hidden_size=hidden, direction="reverse")
        x = graph.op("Concat", graph.op("Concat", settled, open_, axis=0), reverse, axis=3)
        x = graph.op("Squeeze", x, np.array([1]))
        kept += state
    x = graph.reshape(x, -1, 2 * hidden)
    for dense in weights.dense:
        x = graph.op("LeakyRelu", graph.dense(x, dense), alpha=LEAKY_SLOPE)
    return graph.compile(graph.op("LogSoftmax", graph.dense(x, weights.classifier)), graph.op("Concat", *kept, axis=0))
