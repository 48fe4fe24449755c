"""One call for many streams: audio into rings, windows through the network, clips through the embedder, identities."""

import heapq
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from streamseg.backends.base import Backend, Window, Write
from streamseg.pipeline.gain import Gain
from streamseg.timebase import Flags, Floats, Indices
from streamseg.tracking.base import Clips, StreamOptions, Tracker
from streamseg.tracking.decision import Decisions, Voiceprint
from streamseg.tracking.gallery import Gallery

RING_SAMPLES = 1 << 18
"""16 s: a window, and room to catch up by several hops at once."""
FILE_RING_SAMPLES = 1 << 22
"""262 s: a GPU's whole batch of a file's windows."""


class Hops(NamedTuple):
    """New audio, with one entry for each hop. The hops of one slot are adjacent and follow on without a hole.

    Hop `i` brings `samples[i]`, which begin at the sample `positions[i]`. They complete the window from the sample
    `starts[i]` to the frame `ends[i]`. A `silent` window holds only zeros. After a `cut` the audio is interrupted.
    """

    slots: Indices
    samples: Sequence[Floats]
    positions: Indices
    starts: Indices
    ends: Indices
    silent: Flags
    cuts: Flags


class Result(NamedTuple):
    """The decisions of a call, and how many windows and clips went through the networks for them."""

    decisions: Decisions
    windows: int
    clips: int


class Pipeline:
    """Holds each stream in a numbered slot. One call at a time, and those that use the device on the backend's thread.

    `merge` and `voiceprints` do not use the device.
    """

    def __init__(self, backend: Backend, tracker: Tracker, embedder: str) -> None:
        self.geometry, self.device, self.batch = backend.geometry, backend.device, backend.batch
        self.embedder = embedder
        self.backend, self._tracker = backend, tracker
        self._rings: dict[int, int] = {}  # by slot
        self._gains: dict[int, Gain] = {}
        self._free_slots: list[int] = []  # a heap

    def most_hops(self, hop_frames: int, *, bulk: bool) -> int:
        """How many hops of one stream a call may take. More would overwrite the first one's window in the ring."""
        geometry = self.geometry
        padding = (geometry.blind_frames + 1) * geometry.frame_samples  # the zeros that follow a cut
        spare_samples = self._ring_samples(bulk) - geometry.window_samples - padding
        return min(self.batch, spare_samples // (hop_frames * geometry.frame_samples))

    def open(self, options: StreamOptions, *, bulk: bool) -> int:
        """Begin a stream and return its slot. `bulk` says that its audio comes faster than real time, as a file's."""
        ring = self.backend.open_ring(self._ring_samples(bulk))
        slot = heapq.heappop(self._free_slots) if self._free_slots else len(self._rings)
        self._rings[slot], self._gains[slot] = ring, Gain()
        self._tracker.open(slot, options)
        return slot

    def step(self, hops: Hops, computing: Callable[[], AbstractContextManager[None]] = nullcontext) -> Result:
        """Decide at least one hop, with one call to each network. The host's own work is inside `with computing()`."""
        with computing():
            for hop in (hops.positions == hops.starts).nonzero()[0].tolist():  # its window has no earlier audio
                self._tracker.restart(int(hops.slots[hop]), self.geometry.frames_covering(int(hops.starts[hop])))
            writes, windows = self._writes_and_windows(hops)
        scores = self.backend.score(writes, windows)
        if len(windows) < len(hops.slots):
            scores, heard = np.zeros((len(hops.slots), *scores.shape[1:]), np.float32), scores
            scores[~hops.silent] = heard
        with computing():
            clips = self._tracker.observe(hops.slots, hops.ends, hops.cuts, scores)
        embeddings = self._embed(clips)
        with computing():
            return Result(self._tracker.decide(embeddings), len(windows), len(clips.slots))

    def expect(self, gallery: Callable[[], Gallery | None]) -> None:
        self._tracker.expect(gallery)

    def merge(self, slot: int, speaker: int, into: int) -> None:
        self._tracker.merge(slot, speaker, into)

    def voiceprints(self, slot: int) -> dict[int, Voiceprint]:
        return self._tracker.voiceprints(slot)

    def release(self, slot: int) -> None:
        """End a stream. Its slot will be given to another."""
        self.backend.close_ring(self._rings.pop(slot))
        heapq.heappush(self._free_slots, slot)

    def close(self) -> None:
        self.backend.close()

    def _ring_samples(self, bulk: bool) -> int:
        return FILE_RING_SAMPLES if bulk and self.device != "cpu" else RING_SAMPLES

    def _writes_and_windows(self, hops: Hops) -> tuple[list[Write], list[Window]]:
        """One write for each stream, and one window for each hop that is not silent."""
        slots = hops.slots.tolist()
        rings = [self._rings[slot] for slot in slots]
        audio: dict[int, tuple[int, list[Floats]]] = {}
        for slot, ring, position, samples in zip(slots, rings, hops.positions.tolist(), hops.samples, strict=True):
            audio.setdefault(ring, (position, []))[1].append(self._gains[slot](samples))
        writes = [
            Write(ring, position, parts[0] if len(parts) == 1 else np.concatenate(parts))
            for ring, (position, parts) in audio.items()
        ]
        spans = zip(rings, hops.starts.tolist(), hops.ends.tolist(), hops.silent.tolist(), strict=True)
        frame_samples = self.geometry.frame_samples
        return writes, [Window(ring, start, end * frame_samples) for ring, start, end, silent in spans if not silent]

    def _embed(self, clips: Clips) -> Floats:
        if not len(clips.slots) or not self.backend.embedder:
            return np.zeros((0, 0), np.float32)
        rings = np.array([self._rings[slot] for slot in clips.slots.tolist()], np.int64)
        frame_samples = self.geometry.frame_samples
        return self.backend.embedder.embed(rings, clips.frames * frame_samples, clips.frames.shape[1] * frame_samples)
