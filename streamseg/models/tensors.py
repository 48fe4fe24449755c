"""The named tensors of a model file in any of its three formats, handed out only in the shape that is asked for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from streamseg.models.checkpoint import read_checkpoint
from streamseg.models.weights import Affine, Layer
from streamseg.timebase import Floats

Doubles = NDArray[np.float64]


class BadWeightsError(Exception):
    """The message is a clause that says what is wrong with a file.

    The caller who knows the file's name raises a `ModelError`.
    """


class Tensors:
    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = arrays

    def names(self) -> list[str]:
        return list(self._arrays)

    def take(self, name: str, *shape: int) -> Doubles:
        """Return a tensor in float64, so that folding one into another rounds only once."""
        if name not in self._arrays:
            raise BadWeightsError(f"it lacks the tensor {name}")
        array = self._arrays[name]
        if array.shape != shape:
            raise BadWeightsError(f"its tensor {name} has the shape {list(array.shape)}, not {list(shape)}")
        if array.dtype.kind != "f":
            raise BadWeightsError(f"its tensor {name} holds {array.dtype}, not floating-point numbers")
        if not np.isfinite(array).all():
            raise BadWeightsError(f"its tensor {name} holds NaN or infinity")
        return array.astype(np.float64)


def frozen(values: ArrayLike) -> Floats:
    """Return `values` as `weights` promises them."""
    array = np.array(values, np.float32, order="C")
    if not np.isfinite(array).all():
        raise BadWeightsError("its weights work out to NaN or infinity")
    array.flags.writeable = False
    return array


def layer(weight: ArrayLike, bias: ArrayLike) -> Layer:
    return Layer(frozen(weight), frozen(bias))


def affine(scale: ArrayLike, shift: ArrayLike) -> Affine:
    return Affine(frozen(scale), frozen(shift))


def _read_onnx(data: bytes) -> dict[str, NDArray[Any]]:
    import onnx  # A start on a GPU has no other use for this slow import.

    # `to_array` would open any file that a tensor names as the place of its values.
    held = [tensor for tensor in onnx.load_from_string(data).graph.initializer if not tensor.data_location]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in held}


def parse(data: bytes, suffix: str) -> Tensors:
    """Read the bytes of a `.safetensors`, `.onnx`, `.bin` or `.pt` file."""
    if not data:
        raise BadWeightsError("it is empty")
    if data.startswith(b"version https://git-lfs"):
        raise BadWeightsError("it is a Git LFS pointer, not the model")
    if data[:100].lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise BadWeightsError("it is a web page, not the model")
    read = {".safetensors": safetensors.numpy.load, ".onnx": _read_onnx}.get(suffix, read_checkpoint)
    try:
        return Tensors(read(data))
    except Exception as error:  # A damaged pickle alone can raise nearly anything.
        raise BadWeightsError(f"it is cut short or damaged ({str(error)[:200] or type(error).__name__})") from error
