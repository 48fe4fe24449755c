"""The networks as plain arrays, ready for any backend.

Every array is float32, C-contiguous, finite and read-only. Layouts are PyTorch's: a weight is `[out, in, *kernel]`.
Batch norms are folded into the convolution before them wherever there is one.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from streamseg.timebase import Floats

NORM_EPSILON = 1e-5
"""This is added to the biased variance in every instance and batch norm."""
LEAKY_SLOPE = 0.01
POWERSET = ((), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2))
"""These are the slots that speak in each of the seven classes."""
VARIANCE_FLOOR = 1e-10
"""Statistics pooling gives the mean over time, then the root of the unbiased variance, raised to at least this."""


@dataclass(frozen=True, eq=False)
class Affine:
    """`x * scale + shift`, per channel."""

    scale: Floats
    shift: Floats


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution, `weight[out, in, *kernel]`, or a dense layer, `weight[out, in]`, and its `bias[out]`."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class LstmLayer:
    """Both directions, forward first. The 512 rows are four gates of 128 in ONNX's order: input, output, forget, cell.

    The output is the forward state and then the backward one, 256 values a frame.
    """

    input: Floats  # [2, 512, 60] in the first layer, then [2, 512, 256]
    recurrent: Floats  # [2, 512, 128]
    bias: Floats  # [2, 512], the sum of the input and recurrent biases


@dataclass(frozen=True, eq=False)
class SegmentationWeights:
    """pyannote segmentation-3.0. Nothing is padded, and each norm is an instance norm over the window.

    160000 samples, `wave_norm`
    `sinc` at stride 10 (15975), abs, max pool of 3 (5325), `norms[0]`, LeakyReLU
    `convs[0]` (5321), max pool of 3 (1773), `norms[1]`, LeakyReLU
    `convs[1]` (1769), max pool of 3 (589), `norms[2]`, LeakyReLU
    `lstm`, `dense[0]`, LeakyReLU, `dense[1]`, LeakyReLU, `classifier`, log-softmax
    """

    wave_norm: Affine  # [1]
    sinc: Floats  # [80, 251]; rows 0-39 are even about tap 125, rows 40-79 odd
    norms: tuple[Affine, ...]  # [80], [60], [60]
    convs: tuple[Layer, ...]  # [60, 80, 5], [60, 60, 5]
    lstm: tuple[LstmLayer, ...]  # There are four.
    dense: tuple[Layer, ...]  # [128, 256], [128, 128]
    classifier: Layer  # [7, 128]


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    """`relu(second(relu(first(x))) + shortcut(x))` on `[channels, mel, time]`; without a shortcut, `+ x`.

    `first` and `second` are 3x3 with a zero border of one, `shortcut` is 1x1. `first` and `shortcut` have the stride.
    """

    first: Layer
    second: Layer
    shortcut: Layer | None
    stride: tuple[int, int]  # The axes are mel and time.


@dataclass(frozen=True, eq=False)
class DenseLayer:
    """One layer of a CAM++ block. It reads all `C` channels so far and appends 32.

    y = relu(bottleneck(relu(norm(x))))
    context = mean of y over the clip + mean of y over the frame's segment (100 frames; the last may be shorter)
    out = local(y) * sigmoid(excite(relu(squeeze(context))))
    """

    norm: Affine  # [C]
    bottleneck: Layer  # [128, C]
    local: Floats  # [32, 128, 3], no bias; dilated and zero-padded by the block's `dilation`
    squeeze: Layer  # [64, 128]
    excite: Layer  # [32, 64]


@dataclass(frozen=True, eq=False)
class DenseBlock:
    """Its `layers`, and then `transit(relu(norm(x)))`, which halves the channels."""

    layers: tuple[DenseLayer, ...]  # The blocks have 12, 24 and 16, and start from 128, 256 and 512 channels.
    dilation: int  # The blocks have 1, 2 and 2.
    norm: Affine  # [512], [1024], [1024]
    transit: Layer  # [256, 512], [512, 1024], [512, 1024]; only the last has a bias that is not zero
    means: Floats  # These are the training statistics of each channel that `norm` reads.
    deviations: Floats


@dataclass(frozen=True, eq=False)
class CampPlusWeights:
    """3D-Speaker's CAM++.

    log-mel with its mean over time removed, as [1, 80, T]
    `stem`, ReLU, `residuals` (mel 40, 40, 20, 20), `reduce` at stride (2, 1), ReLU: [32, 10, T], read as [320, T]
    `tdnn` at stride 2 with a zero border of two, ReLU: [128, ceil(T / 2)]
    `blocks`, ReLU, statistics pooling, `output`
    """

    taper: ClassVar[str] = "povey"
    gain: ClassVar[float] = 1.0
    """This says what audio in [-1, 1] is multiplied by before the filterbank."""
    segment_frames: ClassVar[int] = 100

    stem: Layer  # [32, 1, 3, 3]
    residuals: tuple[ResidualBlock, ...]  # There are four, of 32 channels.
    reduce: Layer  # [32, 32, 3, 3]
    tdnn: Layer  # [128, 320, 5]
    blocks: tuple[DenseBlock, ...]  # There are three.
    output: Layer  # [192, 1024]


@dataclass(frozen=True, eq=False)
class ResNetWeights:
    """WeSpeaker's ResNet34.

    log-mel with its mean over time removed, as [1, 80, T]
    `stem`, ReLU, `residuals`: [256, 10, ceil(T / 8)], read as [2560, ceil(T / 8)]
    statistics pooling, `output`
    """

    taper: ClassVar[str] = "hamming"
    gain: ClassVar[float] = 32768.0

    stem: Layer  # [32, 1, 3, 3]
    residuals: tuple[ResidualBlock, ...]  # There are 3, 4, 6 and 3, of 32, 64, 128 and 256 channels.
    output: Layer  # [256, 5120]


@dataclass(frozen=True, eq=False)
class BuiltinWeights(ResNetWeights):
    """Our own ResNet, on CAM++'s filterbank. Its `residuals` are 1, 3 and 3, of 32, 64 and 128 channels.

    They give [128, 10, ceil(T / 8)], and `output` is [192, 2560].
    """

    taper: ClassVar[str] = CampPlusWeights.taper
    gain: ClassVar[float] = CampPlusWeights.gain


EmbedderWeights: TypeAlias = CampPlusWeights | ResNetWeights
