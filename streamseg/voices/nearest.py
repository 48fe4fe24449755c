"""The voiceprint of the nearest voice in a clip, without a television or other people behind it."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamseg.backends.base import Backend, Window, Write
from streamseg.diarization.base import Voiceprint
from streamseg.diarization.constants import CLIP_FRAMES, LEAST_CLIP_FRAMES
from streamseg.timebase import Floats, Geometry, Indices

PEAK = 0.5
"""A clip is scaled to this, because the embedders' fixed floor makes faint voices alike."""
WORD_FRAMES = 19
"""Levels are averaged over about a word."""
BEHIND_DB = 8.0
"""Speech that stays this far under the loudest word for longer than a word is further away."""


class Nearest(NamedTuple):
    voiceprint: Voiceprint
    power: float


def nearest_voice(backend: Backend, samples: Floats) -> Nearest | None:
    """Call it on the backend's thread, with at most a window of samples. It returns None if nobody speaks."""
    assert backend.embedder
    geometry, size = backend.geometry, backend.geometry.frame_samples
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    if len(frames) < LEAST_CLIP_FRAMES or not frames.any():
        return None
    # A short clip is repeated. The network tells voices apart better that way than after seconds of zeros.
    window = np.resize(frames / np.abs(frames).max() * PEAK, geometry.window_samples // size * size)
    ring, power = backend.open_ring(1 << len(window).bit_length()), frames.var(axis=1)
    try:
        (scores,) = backend.score([Write(ring, 0, window)], [Window(ring, 0, len(window))])
        chosen = _nearest_frames(_folded(scores, len(frames), geometry), power)
        if len(chosen) < LEAST_CLIP_FRAMES:
            return None
        clips = _clips(chosen)
        embeddings = backend.embedder.embed(np.full(len(clips), ring), clips * size, CLIP_FRAMES * size)
    finally:
        backend.close_ring(ring)
    total = np.nansum(embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + np.float32(1e-12)), axis=0)
    voiceprint = Voiceprint.of(total, len(chosen) * geometry.frame_s)
    return voiceprint and Nearest(voiceprint, _level(power[chosen]))


def _folded(scores: Floats, count: int, geometry: Geometry) -> Floats:
    """Return `[local speakers, count]`: the mean of the scores that each frame of the clip got in its repeats."""
    stop = geometry.window_samples // geometry.frame_samples - geometry.blind_frames
    frames = np.arange(stop - geometry.window_frames, stop) % count
    repeats = np.bincount(frames, minlength=count).clip(min=1)
    return np.array([np.bincount(frames, row, count) / repeats for row in scores], np.float32)


def _nearest_frames(scores: Floats, power: Floats) -> Indices:
    """The frames of the loudest local speaker. The network may give them distant speech too, which is left out."""
    speaking = (scores.sum(axis=0) > 0.5) & ((scores > 0.5) | (scores == scores.max(axis=0)))
    own = max(speaking, key=lambda frames: _level(power[frames]))
    levels = _around(power * own).mean(axis=1)
    loud = levels > levels.max() * 10 ** (-BEHIND_DB / 10)
    return np.flatnonzero(own & _around(loud).any(axis=1))


def _level(power: Floats) -> float:
    """The mean power of some frames. A knock or a single word counts for less than lasting speech."""
    return float(power.sum()) / (len(power) + WORD_FRAMES)


def _around(values: Floats) -> Floats:
    """Return `[frames, WORD_FRAMES]`: the values around each frame."""
    return sliding_window_view(np.pad(values, WORD_FRAMES // 2), WORD_FRAMES)


def _clips(frames: Indices) -> Indices:
    """Return `[clips, CLIP_FRAMES]`, spread evenly over `frames`. Too few frames repeat, as in the diarizer's clips."""
    count = max(-(-(len(frames) - LEAST_CLIP_FRAMES) // CLIP_FRAMES), 1)
    starts = np.linspace(0, max(len(frames) - CLIP_FRAMES, 0), count).astype(int)
    return np.array([np.resize(frames[start : start + CLIP_FRAMES], CLIP_FRAMES) for start in starts])
