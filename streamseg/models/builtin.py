"""Our own embedder, a small ResNet that ships in the package. training/README.md says how it was made."""

from pathlib import Path

from streamseg.models.tensors import Tensors, layer
from streamseg.models.weights import BuiltinWeights, Layer, ResidualBlock

PATH = Path(__file__).with_name("builtin-1.safetensors")
"""Stored voices depend on these very weights. Other weights must get another name, and these must stay."""
_STAGES = ((32, 1), (64, 3), (128, 3))  # Each stage has its channels and its number of blocks.


def builtin_weights(tensors: Tensors) -> BuiltinWeights:
    def take(name: str, *shape: int) -> Layer:
        return layer(tensors.take(f"{name}.weight", *shape), tensors.take(f"{name}.bias", shape[0]))

    residuals: list[ResidualBlock] = []
    inputs = 32
    for outputs, count in _STAGES:
        for index in range(count):
            name, halves = f"blocks.{len(residuals)}", index == 0
            block = ResidualBlock(
                first=take(f"{name}.first", outputs, inputs, 3, 3),
                second=take(f"{name}.second", outputs, outputs, 3, 3),
                shortcut=take(f"{name}.shortcut", outputs, inputs, 1, 1) if halves else None,
                stride=(2, 2) if halves else (1, 1),
            )
            residuals.append(block)
            inputs = outputs
    return BuiltinWeights(take("stem", 32, 1, 3, 3), tuple(residuals), take("output", 192, 2560))
