"""Computes voiceprints on the GPU, with one graph replay for up to `MAX_CLIPS` clips."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamseg.backends.cuda.device import Device
from streamseg.backends.cuda.embedder_networks import CampPlus, ResNet, clips_per_pass
from streamseg.backends.cuda.rings import Rings
from streamseg.models.filterbank import frame_count
from streamseg.models.weights import CampPlusWeights, EmbedderWeights
from streamseg.timebase import Floats, Indices, frames_covering

MAX_CLIPS = 512
"""One replay takes this many clips, in several passes over the workspace. More or longer clips take several replays."""
RING_WORDS = 2
TABLE_WORDS = MAX_CLIPS * 128
MAX_GRAPHS = 64
"""Clips of one length need 32 graphs. Beyond this many graphs, the oldest is dropped."""


class _Graph(NamedTuple):
    replay: Callable[[], None]
    table: Indices
    """Each clip has a row, which holds its ring and then the positions of its frames."""


class CudaEmbedder:
    """The `Embedder` of the CUDA backend. All its memory is allocated here, whatever is asked of it later."""

    def __init__(self, device: Device, rings: Rings, weights: EmbedderWeights) -> None:
        self._device, self._rings = device, rings
        self._network = CampPlus(device, weights) if isinstance(weights, CampPlusWeights) else ResNet(device, weights)
        self._table: Indices = device.pinned(TABLE_WORDS, np.int64)
        self._embeddings: Floats = device.pinned((MAX_CLIPS, len(weights.output.bias)), np.float32)
        self._graphs: dict[tuple[int, int], _Graph] = {}

    def embed(self, rings: Indices, starts: Indices, samples: int) -> Floats:
        with self._device:
            return self._embed(rings, starts, samples)

    def _embed(self, rings: Indices, starts: Indices, samples: int) -> Floats:
        frames = frames_covering(samples)
        most = min(MAX_CLIPS, _power_of_two_within(TABLE_WORDS // (RING_WORDS + frames)))
        embeddings = np.empty((len(rings), self._embeddings.shape[1]), np.float32)
        for first in range(0, len(rings), most):
            count = min(most, len(rings) - first)
            replay, table = self._graph(_bucket(count), samples)
            table[:count, :RING_WORDS] = self._rings.describe(rings[first : first + count])
            table[:count, RING_WORDS:] = starts[first : first + count, :frames]
            table[count:] = table[0]  # What was there may name a ring that has been freed.
            replay()
            self._device.wait(asleep=count > 1)
            embeddings[first : first + count] = self._embeddings[:count]
        return embeddings

    def _graph(self, clips: int, samples: int) -> _Graph:
        if (clips, samples) not in self._graphs:
            if len(self._graphs) == MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[clips, samples] = self._record(clips, samples)
        return self._graphs[clips, samples]

    def _record(self, clips: int, samples: int) -> _Graph:
        table = self._table[: clips * (RING_WORDS + frames_covering(samples))].reshape(clips, -1)
        network, embeddings, frames = self._network, self._embeddings, frame_count(samples)
        step = math.ceil(clips / math.ceil(clips / clips_per_pass(frames)))

        def work() -> None:
            for first in range(0, clips, step):
                network(table[first : first + step], frames, embeddings[first:])

        return _Graph(self._device.record(work), table)


def _bucket(clips: int) -> int:
    """Round up to three significant bits: 1 to 8, 10, 12, 14, 16, 20 and so on. Under a fifth is padding."""
    step = max(_power_of_two_within(clips) // 4, 1)
    return math.ceil(clips / step) * step


def _power_of_two_within(number: int) -> int:
    return 1 << (int(number).bit_length() - 1)
