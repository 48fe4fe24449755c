"""Follows the network's anonymous speakers from window to window, and says when each speaks.

A track is one of those speakers, with the swaps between windows undone. It is not a person: the network often gives a
newcomer the track that someone else had a few seconds ago.
"""

import math
from itertools import permutations

import numpy as np

from streamseg.timebase import Flags, Floats, Geometry, Indices
from streamseg.tracking.slots import Slotted, in_groups, in_rounds

EARLY_FRAMES = 2
"""The network starts and stops speech this much earlier than reference labels do, so its frames are moved on."""
LINK_FRAMES = 200
"""Two windows' speakers are matched mostly on the newest frames that they share; older ones settle a tie."""
MEMORY_PER_FRAME = 0.94
"""The weight left to earlier windows, per frame of hop: 0.4 after a quarter of a second."""
SPEECH = 0.58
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

    def advance(self, slots: Indices, ends: Indices, scores: Floats) -> tuple[Floats, Indices]:
        """Take in windows. Those of one stream are adjacent and in order.

        Returns their running means, in the order of the tracks, and how many frames each lies after the one before.
        """
        orders, tracks, weights = self._constants
        means, moves = np.empty_like(scores), np.empty_like(ends)
        for hops in in_rounds(slots):
            moves[hops] = ends[hops] - self.ends[slots[hops]]
            for moved, some in in_groups(moves[hops]):
                rows, kept = hops[some], len(weights) - moved
                old = self._scores[slots[rows], :, moved:]
                fits = (old * weights[moved:]) @ scores[rows, :, :kept].mT
                new = scores[rows[:, None], orders[fits[:, tracks, orders].sum(axis=2).argmax(axis=1)]]
                old -= new[..., :kept]
                old *= MEMORY_PER_FRAME**moved
                new[..., :kept] += old
                means[rows] = self._scores[slots[rows]] = new
            self.ends[slots[hops]] = ends[hops]
        return means, moves


def speech(means: Floats, unheard: Indices, least: float = SPEECH) -> Flags:
    """Each track's frames of speech. A window's first `unheard` frames have none.

    How many speak is read from the sum of the tracks, which stays high while the network doubts which track a voice
    belongs to. The highest tracks then get the speech. Short pauses are bridged and blips dropped.
    """
    speaking = (_levels(means) > least)[..., :-EARLY_FRAMES]
    if unheard.max(initial=0) > 0:
        speaking &= (np.arange(speaking.shape[2]) >= unheard[:, None])[:, None]
    return ~_bridged(~_bridged(speaking, LONGEST_PAUSE), LONGEST_BLIP)


def probabilities(means: Floats, frames: int) -> Floats:
    """Each track's probability of speech in the newest frames of `speech`, where that has any."""
    return _levels(means[..., -frames - EARLY_FRAMES : -EARLY_FRAMES]).clip(SPEECH, 1)


def _levels(means: Floats) -> Floats:
    """The sum of the tracks, less 1 for all but the highest and another 1 for the lowest."""
    ranks = (means < means.max(axis=1, keepdims=True)).view(np.uint8)
    ranks += (means == means.min(axis=1, keepdims=True)).view(np.uint8)
    levels: Floats = means.sum(axis=1, keepdims=True) - ranks
    return levels


def _bridged(flags: Flags, longest: int) -> Flags:
    """With every gap of up to `longest` between two flags filled. All rows go in one line, which is quickest."""
    count, tracks, width = flags.shape
    shape = count, tracks, longest + width + longest
    line = np.zeros(math.prod(shape) + 2 * longest, bool)
    line[: -2 * longest].reshape(shape)[..., longest:-longest] = flags
    return (~_any_within(~_any_within(line, longest), longest)).reshape(shape)[..., :width]


def _any_within(flags: Flags, reach: int) -> Flags:
    """Whether each flag or one of the next `reach` is set. The result is shorter by `reach`."""
    done = 0
    while step := min(done + 1, reach - done):
        flags, done = flags[:-step] | flags[step:], done + step
    return flags
