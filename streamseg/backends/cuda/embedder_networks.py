"""CAM++ and the ResNets as chains of kernels, from the rings to the embeddings."""

import math

import numpy as np

from streamseg.backends.cuda.device import Device, DeviceArray
from streamseg.backends.cuda.embedder_dense import DenseBlocks
from streamseg.backends.cuda.embedder_layers import Convolution, Filterbank, Pooling, Projection, Stem
from streamseg.backends.cuda.embedder_layout import channels_last
from streamseg.backends.cuda.embedder_rounding import centre_tdnn, round_convolutions
from streamseg.models.filterbank import MEL_BINS
from streamseg.models.weights import BuiltinWeights, CampPlusWeights, EmbedderWeights, Layer, ResNetWeights
from streamseg.timebase import Floats, Indices

WORKSPACE_FRAMES = 64 * 120
"""One pass holds this many filterbank frames. 64 of the diarizer's clips keep a large card busy, and take 80 MB."""
COMMON_FILES = "fbank", "stem", "pooling", "projection"


def clips_per_pass(frames: int) -> int:
    """Return how many clips the workspace holds. Strides round each length up to a multiple of eight frames."""
    return WORKSPACE_FRAMES // (math.ceil(frames / 8) * 8)


class _Front:
    """Runs the filterbank, stem and residual blocks that every network begins with, in two buffers that take turns."""

    def __init__(self, device: Device, weights: EmbedderWeights, file: str) -> None:
        self._filterbank = Filterbank(device, weights.taper, weights.gain)
        self._stem = Stem(device, weights.stem)
        self._blocks = []
        self.bands = MEL_BINS
        for block in weights.residuals:
            first = Convolution(device, file, block.first, self.bands, block.stride, block.shortcut)
            self.bands = first.bands
            self._blocks.append((first, Convolution(device, file, block.second, self.bands), bool(block.shortcut)))
        self._features = device.zeros(WORKSPACE_FRAMES * MEL_BINS, np.float32)
        self._buffers = [device.zeros(WORKSPACE_FRAMES * MEL_BINS * len(weights.stem.bias), np.float16) for _ in (0, 1)]

    def __call__(self, table: Indices, frames: int) -> tuple[DeviceArray, DeviceArray, int]:
        """Return the output, a buffer that is free, and the output's frames."""
        clips, (source, free) = len(table), self._buffers
        self._filterbank(table, self._features, frames)
        self._stem(self._features, source, clips, frames)
        for first, second, has_shortcut in self._blocks:
            if has_shortcut:
                # A strided block halves the data, so both results fit in the free buffer.
                middle = free[len(free) // 2 :]
                frames = first(source, middle, clips, frames, shortcut=free)
                source, free = free, source
            else:
                middle = free
                first(source, middle, clips, frames)
            second(middle, source, clips, frames, residual=source)
        return source, free, frames


class CampPlus:
    def __init__(self, device: Device, weights: CampPlusWeights) -> None:
        file = "conv2d_campplus"
        device.load(file, "dense_blocks", *COMMON_FILES)
        weights, floor = centre_tdnn(round_convolutions(weights))
        self._front = _Front(device, weights, file)
        self._reduce = Convolution(device, file, weights.reduce, self._front.bands, (2, 1))
        tdnn = Layer(channels_last(weights.tdnn.weight, self._reduce.bands)[:, :, None], weights.tdnn.bias)
        self._tdnn = Convolution(device, file, tdnn, 1, (1, 2), floor=floor)
        self._dense = DenseBlocks(device, weights.blocks)
        self._pooling = Pooling(device, self._dense.pitch - self._dense.result)
        self._projection = Projection(device, weights.output)

    def __call__(self, table: Indices, frames: int, embeddings: Floats) -> None:
        """Queue one pass. `table` has a row for each clip (kernels/fbank.cu); it and `embeddings` are pinned."""
        clips, pitch = len(table), self._dense.pitch
        source, reduced, frames = self._front(table, frames)
        self._reduce(source, reduced, clips, frames)
        board, statistics = source, reduced
        self._dense.clear(board, clips, math.ceil(frames / 2))
        frames = self._tdnn(reduced, board, clips, frames, pitch=pitch)
        self._dense(board, clips, frames)
        self._pooling(board[self._dense.result :], statistics, clips, frames, pitch)
        self._projection(statistics, embeddings, clips)


class ResNet:
    def __init__(self, device: Device, weights: ResNetWeights) -> None:
        file = "conv2d_builtin" if isinstance(weights, BuiltinWeights) else "conv2d_resnet34"
        device.load(file, *COMMON_FILES)
        self._front = _Front(device, weights, file)
        means, deviations = (channels_last(part, self._front.bands) for part in np.hsplit(weights.output.weight, 2))
        self._channels = means.shape[1]
        self._pooling = Pooling(device, self._channels)
        self._projection = Projection(device, Layer(np.hstack([means, deviations]), weights.output.bias))

    def __call__(self, table: Indices, frames: int, embeddings: Floats) -> None:
        """Queue one pass, with the arguments that `CampPlus` takes."""
        source, statistics, frames = self._front(table, frames)
        self._pooling(source, statistics, len(table), frames, self._channels)
        self._projection(statistics, embeddings, len(table))
