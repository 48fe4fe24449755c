"""ResNet34 and the built-in embedder. CAM++ shares their beginning and end."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from streamseg.backends.cpu.filterbank import Filterbank
from streamseg.backends.cpu.graph import Graph, Network
from streamseg.models.filterbank import MEL_BINS
from streamseg.models.weights import VARIANCE_FLOOR, Layer, ResidualBlock, ResNetWeights
from streamseg.timebase import Floats


def residual_trunk(graph: Graph, stem: Layer, residuals: Sequence[ResidualBlock]) -> str:
    """One clip's input `log_mel[frames, 80]` to `[1, channels, mel, time]`."""
    x = graph.input("log_mel", "frames", MEL_BINS)
    x = graph.op("Transpose", graph.op("Sub", x, graph.reduce("Mean", x, 0)))
    x = graph.op("Relu", graph.conv(graph.reshape(x, 1, 1, MEL_BINS, -1), stem))
    for block in residuals:
        y = graph.conv(graph.op("Relu", graph.conv(x, block.first, block.stride)), block.second)
        skip = x if block.shortcut is None else graph.conv(x, block.shortcut, block.stride)
        x = graph.op("Relu", graph.op("Add", y, skip))
    return x


def pool_and_project(output: Layer) -> Network:
    """One clip's `frames[time, channels]` to `[1, dimensions]`."""
    graph = Graph()
    x = graph.input("frames", "time", output.weight.shape[1] // 2)
    count = graph.op("Cast", graph.op("Shape", x, end=1), to=TensorProto.FLOAT)
    mean = graph.reduce("Mean", x, 0)
    squares = graph.reduce("SumSquare", graph.op("Sub", x, mean), 0)
    variance = graph.op("Div", squares, graph.op("Sub", count, np.array(1.0)))
    deviation = graph.op("Sqrt", graph.op("Max", variance, np.array(VARIANCE_FLOOR)))
    return graph.compile(graph.dense(graph.op("Concat", mean, deviation, axis=1), output))


class ResNet:
    """Clips to `[clips, dimensions]`."""

    def __init__(self, weights: ResNetWeights) -> None:
        self._filterbank = Filterbank(weights.taper, weights.gain)
        graph = Graph()
        x = residual_trunk(graph, weights.stem, weights.residuals)
        self._trunk = graph.compile(graph.op("Transpose", graph.reshape(x, weights.output.weight.shape[1] // 2, -1)))
        self._pool = pool_and_project(weights.output)

    def __call__(self, clips: Sequence[Floats]) -> Floats:
        return np.concatenate([self._pool(frames=self._trunk(log_mel=self._filterbank(clip))) for clip in clips])
