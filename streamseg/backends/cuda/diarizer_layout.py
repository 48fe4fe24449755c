"""The structures of kernels/diarizer.cuh and diarizer.cu as NumPy has them. It needs no GPU."""

from collections.abc import Mapping

import numpy as np

from streamseg.models.diarizer import (
    CLIP,
    CONTEXT_CLIPS,
    DECODER_LAYERS,
    DIMENSIONS,
    ENCODER_LAYERS,
    HEADS,
    PAIR_WIDTH,
    SUMMARY,
    WIDTH,
)
from streamseg.timebase import Floats

_ROW_FIELDS = 2 * 2 * DIMENSIONS + 4 * ((ENCODER_LAYERS + DECODER_LAYERS + 1) * PAIR_WIDTH + WIDTH) + CLIP.itemsize
ROW_BYTES = _ROW_FIELDS + -_ROW_FIELDS % 16
_CLIP_BYTES = np.dtype((np.void, CLIP.itemsize))  # NumPy would copy a `CLIP` field by field.
NEW_CLIP = np.dtype(
    [("memory", np.int64), ("context", np.int32, CONTEXT_CLIPS), ("clip", _CLIP_BYTES), ("embedding", np.float32, 256)]
)
COMPARISON = np.dtype(
    [("memory", np.int64), *((name, np.int32) for name in ("row", "keys", "first_key", "first_answer"))]
)


def packed_weights(tensors: Mapping[str, Floats]) -> Floats:
    """The floats of `Weights`."""

    def matrix(name: str, outputs: int = 0) -> Floats:
        """`[inputs, outputs]`, with zeros for the outputs that it lacks."""
        weight = tensors[f"{name}.weight"]
        return np.pad(weight, [(0, max(outputs - len(weight), 0)), (0, 0)]).T

    def dense(name: str) -> list[Floats]:
        return [matrix(name), tensors[f"{name}.bias"]]

    def pairs(layer: str, heads: str) -> list[Floats]:
        return [matrix(f"{layer}.pair"), *dense(f"{layer}.hidden"), matrix(heads, HEADS), *dense(f"{layer}.query")]

    encoder = [f"encoder.{index}" for index in range(ENCODER_LAYERS)]
    decoder = [f"decoder.{index}" for index in range(DECODER_LAYERS)]
    parts = []
    for layer in *encoder, *decoder:
        parts += [*pairs(layer, f"{layer}.heads"), *dense(f"{layer}.up"), *dense(f"{layer}.down")]
    unused = (WIDTH + HEADS * SUMMARY + 1) * 2 * WIDTH + (2 * WIDTH + 1) * WIDTH
    parts += [*pairs("final", "same"), np.zeros(unused, np.float32)]
    parts += [np.pad(tensors["probes"], [(0, 1), (0, 0)]).T, *dense("input")]
    parts += [np.hstack([matrix(f"{layer}.key") for layer in layers]) for layers in (encoder, [*decoder, "final"])]
    parts += [matrix("output", 4), tensors["output.bias"], tensors["same.bias"], np.zeros(1, np.float32)]
    return np.concatenate([part.ravel() for part in parts], dtype=np.float32)
