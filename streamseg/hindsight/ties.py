"""What the segmentation network says of nearby pieces: that they are one voice, or two. Pure."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamseg.hindsight.pieces import Pieces
from streamseg.timebase import Floats, Indices

NEIGHBOURS = 16
"""A piece is tied to at most this many that follow it."""
SURE_WINDOWS = 5
"""A tie is 1 if this many windows agree."""
FADING_FRAMES = 300
"""A tie has faded to a third across a pause of this length."""
FURTHEST_FRAMES = 600
OVERLAP_TIE = -3.0
OVERLAP_FRAMES = 15
"""Pieces that overlap for this long get the whole of `OVERLAP_TIE`."""
BLOCK = 32


class Ties:
    """`strengths[i, NEIGHBOURS + n]` ties piece `i` to piece `i + n`: above 0 as one voice, and below 0 as two."""

    def __init__(self, strengths: Floats) -> None:
        self._strengths = strengths
        # The band of the matrix of all ties, in blocks that a matrix product can take.
        rows, places = np.arange(BLOCK)[:, None], np.arange(2 * NEIGHBOURS + 1)
        padded = np.pad(strengths, ((0, -len(strengths) % BLOCK), (0, 0))).reshape(-1, BLOCK, len(places))
        self._blocks = np.zeros((len(padded), BLOCK, BLOCK + 2 * NEIGHBOURS), np.float32)
        self._blocks[:, rows, rows + places] = padded

    def above(self, least: float) -> "Ties":
        return Ties(self._strengths * (self._strengths > least))

    def pairs(self) -> tuple[Indices, Indices, Floats]:
        """The one piece, the other and the strength of each tie. Each is there both ways."""
        ones, places = np.nonzero(self._strengths)
        return ones, ones + places - NEIGHBOURS, self._strengths[ones, places]

    def spread(self, values: Floats) -> Floats:
        """For each piece, the sum of its neighbours' rows of `values`, each times their tie."""
        padded = np.pad(values, ((NEIGHBOURS, NEIGHBOURS + -len(values) % BLOCK), (0, 0)))
        near = sliding_window_view(padded, BLOCK + 2 * NEIGHBOURS, axis=0)[::BLOCK].mT
        sums: Floats = (self._blocks @ near).reshape(-1, values.shape[1])[: len(values)]
        return sums


def ties_of(pieces: Pieces) -> Ties:
    shares = pieces["shares"].astype(np.float32)
    heard, shares = shares.sum(axis=2), shares.reshape(len(pieces), -1)
    strengths = np.zeros((len(pieces), 2 * NEIGHBOURS + 1), np.float32)
    for step in range(1, min(NEIGHBOURS + 1, len(pieces))):
        one, other = slice(-step), slice(step, None)
        pauses = pieces["start"][other] - pieces["stop"][one]
        # The windows that have the two on one track, less those that have them on two.
        votes = 2 * np.vecdot(shares[one], shares[other]) - np.vecdot(heard[one], heard[other])
        votes *= np.exp(-pauses.clip(0) / FADING_FRAMES) * (pauses < FURTHEST_FRAMES) / SURE_WINDOWS
        votes += OVERLAP_TIE * (-pauses / OVERLAP_FRAMES).clip(0, 1)
        strengths[one, NEIGHBOURS + step] = strengths[other, NEIGHBOURS - step] = votes
    return Ties(strengths)
