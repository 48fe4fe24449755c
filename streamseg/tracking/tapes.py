"""What the networks made of a recording, kept so that trackers can be tried on it without running them again."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.timebase import Floats, Geometry, Indices
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.decision import speaker_id
from streamseg.tracking.identities import Identities
from streamseg.tracking.observer import ClipTable
from streamseg.tracking.tracks import EARLY_FRAMES


class Tape(NamedTuple):
    """As `Observed`, for all hops of one recording. `speaking` is packed into bits."""

    hop_frames: int
    origins: Indices
    speaking: NDArray[np.uint8]
    clips: ClipTable
    embeddings: Floats


def replay(identities: Identities, tapes: Sequence[Tape], geometry: Geometry, options: StreamOptions) -> list[Indices]:
    """For each tape, `[tracks, frames]`: the id that each track had when its frames became final, or 0.

    All are played at once, each at the hop that it was recorded with.
    """
    fitted, latency_frames = identities.fitted, options.latency_frames
    for slot in range(len(tapes)):
        identities.open(slot, options)
    width = geometry.window_frames - EARLY_FRAMES
    counts = np.array([len(tape.origins) for tape in tapes])
    firsts = counts.cumsum() - counts
    origins, packed = (np.concatenate([getattr(tape, name) for tape in tapes]) for name in ("origins", "speaking"))
    clips = np.concatenate([tape.clips for tape in tapes])
    owners = np.repeat(np.arange(len(tapes)), [len(tape.clips) for tape in tapes])
    order = np.argsort(clips["hop"], kind="stable")
    clips, owners = clips[order], owners[order]
    vectors = fitted.vectors(np.concatenate([tape.embeddings for tape in tapes], dtype=np.float32))[order]
    bounds = clips["hop"].searchsorted(np.arange(counts.max() + 1))
    lags = np.array([latency_frames - tape.hop_frames - geometry.blind_frames for tape in tapes])
    totals = origins[firsts + counts - 1] + width
    ids = np.zeros((len(tapes), geometry.local_speakers, totals.max()), np.int16)
    decided = np.zeros(len(tapes), np.int64)
    for hop in range(counts.max()):
        slots = np.flatnonzero(counts > hop)
        at = origins[firsts[slots] + hop]
        speaking = np.unpackbits(packed[firsts[slots] + hop], axis=2, count=width).view(bool)
        identities.recent.follow(slots, at, speaking)
        new = slice(bounds[hop], bounds[hop + 1])
        identities.take(owners[new], clips[new], vectors[new])
        until = np.maximum(at + width - lags[slots] * (counts[slots] > hop + 1), 0)
        frames = at[:, None] + np.arange(width - latency_frames, width)
        final = (frames >= decided[slots, None]) & (frames < until[:, None])
        rows, columns, tracks = np.nonzero(speaking[..., -latency_frames:].mT & final[..., None])
        frames = frames[rows, columns]
        ids[slots[rows], tracks, frames] = identities.ids.speaking(slots[rows], tracks, frames)
        decided[slots] = until
    return [row[:, :total].astype(np.int64) for row, total in zip(ids, totals, strict=True)]


def turns(ids: Indices, geometry: Geometry) -> list[tuple[str, float, float]]:
    """What `replay` gave for one tape, as (speaker, start, end)."""
    found = []
    for track in ids:
        edges = np.flatnonzero(np.diff(track, prepend=0, append=0)).tolist()
        spans = ((start, end) for start, end in itertools.pairwise(edges) if track[start])
        found += [(speaker_id(track[start]), start * geometry.frame_s, end * geometry.frame_s) for start, end in spans]
    return found
