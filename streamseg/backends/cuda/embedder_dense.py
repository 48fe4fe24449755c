"""CAM++'s dense blocks, as the jobs of kernels/dense_blocks.cu."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.cuda.device import Device, DeviceArray, address
from streamseg.backends.cuda.embedder_layout import fragments
from streamseg.backends.cuda.embedder_rounding import fit_norm
from streamseg.backends.cuda.packing import halves
from streamseg.models.weights import Affine, DenseBlock, DenseLayer
from streamseg.timebase import Floats

THREADS = 256
WIDTH = 128
"""A layer's bottleneck has this many outputs, and so has one job of a transit layer."""
SHARED_BYTES = 65_536
JOB = np.dtype([("arrays", np.uint64, 6), ("numbers", np.int32, 4)])


class _Job(NamedTuple):
    arrays: list[NDArray[Any]]
    input: int
    chunks: int
    output: int
    dilation: int


class DenseBlocks:
    """Works on a board of `pitch` channels a frame, from its first 128 to those from `result` on."""

    def __init__(self, device: Device, blocks: Sequence[DenseBlock]) -> None:
        jobs: list[_Job] = []
        start = 0
        for block in blocks:
            for layer in block.layers:
                inputs = len(layer.norm.scale)
                jobs.append(_Job(_layer_arrays(layer), start, inputs // 32, start + inputs, block.dilation))
            outputs, inputs = block.transit.weight.shape
            norm, weight = _fitted(block.norm, block.transit.weight)
            for first in range(0, outputs, WIDTH):
                part = slice(first, first + WIDTH)
                arrays = [norm, fragments(weight[part], 16), block.transit.bias[part]]
                jobs.append(_Job(arrays, start, inputs // 32, start + inputs + first, 0))
            start += inputs
        self.result, self.pitch = start, start + outputs

        self._weights = device.upload(np.concatenate([a.ravel().view(np.uint8) for job in jobs for a in job.arrays]))
        table, place = np.zeros(len(jobs), JOB), address(self._weights)
        for row, job in zip(table, jobs, strict=True):
            row["numbers"] = job[1:]
            for index, array in enumerate(job.arrays):
                row["arrays"][index] = place
                place += array.nbytes
        self._jobs, self._job_count = device.upload(table.view(np.uint8)), len(jobs)
        self._counter = device.zeros(1, np.uint32)
        self._clear = device.kernel("dense_blocks", "clear_board", early=True)
        self._few = device.kernel("dense_blocks", "dense_blocks_few", SHARED_BYTES, early=True)
        self._many = device.kernel("dense_blocks", "dense_blocks_many", SHARED_BYTES, early=True)
        self._few_clips = device.multiprocessors // 5

    def clear(self, board: DeviceArray, clips: int, frames: int) -> None:
        """Mark the whole board as not yet written. This comes before its first channels are filled."""
        vectors = clips * frames * self.pitch // 8
        self._clear(math.ceil(vectors / THREADS / 8), THREADS, board, vectors)

    def __call__(self, board: DeviceArray, clips: int, frames: int) -> None:
        kernel = self._few if clips <= self._few_clips else self._many
        kernel(self._job_count * clips, THREADS, self._jobs, self._counter, board, clips, frames, self.pitch)


def _layer_arrays(layer: DenseLayer) -> list[NDArray[Any]]:
    norm, weight = _fitted(layer.norm, layer.bottleneck.weight)
    return [
        norm,
        fragments(weight, 16),
        np.concatenate([layer.bottleneck.bias, layer.squeeze.bias, layer.excite.bias]),
        fragments(layer.local.swapaxes(1, 2).reshape(len(layer.local), -1), 16),
        fragments(layer.squeeze.weight, 16),
        fragments(layer.excite.weight, 16),
    ]


def _fitted(norm: Affine, weight: Floats) -> tuple[NDArray[Any], Floats]:
    """Return the norm as the kernel reads it, and the weight that follows it."""
    fitted, factors = fit_norm(norm)
    return halves(np.hstack([fitted.scale.reshape(-1, 8), fitted.shift.reshape(-1, 8)])), weight / factors
