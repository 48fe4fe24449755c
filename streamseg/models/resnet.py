"""WeSpeaker's ResNet34 from the tensors of its ONNX export, in which the batch norms are already folded."""

from streamseg.models.tensors import Tensors, layer
from streamseg.models.weights import Layer, ResidualBlock, ResNetWeights

_STAGES = ((32, 3), (64, 4), (128, 6), (256, 3))  # Each stage has its channels and its number of blocks.


def resnet_weights(tensors: Tensors) -> ResNetWeights:
    def conv(name: str, outputs: int, inputs: int, side: int) -> Layer:
        weight = tensors.take(f"resnet.{name}.weight", outputs, inputs, side, side)
        return layer(weight, tensors.take(f"resnet.{name}.weight_bias", outputs))

    stem = conv("conv1", 32, 1, 3)
    residuals, inputs = [], 32
    for stage, (outputs, count) in enumerate(_STAGES, 1):
        for index in range(count):
            name, widens = f"layer{stage}.{index}", outputs != inputs
            block = ResidualBlock(
                first=conv(f"{name}.conv1", outputs, inputs, 3),
                second=conv(f"{name}.conv2", outputs, outputs, 3),
                shortcut=conv(f"{name}.shortcut.0", outputs, inputs, 1) if widens else None,
                stride=(2, 2) if widens else (1, 1),
            )
            residuals.append(block)
            inputs = outputs
    output = layer(tensors.take("resnet.seg_1.weight", 256, 5120), tensors.take("resnet.seg_1.bias", 256))
    return ResNetWeights(stem, tuple(residuals), output)
