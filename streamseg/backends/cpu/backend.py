"""The backend for any processor, as loops that Numba compiles.

A stream gives the same bits whatever shares its calls and however many threads there are: threads share out whole
windows and clips, never the sums inside one.
"""

from collections.abc import Sequence

import numpy as np

from streamseg.backends.base import Window, Write
from streamseg.backends.cpu.campplus import CampPlus
from streamseg.backends.cpu.diarizer import CpuNetwork
from streamseg.backends.cpu.resnet import ResNet
from streamseg.backends.cpu.rings import Rings
from streamseg.backends.cpu.scorer import GROUP_WINDOWS, WARM_UP_SAMPLES, Scorer
from streamseg.backends.cpu.workers import Workers
from streamseg.models.diarizer import DiarizerWeights
from streamseg.models.weights import POWERSET, CampPlusWeights, EmbedderWeights, SegmentationWeights
from streamseg.timebase import PYANNOTE, SLOTS, WINDOW_FRAMES, Floats, Indices


class CpuEmbedder:
    def __init__(self, weights: EmbedderWeights, rings: Rings, workers: Workers, *, integers: bool) -> None:
        self._network = (
            CampPlus(weights, integers=integers) if isinstance(weights, CampPlusWeights) else ResNet(weights)
        )
        self._dimensions = len(self._network(np.zeros(WARM_UP_SAMPLES, np.float32)))
        self._rings, self._workers = rings, workers

    def embed(self, rings: Indices, pieces: Indices, samples: int) -> Floats:
        output = np.empty((len(rings), self._dimensions), np.float32)

        def run(clip: slice) -> None:
            output[clip] = self._network(self._rings.clip(int(rings[clip.start]), pieces[clip.start], samples))

        self._workers.share(run, len(rings), 1)
        return output


class CpuBackend:
    """`threads` is how many cores it may use; 0 takes all, up to eight.

    `shortcuts` are those of `shortcuts.py` and `integers.py`.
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
        self.batch = GROUP_WINDOWS * self._workers.threads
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
