"""The diarizer for many streams at once, with one call to each network for a whole batch.

hops -> gain -> rings -> segmentation -> speech -> clips -> embeddings       `observe`
observations -> network -> vote or clustering -> speakers of frames          `live.decide`, `offline_diarizer`
"""

from collections.abc import Callable

import numpy as np

from streamseg.backends.base import Backend, Network
from streamseg.diarization.clips import REACH_FRAMES
from streamseg.diarization.constants import CLIP_FRAMES
from streamseg.diarization.frontend import Frontend, Frontends, Shares, whole_file_options
from streamseg.diarization.live import LiveDiarizers
from streamseg.diarization.observations import Observations
from streamseg.diarization.offline import OfflineDiarizer
from streamseg.models.diarizer import DiarizerWeights
from streamseg.options import StreamOptions
from streamseg.timebase import Floats, Indices

RING_SAMPLES = 1 << 18
"""A ring holds 16 s, which is a window and room to catch up by several hops at once."""
CPU_FILE_RING_SAMPLES = 1 << 20
GPU_FILE_RING_SAMPLES = 1 << 22
"""This ring holds 262 s, which is a GPU's whole batch of a file's windows."""


class Pipeline:
    """It takes one call at a time, on the backend's thread. On a GPU, `observe` and `live.decide` may use any."""

    def __init__(self, backend: Backend, network: Network, weights: DiarizerWeights, embedder: str) -> None:
        self.geometry, self.device, self.batch = backend.geometry, backend.device, backend.batch
        self.backend, self.network, self.weights, self.embedder = backend, network, weights, embedder
        self.whole_file_options = whole_file_options(self.geometry)
        # On the CPU, clips that are stored together are rounded otherwise, so the events would depend on the pace.
        self.live = LiveDiarizers(network, weights, self.geometry.frame_s, look_ahead=self.device != "cpu")
        self._frontends = Frontends(self.geometry)

    def most_hops(self, hop_frames: int, *, bulk: bool, whole_file: bool = False) -> int:
        """Return how many hops of one stream a call may take. More would overwrite audio that the first one needs."""
        geometry = self.geometry
        padding = (geometry.blind_frames + 1) * geometry.frame_samples  # These are the zeros that follow a cut.
        kept = geometry.window_samples + whole_file * (CLIP_FRAMES + REACH_FRAMES) * geometry.frame_samples
        hops = (self._ring_samples(bulk, whole_file) - kept - padding) // (hop_frames * geometry.frame_samples)
        return hops if whole_file else min(self.batch, hops)

    def open_frontend(self, options: StreamOptions | None, channels: int, *, bulk: bool) -> Frontend:
        """Open a stream's front end, on the whole-file schedule if it has no `options`.

        `bulk` audio comes faster than real time.
        """
        rings = [self.backend.open_ring(self._ring_samples(bulk, not options)) for _ in range(channels)]
        return self._frontends.add(options, rings)

    def close_frontend(self, frontend: Frontend) -> None:
        self._frontends.remove(frontend)
        for ring in frontend.rings:
            self.backend.close_ring(ring)

    def observe(self, shares: Shares, before_scoring: Callable[[], object] = lambda: None) -> Observations:
        """`before_scoring` is called when the host's first steps are done, and the device's longest one begins."""
        prepared = self._frontends.prepare(shares)
        before_scoring()
        scores = self.backend.score(prepared.writes, prepared.windows)
        observations, rings, frames = self._frontends.observe(prepared, scores)
        return observations._replace(embeddings=self._embed(rings, frames))

    def offline_diarizer(self, observations: Observations) -> OfflineDiarizer:
        return OfflineDiarizer(observations, self.weights.thresholds, self.geometry.frame_s)

    def with_weights(self, weights: DiarizerWeights) -> "Pipeline":
        """A pipeline on the same backend, with another network for the diarizer."""
        return Pipeline(self.backend, self.backend.network(weights), weights, self.embedder)

    def close(self) -> None:
        del self.network, self.live
        self.backend.close()

    def _ring_samples(self, bulk: bool, whole_file: bool) -> int:
        if bulk and self.device != "cpu":
            return GPU_FILE_RING_SAMPLES
        return (CPU_FILE_RING_SAMPLES if bulk else 2 * RING_SAMPLES) if whole_file else RING_SAMPLES

    def _embed(self, rings: Indices, frames: Indices) -> Floats:
        if not len(rings) or not self.backend.embedder:
            return np.zeros((len(rings), len(self.weights.tensors["projection"])), np.float32)
        size = self.geometry.frame_samples
        embeddings = self.backend.embedder.embed(rings, frames * size, CLIP_FRAMES * size)
        if not (finite := np.isfinite(embeddings)).all():
            embeddings[~finite.all(axis=1)] = 0
        return embeddings
