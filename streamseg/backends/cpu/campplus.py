"""CAM++: a trunk of two-dimensional convolutions, and then dense blocks on a matrix with a row for each frame."""

import numpy as np

from streamseg.backends.cpu.activations import sigmoid
from streamseg.backends.cpu.integers import CHUNK, multiply_integers, packed_integers
from streamseg.backends.cpu.matrices import Matrices, activate, item, multiply, no_norm, packed, packed_norm
from streamseg.backends.cpu.resnet import Pooling, Trunk
from streamseg.backends.cpu.simd import LANES, load, multiply_add, store, zeros
from streamseg.backends.cpu.winograd import convolve, transformed
from streamseg.jit import compiled, inner
from streamseg.models.weights import Affine, CampPlusWeights, DenseBlock, Layer
from streamseg.timebase import Floats

_REDUCE_STRIDE, _TDNN_STRIDE = (2, 1), 2
_SEGMENT_FRAMES = CampPlusWeights.segment_frames
_LAYER_ARRAYS = 7
"""A dense layer has so many arrays in its block's `Matrices`."""


class CampPlus:
    """Turns a clip's samples into its embedding. With `integers`, the dense blocks work on 8 bits."""

    def __init__(self, weights: CampPlusWeights, *, integers: bool = False) -> None:
        self._trunk, self._pooling, self._integers = Trunk(weights), Pooling(weights.output), integers
        self._reduce = transformed(weights.reduce, _REDUCE_STRIDE)
        outputs, _, self._tdnn_taps = weights.tdnn.weight.shape
        by_mel = weights.tdnn.weight.reshape(outputs, len(weights.reduce.bias), -1, self._tdnn_taps).swapaxes(1, 2)
        self._tdnn = packed(by_mel.reshape(weights.tdnn.weight.shape), weights.tdnn.bias)
        self._blocks = [(_matrices(block, integers=integers), block.dilation) for block in weights.blocks]

    def __call__(self, clip: Floats) -> Floats:
        image = self._trunk(clip)
        image = convolve(image, self._reduce, _REDUCE_STRIDE, image[:0])
        mel, frames, channels = image.shape
        border = self._tdnn_taps // 2
        bordered = np.zeros((frames + frames % _TDNN_STRIDE + 2 * border, mel, channels), np.float32)
        bordered[border : border + frames] = image.swapaxes(0, 1)
        x = np.maximum(multiply(bordered.reshape(-1, _TDNN_STRIDE * mel * channels), self._tdnn), 0)
        for matrices, dilation in self._blocks:
            x = _dense_block(x, matrices, dilation, self._integers)
        return self._pooling(np.maximum(x, 0))


def _matrices(block: DenseBlock, *, integers: bool) -> Matrices:
    """Pack each layer's arrays in the order in which `_dense_block` takes them, and then those of the transit."""

    def projection(norm: Affine, layer: Layer) -> list[Floats]:
        if not integers:
            return [packed_norm(norm), packed(layer.weight, layer.bias)]
        count = len(norm.scale)
        means = norm.scale * block.means[:count] + norm.shift
        widths = np.abs(norm.scale * block.deviations[:count]) / 1.7 + 1e-9
        usual = widths * np.logaddexp(0, means / widths)  # This is about the mean of a normal variable's ReLU.
        return [packed_norm(norm, CHUNK), packed_integers(layer.weight, layer.bias, usual)]

    arrays = []
    for layer in block.layers:
        taps = np.concatenate(np.moveaxis(layer.local, 2, 0))  # The outputs of the three taps lie side by side.
        no_bias, no_input = np.zeros(len(taps), np.float32), np.zeros(taps.shape[1], np.float32)
        arrays += projection(layer.norm, layer.bottleneck)
        arrays += [no_norm(taps.shape[1]), packed_integers(taps, no_bias, no_input) if integers else packed(taps)]
        arrays += [packed(layer.squeeze.weight, layer.squeeze.bias), no_norm(len(layer.squeeze.bias))]
        arrays.append(packed(layer.excite.weight, layer.excite.bias))
    return Matrices.of(arrays + projection(block.norm, block.transit))


@compiled
def _dense_block(first: Floats, matrices: Matrices, dilation: int, integers: bool) -> Floats:
    """`DenseLayer` has the arithmetic of a layer."""
    transit, (frames, channels) = len(matrices.places) - 2, first.shape
    x = np.zeros((frames, item(matrices, transit).shape[3]), np.float32)
    for frame in range(frames):
        for channel in range(0, channels, LANES):
            store(x, frame, channel, load(first, frame, channel))
    for index in range(0, transit, _LAYER_ARRAYS):
        y = _project(activate(x, item(matrices, index), 0.0), item(matrices, index + 1), integers)
        y = activate(y, item(matrices, index + 2), 0.0)
        taps = _project(y, item(matrices, index + 3), integers)
        squeezed = activate(multiply(_contexts(y), item(matrices, index + 4)), item(matrices, index + 5), 0.0)
        gates = multiply(squeezed, item(matrices, index + 6))
        growth = gates.shape[1]
        for start in range(0, frames, _SEGMENT_FRAMES):
            for channel in range(0, growth, LANES):
                gate = sigmoid(load(gates, start // _SEGMENT_FRAMES, channel))
                for frame in range(start, min(start + _SEGMENT_FRAMES, frames)):
                    local = load(taps, frame, growth + channel)
                    if frame >= dilation:
                        local += load(taps, frame - dilation, channel)
                    if frame + dilation < frames:
                        local += load(taps, frame + dilation, 2 * growth + channel)
                    store(x, frame, channels + channel, local * gate)
        channels += growth
    return _project(activate(x, item(matrices, transit), 0.0), item(matrices, transit + 1), integers)


@inner
def _project(x: Floats, matrix: Floats, integers: bool) -> Floats:
    return multiply_integers(x, matrix) if integers else multiply(x, matrix)


@inner
def _contexts(y: Floats) -> Floats:
    """Return, for each segment of `y[frames, channels]`, its mean plus the mean of the whole clip."""
    frames, channels = y.shape
    contexts = np.empty((-(-frames // _SEGMENT_FRAMES), channels), np.float32)
    for channel in range(0, channels, LANES):
        whole = zeros()
        for segment in range(len(contexts)):
            sums, start = zeros(), segment * _SEGMENT_FRAMES
            for frame in range(start, min(start + _SEGMENT_FRAMES, frames)):
                sums += load(y, frame, channel)
            store(contexts, segment, channel, sums / min(_SEGMENT_FRAMES, frames - start))
            whole += sums
        for segment in range(len(contexts)):
            store(contexts, segment, channel, multiply_add(load(contexts, segment, channel), whole, 1 / frames))
    return contexts
