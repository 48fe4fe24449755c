"""The structures of kernels/diarizer.cuh and diarizer.cu in NumPy, and how they are filled. It needs no GPU."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.base import NO_KEY, Request
from streamseg.jit import compiled
from streamseg.models.diarizer import (
    CLIP,
    CONTEXT_CLIPS,
    DECODER_LAYERS,
    DIMENSIONS,
    ENCODER_LAYERS,
    HEADS,
    MOST_KEYS,
    PAIR_WIDTH,
    SUMMARY,
    WIDTH,
)
from streamseg.timebase import Floats

_ROW_FIELDS = 2 * 2 * DIMENSIONS + 4 * ((ENCODER_LAYERS + DECODER_LAYERS + 1) * PAIR_WIDTH + WIDTH) + CLIP.itemsize
ROW_BYTES = _ROW_FIELDS + -_ROW_FIELDS % 16
NEW_CLIP = np.dtype(
    [("memory", np.int64), ("context", np.int32, CONTEXT_CLIPS), ("clip", CLIP), ("embedding", np.float32, 256)]
)
COMPARISON = np.dtype(
    [("memory", np.int64), *((name, np.int32) for name in ("row", "keys", "first_key", "first_answer"))]
)


@compiled
def pack_clips(request: Request, first: int, jobs: NDArray[np.void]) -> int:
    """Fill the `NEW_CLIP` jobs with the request's clips from `first` on, and return how many have fitted."""
    count = min(len(jobs), len(request.clips) - first)
    for index in range(count):
        job, source = jobs[index], first + index
        job["memory"], job["clip"] = request.clip_memories[source], request.clips[source]
        for back in range(CONTEXT_CLIPS):
            job["context"][back] = request.context[source, back]
        for column in range(request.embeddings.shape[1]):
            job["embedding"][column] = request.embeddings[source, column]
    return count


@compiled
def pack_comparisons(request: Request, first: int, jobs: NDArray[np.void], keys: NDArray[np.int32]) -> int:
    """Fill the `COMPARISON` jobs and their `keys` with the queries from `first` on, and return how many have fitted."""
    count, own, used = min(len(jobs), len(request.queries) - first), -1, 0
    for index in range(count):
        job, block = jobs[index], request.blocks[first + index]
        if not index or block != request.blocks[first + index - 1]:
            own, used = own + 1, 0
            for column in range(MOST_KEYS):
                keys[own, column] = request.keys[block, column]
                used += request.keys[block, column] != NO_KEY
        job["memory"], job["row"] = request.memories[block], request.queries[first + index]
        job["keys"], job["first_key"] = used, own * MOST_KEYS
    return count


def packed_weights(tensors: Mapping[str, Floats]) -> Floats:
    """Return the tensors as one array, in the layout of the kernel's struct `Weights`."""

    def matrix(name: str, outputs: int = 0) -> Floats:
        """Return a weight as `[inputs, outputs]`, with zeros for the outputs that it lacks."""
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
