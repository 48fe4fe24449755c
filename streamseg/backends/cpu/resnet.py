"""ResNet34 and the built-in embedder. CAM++ shares their trunk and their pooling."""

import numpy as np

from streamseg.backends.cpu.filterbank import Filterbank
from streamseg.backends.cpu.matrices import Matrices, item, multiply, packed, panels
from streamseg.backends.cpu.simd import LANES, broadcast, load, maximum, multiply_add, store
from streamseg.backends.cpu.winograd import convolve, transformed
from streamseg.jit import compiled, inner
from streamseg.models.weights import VARIANCE_FLOOR, EmbedderWeights, Layer, ResNetWeights
from streamseg.timebase import Floats, Indices


class ResNet:
    """Turns a clip's samples into its embedding."""

    def __init__(self, weights: ResNetWeights) -> None:
        self._trunk, self._pooling = Trunk(weights), Pooling(weights.output)

    def __call__(self, clip: Floats) -> Floats:
        return self._pooling(self._trunk(clip).transpose(1, 2, 0))


class Trunk:
    """Takes a clip's samples through the filterbank, the stem and the residual blocks, to `[mel, time, channels]`."""

    def __init__(self, weights: EmbedderWeights) -> None:
        self._filterbank = Filterbank(weights.taper, weights.gain)
        matrices = [panels(weights.stem.weight.reshape(len(weights.stem.bias), -1).T, weights.stem.bias)]
        for block in weights.residuals:
            if block.shortcut:
                matrices.append(packed(block.shortcut.weight[..., 0], block.shortcut.bias))
            matrices += [transformed(block.first, block.stride), transformed(block.second)]
        self._matrices = Matrices.of(matrices)
        self._blocks = np.array([(*block.stride, bool(block.shortcut)) for block in weights.residuals], np.int64)

    def __call__(self, clip: Floats) -> Floats:
        log_mel = self._filterbank(clip)
        bordered = np.zeros((log_mel.shape[1] + 2, len(log_mel) + 2), np.float32)
        bordered[1:-1, 1:-1] = (log_mel - log_mel.mean(axis=0)).T
        return _trunk(bordered, self._matrices, self._blocks)


class Pooling:
    """Projects the mean and the deviation over time of `[time, *channels]` to the embedding."""

    def __init__(self, output: Layer) -> None:
        self._matrix = packed(output.weight, output.bias)

    def __call__(self, frames: Floats) -> Floats:
        deviation = np.sqrt(np.maximum(frames.var(axis=0, ddof=1), VARIANCE_FLOOR))
        statistics = np.concatenate([frames.mean(axis=0), deviation], axis=None)
        embedding: Floats = multiply(statistics[None], self._matrix)[0]
        return embedding


@compiled
def _trunk(bordered: Floats, matrices: Matrices, blocks: Indices) -> Floats:
    """Each row of `blocks` has the two strides of a residual block, and whether it has a shortcut."""
    x, index = _stem(bordered, item(matrices, 0)), 1
    for block in range(len(blocks)):
        stride, skip = (blocks[block, 0], blocks[block, 1]), x
        if blocks[block, 2]:
            skip, index = _shortcut(x, item(matrices, index), stride), index + 1
        x = convolve(x, item(matrices, index), stride, x[:0])
        x, index = convolve(x, item(matrices, index + 1), (1, 1), skip), index + 2
    return x


@inner
def _stem(bordered: Floats, matrix: Floats) -> Floats:
    """Apply a 3x3 convolution of one channel, and a ReLU."""
    y = np.empty((bordered.shape[0] - 2, bordered.shape[1] - 2, matrix.shape[1] * LANES), np.float32)
    for row in range(y.shape[0]):
        for column in range(y.shape[1]):
            for panel in range(matrix.shape[1]):
                sums = load(matrix, 0, panel, 9, 0)
                for tap in range(9):
                    pixel = broadcast(bordered, row + tap // 3, column + tap % 3)
                    sums = multiply_add(sums, pixel, load(matrix, 0, panel, tap, 0))
                store(y, row, column, panel * LANES, maximum(sums, 0))
    return y


@inner
def _shortcut(x: Floats, matrix: Floats, stride: tuple[int, int]) -> Floats:
    """Apply a 1x1 convolution."""
    height, width = -(-x.shape[0] // stride[0]), -(-x.shape[1] // stride[1])
    kept = np.empty((height * width, x.shape[2]), np.float32)
    for row in range(height):
        for column in range(width):
            for channel in range(0, x.shape[2], LANES):
                store(kept, row * width + column, channel, load(x, row * stride[0], column * stride[1], channel))
    return multiply(kept, matrix).reshape(height, width, matrix.shape[1] * LANES)
