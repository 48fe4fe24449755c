"""The diarizer's network on the GPU. A stream's memory stays there, so a call sends only new clips and row numbers."""

import numpy as np

from streamseg.backends.base import NO_CLIPS, NO_QUERIES, Request, Scores
from streamseg.backends.cuda.device import Device, DeviceArray, address, device_errors
from streamseg.backends.cuda.diarizer_layout import (
    COMPARISON,
    NEW_CLIP,
    ROW_BYTES,
    pack_clips,
    pack_comparisons,
    packed_weights,
)
from streamseg.models.diarizer import MOST_KEYS, DiarizerWeights

THREADS = 256
MOST_CLIPS, MOST_QUERIES = 1024, 4096
"""One launch takes at most this many. A larger request is cut into several launches."""


class CudaNetwork:
    """The `Network` of the CUDA backend, which `backends/base.py` describes."""

    @device_errors()
    def __init__(self, device: Device, weights: DiarizerWeights) -> None:
        self._device, self._dimensions = device, len(weights.tensors["projection"])
        self._weights = device.upload(packed_weights(weights.tensors))
        self._projection = device.upload(weights.tensors["projection"])
        self._clips, self._comparisons = device.pinned(MOST_CLIPS, NEW_CLIP), device.pinned(MOST_QUERIES, COMPARISON)
        self._keys = device.pinned((MOST_QUERIES, MOST_KEYS), np.int32)
        self._answers = device.pinned((MOST_QUERIES, 2 + MOST_KEYS), np.float32)
        self._comparisons["first_answer"] = np.arange(MOST_QUERIES) * self._answers.shape[1]
        store, encode, compare = (device.kernel("diarizer", f"{name}_clips") for name in ("store", "encode", "compare"))
        self._store = store.bound(THREADS, self._clips, self._weights, self._projection, self._dimensions)
        self._encode = encode.bound(THREADS, self._clips, self._weights)
        self._compare = compare.bound(THREADS, self._comparisons, self._keys, self._weights, self._answers)
        self._memories: dict[int, DeviceArray] = {}

        nothing = Request(*NO_CLIPS, *NO_QUERIES)  # This loads the compiled code before any stream needs it.
        pack_clips(nothing, 0, self._clips)
        pack_comparisons(nothing, 0, self._comparisons, self._keys)

    @device_errors()
    def open_memory(self, rows: int) -> int:
        """A memory's id is its address, which is how the kernels know it."""
        array = self._device.zeros(max(rows, 1) * ROW_BYTES, np.uint8)
        self._memories[address(array)] = array
        return address(array)

    @device_errors()
    def close_memory(self, memory: int) -> None:
        self._device.wait()  # This reports a fault, which freeing would only print.
        del self._memories[memory]

    def run(self, request: Request) -> Scores:
        clips, queries = len(request.clips), len(request.queries)
        same, weight, non_speech = np.empty((queries, MOST_KEYS), np.float32), *np.empty((2, queries), np.float32)
        with self._device:
            for first in range(0, clips, MOST_CLIPS):
                count = pack_clips(request, first, self._clips)
                self._store(count)
                self._encode(count)
                if not queries or first + count < clips:
                    self._device.wait()
            for first in range(0, queries, MOST_QUERIES):
                count = pack_comparisons(request, first, self._comparisons, self._keys)
                self._compare(count)
                self._device.wait(asleep=len(request.memories) > 1)
                part, answers = slice(first, first + count), self._answers[:count]
                weight[part], non_speech[part], same[part] = answers[:, 0], answers[:, 1], answers[:, 2:]
        return Scores(same, weight, non_speech)
