"""The backend for any processor, on ONNX Runtime.

A window or a clip gives the same bits whatever shares its call and however many threads there are: threads share out
whole windows and clips, never the sums inside one, and they sleep when there is no work.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from streamseg.backends.base import Window, Write
from streamseg.backends.cpu.campplus import CampPlus
from streamseg.backends.cpu.resnet import ResNet
from streamseg.backends.cpu.rings import Rings
from streamseg.backends.cpu.segmentation import convolutions, recurrence
from streamseg.backends.cpu.sinc import Filtered, Sinc
from streamseg.models.weights import POWERSET, CampPlusWeights, EmbedderWeights, SegmentationWeights
from streamseg.timebase import PYANNOTE, SLOTS, WINDOW_FRAMES, Floats, Indices

MOST_CHOSEN_THREADS = 8
GROUP_WINDOWS = 6
"""How many windows go through the LSTM together."""
GROUP_SAMPLES = 160_000
"""How much audio goes through an embedder together."""
REMEMBERED_RINGS = 32
"""How many rings keep their last window's Sinc output, at 4 MB each. The others compute it afresh."""

_Result = TypeVar("_Result")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Workers:
    def __init__(self, threads: int) -> None:
        self.threads = threads or min(_usable_cores(), MOST_CHOSEN_THREADS)
        self._pool = ThreadPoolExecutor(self.threads, "streamseg-cpu")

    def share(self, work: Callable[[slice], _Result], count: int, most: int) -> list[_Result]:
        """Do `count` jobs in even groups of at most `most`, or smaller where that keeps every thread busy."""
        parts = min(count, self.threads * -(-count // (most * self.threads)))
        groups = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
        return list(self._pool.map(work, groups) if min(self.threads, parts) > 1 else map(work, groups))

    def close(self) -> None:
        self._pool.shutdown()


class CpuEmbedder:
    def __init__(self, weights: EmbedderWeights, rings: Rings, workers: _Workers) -> None:
        self._network = CampPlus(weights) if isinstance(weights, CampPlusWeights) else ResNet(weights)
        self._dimensions = len(weights.output.bias)
        self._rings, self._workers = rings, workers

    def embed(self, rings: Indices, pieces: Indices, samples: int) -> Floats:
        output = np.empty((len(rings), self._dimensions), np.float32)

        def run(group: slice) -> None:
            clips = zip(rings[group].tolist(), pieces[group], strict=True)
            output[group] = self._network([self._rings.clip(ring, starts, samples) for ring, starts in clips])

        self._workers.share(run, len(rings), max(1, GROUP_SAMPLES // samples))
        return output


class CpuBackend:
    """`threads` is how many cores it may use; 0 takes all, up to `MOST_CHOSEN_THREADS`."""

    device = "cpu"
    geometry = PYANNOTE

    def __init__(self, segmentation: SegmentationWeights, embedder: EmbedderWeights | None, *, threads: int = 0):
        self._rings = Rings()
        self._workers = _Workers(threads)
        self._sinc = Sinc(segmentation)
        self._convolutions = convolutions(segmentation)
        self._recurrence = recurrence(segmentation)
        self._last: dict[int, Filtered] = {}
        self._silence: Floats | None = None
        self.batch = GROUP_WINDOWS * self._workers.threads
        self.embedder = None if embedder is None else CpuEmbedder(embedder, self._rings, self._workers)

    def open_ring(self, capacity: int) -> int:
        return self._rings.open(capacity)

    def close_ring(self, ring: int) -> None:
        self._rings.close(ring)
        self._last.pop(ring, None)

    def score(self, writes: Sequence[Write], windows: Sequence[Window]) -> Floats:
        classes = np.exp(self.log_probabilities(writes, windows))
        scores = np.zeros((len(windows), SLOTS, WINDOW_FRAMES), np.float32)
        for index, slots in enumerate(POWERSET):
            for slot in slots:
                scores[:, slot] += classes[..., index]
        return np.minimum(scores, 1, out=scores)

    def log_probabilities(self, writes: Sequence[Write], windows: Sequence[Window]) -> Floats:
        for write in writes:
            self._rings.write(write)
        output = np.empty((len(windows), WINDOW_FRAMES, len(POWERSET)), np.float32)
        lasts = self._workers.share(
            lambda part: self._run_group(windows[part], output[part]), len(windows), GROUP_WINDOWS
        )
        for last in lasts:
            for ring, filtered in last.items():
                if ring in self._last or len(self._last) < REMEMBERED_RINGS:
                    self._last[ring] = filtered
        return output

    def close(self) -> None:
        self._workers.close()
        self._rings.clear()
        self._last.clear()
        self.embedder = None

    def _run_group(self, windows: Sequence[Window], output: Floats) -> dict[int, Filtered]:
        """Fill `output`, and return the Sinc output of each ring's last window."""
        last: dict[int, Filtered] = {}
        features: dict[int, Floats] = {}
        silent = None
        for index, window in enumerate(windows):
            audio = self._rings.window(window)
            if not audio.any():
                if self._silence is not None:
                    output[index] = self._silence
                    continue
                silent = index
            earlier = last.get(window.ring) or self._last.get(window.ring)
            last[window.ring] = self._sinc.filter(audio, window.end, earlier)
            features[index] = self._convolutions(pooled=self._sinc.pooled(last[window.ring]))
        if features:
            frames = self._recurrence(features=np.stack(list(features.values()), axis=1))
            output[list(features)] = frames.reshape(WINDOW_FRAMES, len(features), -1).swapaxes(0, 1)
        if silent is not None:
            self._silence = output[silent].copy()
        return last
