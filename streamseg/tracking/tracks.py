"""Follows the network's anonymous speakers from window to window, and says when each speaks.

A track is one of those speakers, with the swaps between windows undone. It is not a person: the network often gives a
newcomer the track that someone else had a few seconds ago.
"""

from itertools import permutations

import numpy as np

from streamseg.timebase import Flags, Floats, Geometry, Indices
from streamseg.tracking.slots import Slotted, in_groups

EARLY_FRAMES = 2
"""The network starts and stops speech this much earlier than reference labels do, so its frames are moved on."""
LINK_FRAMES = 200
"""Two windows' speakers are matched mostly on the newest frames that they share; older ones settle a tie."""
MEMORY_PER_FRAME = 0.94
"""The weight left to earlier windows, per frame of hop: 0.4 after a quarter of a second."""
SPEECH = 0.55
LONGEST_PAUSE = 6
LONGEST_BLIP = 4


class Tracks(Slotted):
    def __init__(self, geometry: Geometry) -> None:
        frames = geometry.window_frames
        self.ends: Indices = np.zeros(0, np.int64)
        """Where each stream's last window ended."""
        self._scores: Floats = np.zeros((0, geometry.local_speakers, frames), np.float32)
        orders = np.array(list(permutations(range(geometry.local_speakers))))
        weights = np.where(np.arange(frames) < frames - LINK_FRAMES, 0.05, 1).astype(np.float32)
        self._constants = orders, np.arange(geometry.local_speakers), weights

    def advance(self, slots: Indices, ends: Indices, scores: Floats) -> Floats:
        """Take in one window of each of these streams. Returns their running means, in the order of the tracks."""
        orders, tracks, weights = self._constants
        means = np.empty_like(scores)
        for moved, rows in in_groups(ends - self.ends[slots]):
            new, old, kept = scores[rows], self._scores[slots[rows], :, moved:], len(weights) - moved
            fits = np.vecdot((old * weights[moved:])[:, :, None], new[:, None, :, :kept])
            new = new[np.arange(len(new))[:, None], orders[fits[:, tracks, orders].sum(axis=2).argmax(axis=1)]]
            new[..., :kept] += MEMORY_PER_FRAME**moved * (old - new[..., :kept])
            means[rows] = new
        self.ends[slots], self._scores[slots] = ends, means
        return means


def speech(means: Floats, unheard: Indices, least: float = SPEECH) -> tuple[Floats, Flags]:
    """Each track's probability of speech, and its frames of speech. A window's first `unheard` frames have none.

    How many speak is read from the sum of the tracks, which stays high while the network doubts which track a voice
    belongs to. The highest tracks then get the speech. Short pauses are bridged and blips dropped.
    """
    means = means[..., :-EARLY_FRAMES]
    count, tracks, width = means.shape
    levels = means.sum(axis=1, keepdims=True) - (means < means.max(axis=1, keepdims=True))
    levels -= means == means.min(axis=1, keepdims=True)
    heard = (np.arange(width) >= unheard[:, None])[:, None]
    padded = np.zeros((count, tracks, LONGEST_PAUSE + width + LONGEST_PAUSE), bool)
    padded[..., LONGEST_PAUSE:-LONGEST_PAUSE] = (levels > least) & heard
    bridged = ~_any_within(~_any_within(padded, LONGEST_PAUSE), LONGEST_PAUSE)
    padded = np.ones((count, tracks, LONGEST_BLIP + width + LONGEST_BLIP), bool)  # a run that goes on is no blip
    padded[..., LONGEST_BLIP:-LONGEST_BLIP] = bridged
    return levels.clip(SPEECH, 1), _any_within(~_any_within(~padded, LONGEST_BLIP), LONGEST_BLIP)


def _any_within(flags: Flags, reach: int) -> Flags:
    """Whether each flag or one of the next `reach` is set. The result is shorter by `reach`."""
    done = 0
    while step := min(done + 1, reach - done):
        flags, done = flags[..., :-step] | flags[..., step:], done + step
    return flags
