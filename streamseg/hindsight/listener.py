"""Takes one channel of a recording through the networks, and keeps its pieces and their voiceprints, but no audio."""

import numpy as np

from streamseg.backends.base import Window, Write
from streamseg.hindsight.base import Found, Part, SpeakerCounts
from streamseg.hindsight.people import find_people
from streamseg.hindsight.pieces import CLIP_FRAMES, FIRST_END, HOP, OVERHANG, Cutter, Pieces, piece_type
from streamseg.pipeline.gain import Gain
from streamseg.pipeline.pipeline import Pipeline
from streamseg.timebase import Floats
from streamseg.voices.naming import KnownVoices

LIVE_RING_SAMPLES = 1 << 19
CPU_RING_SAMPLES = 1 << 20
GPU_RING_SAMPLES = 1 << 22
"""262 s, so that a GPU gets 120 windows and about 300 clips at once."""
KEPT_SAMPLES = 300_000
"""What a write must leave of the ring: a window, a hop, and the pieces before them that are not settled."""
GAIN_FRAMES = HOP // 8
"""The gain is set for this many frames at a time, so audio short of them waits. No window ends within them."""


class Listener:
    """`Listening` to one channel."""

    def __init__(self, pipeline: Pipeline, *, bulk: bool) -> None:
        bulk_samples = CPU_RING_SAMPLES if pipeline.device == "cpu" else GPU_RING_SAMPLES
        self._capacity = bulk_samples if bulk else LIVE_RING_SAMPLES
        self.most_samples = self._capacity - KEPT_SAMPLES
        self._pipeline = pipeline
        self._backend, self._geometry, self._cutter = pipeline.backend, pipeline.geometry, Cutter(pipeline.geometry)
        self._ring: int | None = None
        self._heard, self._written, self._next_end = 0, 0, FIRST_END
        self._gain, self._waiting = Gain(), np.zeros(0, np.float32)
        self._found: list[tuple[Pieces, Floats]] = []

    @property
    def padding(self) -> int:
        frames = self._geometry.frames_covering(self._heard)
        return max(FIRST_END, (frames + OVERHANG) // HOP * HOP) * self._geometry.frame_samples - self._written

    def parts(self, audio: Floats) -> list[Part]:
        return [(self.hear, audio)]

    def hear(self, samples: Floats) -> None:
        self._heard += len(samples)
        for first in range(0, len(samples), self.most_samples):
            self._take(samples[first : first + self.most_samples], last=False)

    def finish(self, most_samples: int) -> None:
        self._take(np.zeros(min(most_samples, self.padding), np.float32), last=most_samples >= self.padding)

    def close(self) -> None:
        if self._ring is not None:
            self._backend.close_ring(self._ring)
            self._ring = None

    def forget(self, frame: int) -> None:
        while self._found and self._found[0][0]["stop"].max() < frame:
            del self._found[0]

    def people(self, counts: SpeakerCounts, voices: KnownVoices) -> tuple[Found, int]:
        pieces, embeddings = self.pieces()
        return find_people(pieces, embeddings, self._pipeline, counts, voices), int(pieces["start"].max(initial=0))

    def pieces(self) -> tuple[Pieces, Floats]:
        """All pieces so far, and their embeddings. Without an embedder those have no dimensions."""
        found = self._found.copy() or [(np.zeros(0, piece_type(self._geometry)), np.zeros((0, 0), np.float32))]
        pieces, embeddings = zip(*found, strict=True)
        return np.concatenate(pieces), np.concatenate(embeddings)

    def _take(self, samples: Floats, *, last: bool) -> None:
        if self._ring is None:
            self._ring = self._backend.open_ring(self._capacity)
        size, position = self._geometry.frame_samples, self._written - len(self._waiting)
        self._written += len(samples)
        block = GAIN_FRAMES * size
        ready, waiting = np.split(np.concatenate([self._waiting, samples]), [self._written // block * block - position])
        self._waiting = waiting.copy()
        if not len(ready):
            return
        write = Write(self._ring, position, self._gain.each(ready, block))
        ends = range(self._next_end * size, self._written + 1, HOP * size)
        self._next_end += HOP * len(ends)
        windows = [Window(self._ring, max(0, end - self._geometry.window_samples), end) for end in ends]
        self._cutter.add(self._backend.score([write], windows))
        if not windows:
            return
        pieces, clips = self._cutter.cut(self._geometry.frames_covering(self._heard) if last else None)
        if len(pieces):
            embeddings = np.zeros((len(pieces), 0), np.float32)
            if embedder := self._backend.embedder:
                embeddings = embedder.embed(np.full(len(pieces), self._ring), clips * size, CLIP_FRAMES * size)
            self._found.append((pieces, embeddings))
