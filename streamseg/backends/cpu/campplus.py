"""CAM++.

Its head has small weights and large images, so it takes one clip at a time. Its dense blocks have 26 MB of weights and
few frames, so they take several clips, as one matrix with a row for each frame.
"""

from collections.abc import Sequence

import numpy as np

from streamseg.backends.cpu.filterbank import Filterbank
from streamseg.backends.cpu.graph import Graph, Network
from streamseg.backends.cpu.integers import IntegerBlock
from streamseg.backends.cpu.resnet import pool_and_project, residual_trunk
from streamseg.models.weights import Affine, CampPlusWeights, DenseLayer, Layer
from streamseg.timebase import Floats, Indices

_LEAST_FOLDED_SCALE = 1e-6


class CampPlus:
    """Clips of one length to `[clips, 192]`. `integers` spares the first block, whose errors the gates magnify."""

    def __init__(self, weights: CampPlusWeights, *, integers: bool = False) -> None:
        self._filterbank = Filterbank(weights.taper, weights.gain)
        self._dilations = sorted({block.dilation for block in weights.blocks})
        self._head = _head(weights)
        self._blocks = _blocks(weights, self._dilations, integers=integers)
        self._pool = pool_and_project(weights.output)

    def __call__(self, clips: Sequence[Floats]) -> Floats:
        rows = np.concatenate([self._head(log_mel=self._filterbank(clip)) for clip in clips])
        frames = len(rows) // len(clips)
        segment = np.arange(frames) // CampPlusWeights.segment_frames
        member = segment == np.arange(segment[-1] + 1)[:, None]
        rows = self._blocks(
            rows=rows,
            by_clip=np.array([len(clips), frames, -1], np.int64),
            context=(member / member.sum(axis=1, keepdims=True) + 1 / frames).astype(np.float32),
            segment=(np.arange(len(clips), dtype=np.int64)[:, None] * len(member) + segment).ravel(),
            **{f"taps{dilation}": _taps(len(clips), frames, dilation) for dilation in self._dilations},
        )
        return np.concatenate([self._pool(frames=clip) for clip in np.split(rows, len(clips))])


def _taps(clips: int, frames: int, dilation: int) -> Indices:
    """The three rows that each row's convolution reads; -1, a row of zeros, where they leave the clip."""
    times = np.arange(frames)[:, None] + [-dilation, 0, dilation]
    rows = np.arange(clips, dtype=np.int64)[:, None, None] * frames + times
    return np.where((times >= 0) & (times < frames), rows, -1).reshape(-1, 3)


def _head(weights: CampPlusWeights) -> Network:
    """`log_mel[frames, 80]` to `[ceil(frames / 2), 128]`."""
    graph = Graph()
    x = graph.op("Relu", graph.conv(residual_trunk(graph, weights.stem, weights.residuals), weights.reduce, (2, 1)))
    outputs, _, width = weights.tdnn.weight.shape
    tdnn = weights.tdnn.weight.reshape(outputs, len(weights.reduce.bias), -1, width)  # as tall as the image
    x = graph.op("Conv", x, tdnn, weights.tdnn.bias, strides=[1, 2], pads=[0, width // 2] * 2)
    return graph.compile(graph.op("Transpose", graph.reshape(graph.op("Relu", x), outputs, -1)))


def _blocks(weights: CampPlusWeights, dilations: Sequence[int], *, integers: bool) -> Network:
    graph = Graph()
    x = graph.input("rows", "rows", len(weights.tdnn.bias))
    graph.input("by_clip", 3, dtype=np.int64)  # the shape that parts the rows into clips
    graph.input("context", "segments", "frames")  # a frame's weight in the clip's mean plus a segment's mean
    graph.input("segment", "rows", dtype=np.int64)
    for dilation in dilations:
        graph.input(f"taps{dilation}", "rows", 3, dtype=np.int64)
    for index, block in enumerate(weights.blocks):
        numbers = IntegerBlock(graph, block) if integers and index else _FloatBlock(graph)
        x = numbers.store(x, slice(len(block.layers[0].norm.scale)))
        for layer in block.layers:
            new = _gated(graph, graph.op("Relu", numbers.read(x, layer.norm, layer.bottleneck)), layer, block.dilation)
            first = len(layer.norm.scale)
            x = graph.op("Concat", x, numbers.store(new, slice(first, first + len(layer.local))), axis=1)
        x = numbers.read(x, block.norm, block.transit)
    return graph.compile(graph.op("Relu", x))


def _gated(graph: Graph, y: str, layer: DenseLayer, dilation: int) -> str:
    """What a layer appends, from the output of its bottleneck."""
    taps = graph.op("Gather", graph.op("Concat", y, np.zeros((1, layer.local.shape[1])), axis=0), f"taps{dilation}")
    local = graph.op("MatMul", graph.op("Flatten", taps), layer.local.T.reshape(-1, len(layer.local)))
    context = graph.op("Flatten", graph.op("MatMul", "context", graph.op("Reshape", y, "by_clip")), axis=2)
    gate = graph.op("Sigmoid", graph.dense(graph.op("Relu", graph.dense(context, layer.squeeze)), layer.excite))
    return graph.op("Mul", local, graph.op("Gather", gate, "segment"))


class _FloatBlock:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def store(self, x: str, channels: slice) -> str:
        return x

    def read(self, x: str, norm: Affine, layer: Layer) -> str:
        """For a positive scale, `relu(scale * x + shift)` is `scale * max(x, -shift / scale) + shift`: one pass."""
        graph = self._graph
        if norm.scale.min() < _LEAST_FOLDED_SCALE:
            return graph.dense(graph.op("Relu", graph.op("Add", graph.op("Mul", x, norm.scale), norm.shift)), layer)
        bias = layer.bias + (layer.weight * norm.shift).sum(axis=1)
        return graph.dense(graph.op("Max", x, -norm.shift / norm.scale), Layer(layer.weight * norm.scale, bias))
