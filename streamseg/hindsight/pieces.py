"""Averages a recording's windows, and cuts its speech into pieces of one voice and about a second. Pure.

The result does not depend on how many windows are added between two cuts.
"""

from itertools import permutations
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamseg.timebase import Flags, Floats, Geometry, Indices
from streamseg.tracking.tracks import speech

# Lengths are in frames of about 17 ms.
HOP = 120
"""Every frame is in about five windows."""
FIRST_END = 3 * HOP
"""Where the first window ends. Windows hang over both ends of a recording, so that its edges are in several too."""
OVERHANG = 2 * HOP
EARLY_FRAMES = 1
"""With context on both sides, the network starts and stops speech this much earlier than reference labels do."""
SPEECH = 0.6
PIECE_FRAMES = 60
CLIP_FRAMES = 72
"""The length of the live tracker's clips, to which its basis is fitted. A shorter one is repeated."""
LEAST_CLEAN = 12
REACH = 30
"""How far beyond its piece a clip goes for speech without overlap."""
UNSETTLED = 2 * PIECE_FRAMES + REACH + 20
"""A piece depends on no frame that is further than this from its start."""
WINDOW_PLACES = 12
"""More than the windows that two pieces with a window in common are in."""

Pieces: TypeAlias = NDArray[np.void]


def piece_type(geometry: Geometry) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("start", np.int64),
            ("stop", np.int64),
            ("track", np.int64),
            ("frames", np.float32),  # how many different frames its clip holds
            ("clean", bool),  # whether its clip is free of overlap
            # How much of it each window gives to each track. Window `n` is at the place `n % WINDOW_PLACES`.
            ("shares", np.float16, (WINDOW_PLACES, geometry.local_speakers)),
        ]
    )


class Cutter:
    """Give it the windows that end at `FIRST_END` and then every `HOP`. It keeps only those that it still needs."""

    def __init__(self, geometry: Geometry) -> None:
        tracks, self._width = geometry.local_speakers, geometry.window_frames
        self._type, self._orders = piece_type(geometry), np.array(list(permutations(range(tracks))))
        self._taper = np.hanning(self._width + 2)[1:-1].astype(np.float32) ** 0.5
        self._zero = FIRST_END - geometry.blind_frames - self._width + EARLY_FRAMES  # the first window's first frame
        self._windows: list[Floats] = []  # with their speakers in the order of the tracks
        self._dropped = 0
        self._open = np.zeros((2, tracks, self._width), np.float32)  # sums and weights under the next window
        self._means = [np.zeros((tracks, 0), np.float32)]  # from the first kept window up to the next one
        self._covered = [0] * tracks

    def add(self, scores: Floats) -> None:
        """Take `[windows, local speakers, frames]`."""
        tracks, (sums, weights) = np.arange(scores.shape[1]), self._open
        for window in scores:
            fits = sums @ window.T
            self._windows.append(window[self._orders[fits[tracks, self._orders].sum(axis=1).argmax()]])
            sums += self._taper * self._windows[-1]
            weights += self._taper
            self._means.append(sums[:, :HOP] / weights[:, :HOP])
            self._open[..., :-HOP], self._open[..., -HOP:] = self._open[..., HOP:], 0

    def cut(self, end: int | None = None) -> tuple[Pieces, Indices]:
        """The pieces that no later window can change or, given the recording's `end`, all that are left.

        They come in the order of their starts, with the frames of their clips: `[pieces, CLIP_FRAMES]`.
        """
        origin, settled = self._zero + self._dropped * HOP, np.concatenate(self._means, axis=1)
        means = np.concatenate([settled, self._open[0] / np.maximum(self._open[1], 1e-9)], axis=1)
        speaking = speech(means[None], np.array([-origin]), SPEECH)[0]
        until = settled.shape[1] - UNSETTLED if end is None else end - origin
        if end is not None:
            speaking[:, until:] = False
        rows = sorted(row for track in range(len(speaking)) for row in self._spans(track, speaking, origin, until))
        starts, stops, tracks, firsts, lasts = np.array(rows, np.int64).reshape(-1, 5).T
        pieces = np.zeros(len(rows), self._type)
        pieces["start"], pieces["stop"], pieces["track"] = origin + starts, origin + stops, tracks
        pieces["shares"] = self._shares(starts, stops, tracks, speaking)
        clips, pieces["frames"], pieces["clean"] = _clips(starts, stops, firsts, lasts, speaking.sum(axis=0) > 1)

        spent = max(0, settled.shape[1] - UNSETTLED - self._width) // HOP
        self._windows, self._means = self._windows[spent:], [settled[:, spent * HOP :]]
        self._dropped += spent
        return pieces, origin + clips

    def _spans(self, track: int, speaking: Flags, origin: int, until: int) -> list[tuple[int, ...]]:
        """(start, stop, track, first, last) of a track's new pieces. The last two bound their utterances."""
        spans: list[tuple[int, ...]] = []
        for first, last in np.flatnonzero(np.diff(speaking[track], prepend=0, append=0)).reshape(-1, 2).tolist():
            start = max(first, self._covered[track] - origin)
            while start < min(last, until):
                left = last - start
                stop = start + (left if left <= CLIP_FRAMES else min(left // 2, PIECE_FRAMES))
                spans.append((start, stop, track, first, last))
                start, self._covered[track] = stop, origin + stop
        return spans

    def _shares(self, starts: Indices, stops: Indices, tracks: Indices, speaking: Flags) -> Floats:
        """A window that has a piece on another track counts for that track, unless that is someone else's speech."""
        shares = np.zeros((len(starts), *self._type["shares"].shape), np.float32)
        windows = np.array(self._windows)
        taken = speaking[
            :, np.minimum(HOP * np.arange(len(windows))[:, None] + np.arange(self._width), len(speaking.T) - 1)
        ]
        sums = np.pad([windows, windows * ~taken.swapaxes(0, 1)], [(0, 0)] * 3 + [(1, 0)]).cumsum(axis=3)
        numbers = (stops[:, None] - 1) // HOP - np.arange((self._width + CLIP_FRAMES) // HOP + 1)
        rows, columns = np.nonzero((numbers >= 0) & (numbers < len(windows)))
        numbers, each = numbers[rows, columns], np.arange(len(speaking))
        first, last = ((edge[rows] - HOP * numbers).clip(0, self._width)[:, None] for edge in (starts, stops))
        at = (each != tracks[rows, None]).astype(np.int64), numbers[:, None], each
        heard = sums[*at, last] - sums[*at, first]
        shares[rows, (self._dropped + numbers) % WINDOW_PLACES] = heard / (stops - starts)[rows, None]
        return shares


def _clips(
    starts: Indices, stops: Indices, firsts: Indices, lasts: Indices, crowded: Flags
) -> tuple[Indices, Indices, Flags]:
    """The frames of each piece's utterance that are nearest to it, how many they are, and whether they are clean."""
    reach = CLIP_FRAMES // 2 + REACH
    offsets = np.array(sorted(range(-reach, reach), key=abs))
    frames = (starts + stops)[:, None] // 2 + offsets
    own = (frames >= firsts[:, None]) & (frames < lasts[:, None])
    alone = own & ~crowded[frames.clip(0, len(crowded) - 1)]
    clean = (alone.sum(axis=1) >= LEAST_CLEAN) | (alone == own).all(axis=1)
    used = np.where(clean[:, None], alone, own)
    used &= used.cumsum(axis=1) <= CLIP_FRAMES
    counts = used.sum(axis=1)
    frames = np.sort(np.where(used, frames, len(crowded)), axis=1)
    return np.take_along_axis(frames, np.arange(CLIP_FRAMES) % counts[:, None], axis=1), counts, clean
