"""The diarizer's network on the GPU. A stream's memory stays there, so a call sends only new clips and row numbers."""

import numpy as np

from streamseg.backends.base import NO_KEY, Request, Scores
from streamseg.backends.cuda.device import Device, DeviceArray, address, device_errors
from streamseg.backends.cuda.diarizer_layout import COMPARISON, NEW_CLIP, ROW_BYTES, packed_weights
from streamseg.models.diarizer import MOST_KEYS, DiarizerWeights

THREADS = 256
MOST_CLIPS, MOST_QUERIES = 1024, 4096
"""What one launch takes. A request with more is cut into several."""


class CudaNetwork:
    """See `Network` in `backends/base.py`."""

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

    @device_errors()
    def run(self, request: Request) -> Scores:
        count, asleep = len(request.queries), len(request.memories) > 1
        for first in range(0, len(request.clips), MOST_CLIPS):
            self._launch_stores(request, slice(first, first + MOST_CLIPS))
            if not count or first + MOST_CLIPS < len(request.clips):
                self._device.wait()
        scores = Scores(np.empty((count, MOST_KEYS), np.float32), *np.empty((2, count), np.float32))
        for first in range(0, count, MOST_QUERIES):
            part = slice(first, first + MOST_QUERIES)
            answers = self._answers[: self._launch_comparisons(request, part)]
            self._device.wait(asleep=asleep)
            scores.weight[part], scores.non_speech[part], scores.same[part] = (
                answers[:, 0],
                answers[:, 1],
                answers[:, 2:],
            )
        return scores

    def _launch_stores(self, request: Request, part: slice) -> None:
        clips = request.clips[part]
        jobs = self._clips[: len(clips)]
        jobs["memory"], jobs["context"] = request.clip_memories[part], request.context[part]
        jobs["clip"] = clips.view(jobs.dtype["clip"])
        jobs["embedding"][:, : self._dimensions] = request.embeddings[part]
        self._store(len(jobs))
        self._encode(len(jobs))

    def _launch_comparisons(self, request: Request, part: slice) -> int:
        """Returns how many queries there are."""
        blocks = request.blocks[part]
        jobs, keys, own = self._comparisons[: len(blocks)], request.keys[blocks[0] : blocks[-1] + 1], blocks - blocks[0]
        self._keys[: len(keys)] = keys
        jobs["memory"], jobs["row"] = request.memories[blocks], request.queries[part]
        jobs["keys"], jobs["first_key"] = (keys != NO_KEY).sum(axis=1)[own], own * MOST_KEYS
        self._compare(len(jobs))
        return len(jobs)
