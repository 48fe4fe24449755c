"""Looks at a stream's past again: is a passage someone else's, is one id two people, are two ids one?

Two groups of passages are judged by their kinship: how alike their clips are across the groups, as a share of how alike
they are within each. A telephone or a room moves both, so kinship is near 1 for one person on any channel.
"""

from typing import NamedTuple

import numpy as np

from streamseg.timebase import Flags, Floats, Indices
from streamseg.tracking.evidence import saturate
from streamseg.tracking.fitted import TINY, Fitted
from streamseg.tracking.memory import FIRST, PASSAGE_FRAMES, PASSAGES, People

MOVE_MARGIN = 0.1
"""A passage goes to another person if its cosine to them is higher by this much."""
USUAL_LIKENESS = 0.36
"""The cosine between one person's clips, until a stream has shown its own."""
HYSTERESIS = 0.05
"""What has just been split is not merged until its kinship has risen by this much."""
MERGE_DOUBT = 2.0
"""Over the root of the smaller one's frames, this is added to the kinship that a merge needs."""
SAME_LINE = 0.08
OTHER_LINE_KINSHIP = 0.2
"""A voice is less like itself after a change of device. Where one group ends before the other begins, and only one
sounds of a telephone, their difference in that beyond `SAME_LINE` is added to their kinship, up to this much."""


class Review(NamedTuple):
    """For one person in each stream."""

    halves: Flags
    """`[streams, 2, passages]`: the best way found to cut their speech in two."""
    kinship: Floats
    """`[streams, groups, groups]`. The first two groups are the halves, and the others the people. 0 for no pair."""
    frames: Floats
    """`[streams, groups, groups]`: the speech of the smaller of each pair."""

    def margins(self, fitted: Fitted) -> tuple[Floats, Floats]:
        """By how much each pair is less akin than one person would be, and by how much more than two would be.

        Little speech proves neither.
        """
        (usual, per_root), thresholds, doubt = fitted.least_kinship, fitted.thresholds, 1 / np.sqrt(self.frames)
        least = usual + thresholds.split - per_root * doubt
        most = np.maximum(least + HYSTERESIS, thresholds.merge + MERGE_DOUBT * doubt)
        return least - self.kinship, self.kinship - most


def review(people: People, slots: Indices, persons: Indices) -> Review:
    """Correct each stream's passages, and question one of its people. The streams have one `People.width`."""
    rows, width = np.arange(len(slots)), people.width[slots[0]]
    products, weights = people.products[slots], people.passage_weight[slots]
    squares = products[:, _EACH, _EACH]
    members = _move_misfit(people, slots, products, squares)

    inverse = np.reciprocal(np.sqrt(squares + TINY))
    cosines: Floats = products * inverse[:, None]
    cosines *= inverse[..., None]
    cosines[:, _EACH, _EACH] = 0
    own = members[rows, persons]
    members[:, :FIRST] = _halve(cosines, products, squares, own, own * np.minimum(weights, PASSAGE_FRAMES))

    groups, present = _describe(members, weights, products, people.passage_line[slots]), people.present[slots, :width]
    people.shape[slots, :, :width] = (
        np.stack([groups.likeness, groups.spread, groups.nearest], axis=1) * present[:, None]
    )
    kinship = _kinship(groups, members, people.stop[slots])
    kinship[rows, :FIRST, persons] = kinship[rows, persons, :FIRST] = kinship[rows, persons, persons] = 0
    return Review(members[:, :FIRST] > 0, kinship, np.minimum(groups.weight[:, None], groups.weight[..., None]))


class _Groups(NamedTuple):
    """Groups of passages, `[streams, groups]`."""

    weight: Floats
    spread: Floats
    """0 for one passage, 0.5 for two of one length, and so on towards 1."""
    likeness: Floats
    """The mean cosine between clips of different passages."""
    nearest: Floats
    """The cosine to the nearest other person."""
    line: Floats
    """How much it sounds of a telephone."""
    products: Floats
    """`[streams, groups, groups]`: the dot products of their sums."""


def _describe(members: Floats, weights: Floats, products: Floats, lines: Floats) -> _Groups:
    each = np.arange(members.shape[1])
    sums = np.stack([weights, weights**2, products[:, _EACH, _EACH], lines], axis=1) @ members.mT
    weight, weight_squares, own_squares, line = sums.swapaxes(0, 1)
    weight += TINY
    between = members @ products @ members.mT
    within = between[:, each, each]
    size = np.sqrt(np.maximum(within, TINY))
    spread = np.maximum(1 - weight_squares / weight**2, 0) * (weight > 1)
    likeness = np.where(spread > 0.01, (within - own_squares) / np.maximum(spread * weight**2, TINY), 0)
    nearest = (between / (size[:, None] * size[..., None]) * (each[:, None] != each))[..., FIRST:].max(axis=2)
    return _Groups(weight, spread, likeness, nearest, line / size, between)


def _kinship(groups: _Groups, members: Floats, stops: Indices) -> Floats:
    trust = saturate(groups.spread / (1 - groups.spread + TINY), 0.5)  # one passage says nothing of its own likeness
    usual = (np.vecdot(trust, groups.likeness) + USUAL_LIKENESS) / (trust.sum(axis=1) + 1)
    likeness = np.maximum(trust * groups.likeness + (1 - trust) * usual[:, None], USUAL_LIKENESS / 2)
    scales = groups.weight * np.sqrt(likeness)
    firsts = np.where(members > 0, stops[:, None], np.inf).min(axis=2)
    before = np.where(members > 0, stops[:, None], 0).max(axis=2)[:, None] < firsts[..., None]
    other_line = np.clip(np.abs(groups.line[:, None] - groups.line[..., None]) - SAME_LINE, 0, OTHER_LINE_KINSHIP)
    kinship: Floats = groups.products / (scales[:, None] * scales[..., None]) + other_line * (before | before.mT)
    return kinship


_EACH = np.arange(PASSAGES)


def _fits(members: Floats, products: Floats, squares: Floats) -> Floats:
    """`[streams, groups, passages]`: each passage's cosine to each group, with the passage itself left out of it."""
    dots, squares = members @ products, squares[:, None]
    sizes = np.vecdot(dots, members)[..., None] - members * (2 * dots - squares)
    rest = members.sum(axis=2, keepdims=True) > members
    fits: Floats = np.where(rest, (dots - members * squares) / np.sqrt(np.maximum(sizes * squares, TINY)), 0)
    return fits


def _move_misfit(people: People, slots: Indices, products: Floats, squares: Floats) -> Floats:
    """Move the passage that fits its owner worst. Returns `[streams, candidates, passages]`: who has which."""
    candidates = np.arange(people.width[slots[0]])[:, None]
    members: Floats = ((people.owner[slots][:, None] == candidates) & (candidates >= FIRST)).astype(np.float32)
    fits = _fits(members, products, squares)
    gains = (fits.max(axis=1) - (fits * members).sum(axis=1)) * (
        members * (members.sum(axis=2, keepdims=True) > 2)
    ).sum(axis=1)
    for row in np.flatnonzero(gains.max(axis=1) > MOVE_MARGIN):
        passage = gains[row].argmax()
        person = int(fits[row, :, passage].argmax())
        if members[row, person].any():
            people.give(slots[row], passage == _EACH, person)
            members[row, :, passage] = candidates[:, 0] == person
    return members


def _halve(cosines: Floats, products: Floats, squares: Floats, own: Floats, weights: Floats) -> Floats:
    """Cut a person's passages along the direction in which they differ most, and let the halves settle."""
    shares = weights / (weights.sum(axis=1, keepdims=True) + TINY)
    typical = (cosines @ shares[..., None])[..., 0] / (1 - shares + TINY)
    mean = np.vecdot(typical, shares)[:, None, None]
    centred = cosines - typical[:, None]
    centred -= typical[..., None] - mean
    largest = ((np.abs(centred) @ shares[..., None])[..., 0] * own).max(axis=1, keepdims=True) + TINY
    centred[:, _EACH, _EACH] = 0
    side, scales = np.cos(_EACH * 2.4, dtype=np.float32) * own, own / largest
    for _ in range(8):  # the power method, shifted so that no negative eigenvalue wins
        side = scales * (centred @ (shares * side)[..., None])[..., 0] + side / 4
    first = side > 0
    for _ in range(2):
        fits = _fits(np.stack([own * first, own * ~first], axis=1), products, squares)
        first = np.where((fits != 0).all(axis=1), fits[:, 0] > fits[:, 1], first)
    return np.stack([own * first, own * ~first], axis=1)
