"""The CPU backend.

A stream gives the same bits whatever shares its calls and however many threads there are: threads share out whole
windows and clips, never the sums inside one.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamseg.backends.base import Window, Write
from streamseg.backends.cpu.campplus import CampPlus
from streamseg.backends.cpu.diarizer import CpuNetwork
from streamseg.backends.cpu.resnet import ResNet
from streamseg.backends.cpu.rings import Rings
from streamseg.backends.cpu.scorer import WARM_UP_SAMPLES, Scorer
from streamseg.backends.cpu.workers import Workers
from streamseg.models.diarizer import DiarizerWeights
from streamseg.models.weights import POWERSET, CampPlusWeights, EmbedderWeights, SegmentationWeights
from streamseg.timebase import PYANNOTE, SLOTS, WINDOW_FRAMES, Floats, Indices

WINDOWS_PER_THREAD = 6
"""A call with so many windows for each thread keeps them all busy."""


class CpuEmbedder:
    def __init__(self, weights: EmbedderWeights, rings: Rings, workers: Workers, *, integers: bool) -> None:
        self._network = (
            CampPlus(weights, integers=integers) if isinstance(weights, CampPlusWeights) else ResNet(weights)
        )
        self._dimensions = len(self._network(np.zeros(WARM_UP_SAMPLES, np.float32)))
        self._rings, self._workers = rings, workers

    def embed(self, rings: Indices, frame_starts: Indices, samples: int) -> Floats:
        jobs = [partial(self._embed_clip, *clip, samples) for clip in zip(rings.tolist(), frame_starts, strict=True)]
        return np.array(self._workers.run(jobs), np.float32).reshape(len(jobs), self._dimensions)

    def _embed_clip(self, ring: int, starts: Indices, samples: int) -> Floats:
        return self._network(self._rings.clip(ring, starts, samples))


class CpuBackend:
    """It uses up to `threads` cores, and 0 means all of them, up to eight.

    With `shortcuts` it skips work as `shortcuts.py` plans, and runs CAM++'s dense blocks on 8-bit integers.
    """

    device = "cpu"
    geometry = PYANNOTE

    def __init__(
        self,
        segmentation: SegmentationWeights,
        embedder: EmbedderWeights | None,
        *,
        threads: int = 0,
        shortcuts: bool = False,
    ) -> None:
        self._rings, self._workers = Rings(), Workers(threads)
        self._scorer = Scorer(segmentation, self._rings, self._workers, shortcuts=shortcuts)
        self.batch = WINDOWS_PER_THREAD * self._workers.threads
        self.embedder = (
            None if embedder is None else CpuEmbedder(embedder, self._rings, self._workers, integers=shortcuts)
        )

    def network(self, weights: DiarizerWeights) -> CpuNetwork:
        return CpuNetwork(weights, self._workers)

    def open_ring(self, capacity: int) -> int:
        return self._rings.open(capacity)

    def close_ring(self, ring: int) -> None:
        self._rings.close(ring)
        self._scorer.forget(ring)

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
        return self._scorer(windows)

    def close(self) -> None:
        self._workers.close()
        self._rings.clear()
        self._scorer.clear()
        self.embedder = None
