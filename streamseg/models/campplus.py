"""CAM++ from the tensors of 3D-Speaker's checkpoint, with its batch norms folded."""

import numpy as np

from streamseg.models.tensors import Doubles, Tensors, affine, frozen, layer
from streamseg.models.weights import NORM_EPSILON, CampPlusWeights, DenseBlock, DenseLayer, Layer, ResidualBlock

_GROWTH = 32
# Each block has its input channels, its number of layers and its dilation.
_BLOCKS = ((128, 12, 1), (256, 24, 2), (512, 16, 2))


def campplus_weights(tensors: Tensors) -> CampPlusWeights:
    output = tensors.take("xvector.dense.linear.weight", 192, 1024, 1)[..., 0]
    return CampPlusWeights(
        stem=_conv(tensors, "head.conv1", "head.bn1", 32, 1, 3, 3),
        residuals=tuple(_residual(tensors, stage, index) for stage in (1, 2) for index in (0, 1)),
        reduce=_conv(tensors, "head.conv2", "head.bn2", 32, 32, 3, 3),
        tdnn=_conv(tensors, "xvector.tdnn.linear", "xvector.tdnn.nonlinear.batchnorm", 128, 320, 5),
        blocks=tuple(_block(tensors, number, *block) for number, block in enumerate(_BLOCKS, 1)),
        output=_fold(output, *_standardise(tensors, "xvector.dense.nonlinear.batchnorm", 192)),
    )


def _standardise(tensors: Tensors, name: str, channels: int) -> tuple[Doubles, Doubles]:
    """Return the scale and shift of a batch norm that has no learned ones."""
    scale = 1 / np.sqrt(tensors.take(f"{name}.running_var", channels) + NORM_EPSILON)
    return scale, -tensors.take(f"{name}.running_mean", channels) * scale


def _batch_norm(tensors: Tensors, name: str, channels: int) -> tuple[Doubles, Doubles]:
    scale, shift = _standardise(tensors, name, channels)
    gain = tensors.take(f"{name}.weight", channels)
    return scale * gain, shift * gain + tensors.take(f"{name}.bias", channels)


def _fold(weight: Doubles, scale: Doubles, shift: Doubles) -> Layer:
    return layer(weight * scale.reshape(-1, *[1] * (weight.ndim - 1)), shift)


def _conv(tensors: Tensors, name: str, norm: str, *shape: int) -> Layer:
    return _fold(tensors.take(f"{name}.weight", *shape), *_batch_norm(tensors, norm, shape[0]))


def _pointwise(tensors: Tensors, name: str, outputs: int, inputs: int) -> Doubles:
    return tensors.take(f"{name}.weight", outputs, inputs, 1)[..., 0]


def _residual(tensors: Tensors, stage: int, index: int) -> ResidualBlock:
    name, halves = f"head.layer{stage}.{index}", index == 0
    return ResidualBlock(
        first=_conv(tensors, f"{name}.conv1", f"{name}.bn1", 32, 32, 3, 3),
        second=_conv(tensors, f"{name}.conv2", f"{name}.bn2", 32, 32, 3, 3),
        shortcut=_conv(tensors, f"{name}.shortcut.0", f"{name}.shortcut.1", 32, 32, 1, 1) if halves else None,
        stride=(2 if halves else 1, 1),
    )


def _dense_layer(tensors: Tensors, name: str, channels: int) -> DenseLayer:
    def gate(part: str, outputs: int, inputs: int) -> Layer:
        part = f"{name}.cam_layer.{part}"
        return layer(_pointwise(tensors, part, outputs, inputs), tensors.take(f"{part}.bias", outputs))

    bottleneck = _pointwise(tensors, f"{name}.linear1", 128, channels)
    return DenseLayer(
        norm=affine(*_batch_norm(tensors, f"{name}.nonlinear1.batchnorm", channels)),
        bottleneck=_fold(bottleneck, *_batch_norm(tensors, f"{name}.nonlinear2.batchnorm", 128)),
        local=frozen(tensors.take(f"{name}.cam_layer.linear_local.weight", _GROWTH, 128, 3)),
        squeeze=gate("linear1", 64, 128),
        excite=gate("linear2", _GROWTH, 64),
    )


def _block(tensors: Tensors, number: int, start: int, count: int, dilation: int) -> DenseBlock:
    end = start + count * _GROWTH
    transit = _pointwise(tensors, f"xvector.transit{number}.linear", end // 2, end)
    if number == len(_BLOCKS):
        folded = _fold(transit, *_batch_norm(tensors, "xvector.out_nonlinear.batchnorm", end // 2))
    else:
        folded = layer(transit, np.zeros(end // 2))
    scale, shift = _standardise(tensors, f"xvector.transit{number}.nonlinear.batchnorm", end)
    return DenseBlock(
        layers=tuple(
            _dense_layer(tensors, f"xvector.block{number}.tdnnd{i + 1}", start + i * _GROWTH) for i in range(count)
        ),
        dilation=dilation,
        norm=affine(*_batch_norm(tensors, f"xvector.transit{number}.nonlinear.batchnorm", end)),
        transit=folded,
        means=frozen(-shift / scale),
        deviations=frozen(1 / scale),
    )
