"""Runs the networks over a whole recording, for trackers to be tried on afterwards."""

import numpy as np

from streamseg.backends.base import Backend, Window, Write
from streamseg.pipeline.gain import Gain
from streamseg.timebase import Floats
from streamseg.tracking.observer import Observer
from streamseg.tracking.tapes import Tape

HOPS_PER_CALL = 32


def record(backend: Backend, audio: Floats, hop_frames: int) -> Tape:
    """The last hop is a cut."""
    geometry, embedder = backend.geometry, backend.embedder
    assert embedder
    frame_samples, frames = geometry.frame_samples, geometry.frames_covering(len(audio))
    ends = np.array([*range(hop_frames, len(audio) // frame_samples + 1, hop_frames), frames + geometry.blind_frames])
    audio = Gain().each(np.pad(audio, (0, ends[-1] * frame_samples - len(audio))), hop_frames * frame_samples)
    observer, parts, written = Observer(geometry, embeds=True), [], 0
    observer.restart(0, 0)
    hops_per_call = max(backend.batch, HOPS_PER_CALL)
    capacity = 1 << (geometry.window_samples + (hops_per_call + 1) * hop_frames * frame_samples).bit_length()
    ring = backend.open_ring(capacity)
    for first in range(0, len(ends), hops_per_call):
        part = ends[first : first + hops_per_call]
        stops = (part * frame_samples).tolist()
        windows = [Window(ring, max(stop - geometry.window_samples, 0), stop) for stop in stops]
        scores = backend.score([Write(ring, written, audio[written : stops[-1]])], windows)
        written = stops[-1]
        seen = observer.observe(np.zeros_like(part), part, first + np.arange(len(part)) == len(ends) - 1, scores)
        seen.clips["hop"] += first
        samples = seen.pieces.shape[1] * frame_samples
        embeddings = embedder.embed(np.full(len(seen.clips), ring), seen.pieces * frame_samples, samples)
        parts.append((seen.origins, np.packbits(seen.speaking, axis=2), seen.clips, embeddings))
    backend.close_ring(ring)
    return Tape(hop_frames, *map(np.concatenate, zip(*parts, strict=True)))
