"""Gives each piece of a recording its person. Pure, and linear in the number of pieces.

The pieces are cut into more groups than there can be people, and groups are joined while they are about as like each
other as each is like itself. That ratio holds on any channel, where a threshold on the cosine does not. The size of a
group is counted in whole clean clips.
"""

import numpy as np

from streamseg.hindsight.base import SpeakerCounts
from streamseg.hindsight.pieces import CLIP_FRAMES, Pieces
from streamseg.hindsight.ties import ties_of
from streamseg.timebase import Floats, Indices

HALF_RELIABLE_FRAMES = 40
OVERLAP_RELIABILITY = 0.4

PIECES_PER_GROUP = 4
MOST_GROUPS = 128
"""The first groups: twice the most people that there can be."""
ONE_PERSON = 0.76
DOUBT = 0.6
SURE_SIZE = 60
"""Two groups are one person from the ratio `ONE_PERSON - DOUBT / sqrt(size)`. The smaller counts, up to `SURE_SIZE`."""
SHORT_SIZE = 8
LONG_SIZE = 5000
"""A small group is likelier a person in a short recording, and likelier chance in one of over about two hours."""
COHERENCE = 4
"""A group that is less like itself than usual, such as one of coughs and mutters, counts as smaller, by this power."""
TIE_WEIGHT = 0.05
"""What it adds to that ratio if windows always heard the two as one voice."""
USUAL_SIZE = 3.0
"""A group of this size is taken to be like itself half as it seems to be, and half as is usual in the recording."""

# What counts in the log odds of a piece's person, beside its ties.
FIT_WEIGHT = 20.0
SIZE_WEIGHT = 0.3
NEARBY_PIECES = 8
ABSENT = 0.3
"""Someone who says nothing within `NEARBY_PIECES` has this chance, where someone who does has 1 more."""
ROUNDS = 6
_TINY = 1e-6


def reliability(pieces: Pieces) -> Floats:
    """How near each piece's voiceprint is to its person's, as a share of what a whole clean clip reaches."""
    frames = pieces["frames"]
    clean = frames / (frames + HALF_RELIABLE_FRAMES) * (1 + HALF_RELIABLE_FRAMES / CLIP_FRAMES)
    shares: Floats = np.where(pieces["clean"], clean, OVERLAP_RELIABILITY * clean)
    return shares


def group(pieces: Pieces, vectors: Floats, counts: SpeakerCounts) -> Indices:
    """The person of each piece, from 0. `vectors` are their voiceprints, at unit length in the tracker's basis."""
    if len(pieces) <= counts.least:
        return np.arange(len(pieces))
    recording = _Recording(pieces, vectors)
    labels = recording.scatter(max(counts.least, min(MOST_GROUPS, 2 + len(pieces) // PIECES_PER_GROUP)))
    for _ in range(2):  # two people who were joined by way of a mixed group get a chance to part
        labels = recording.halve(recording.assign(recording.join(labels, counts), counts.least))
    return recording.assign(recording.join(labels, counts), counts.least)


class _Recording:
    def __init__(self, pieces: Pieces, vectors: Floats) -> None:
        self._ties, self._reliability = ties_of(pieces), reliability(pieces)
        self._vectors, self._weighted = vectors, vectors * self._reliability[:, None]
        self._sizes = self._reliability**2
        self._smooth = _unit(self._weighted + 0.5 * self._ties.above(0.4).spread(self._weighted))

        # How like itself a voice usually is, from a sample of the tied pieces that are apart in time.
        ones, others, _ = self._ties.above(0.2).pairs()
        apart = np.flatnonzero(pieces["start"][others] > pieces["stop"][ones])
        ones, others = (each[apart[:: len(apart) // 4000 + 1]] for each in (ones, others))
        products = np.vecdot(self._weighted[ones], self._weighted[others]).sum()
        self._usual = max(0.1, float((products + 0.4) / (self._sizes[ones] @ self._sizes[others] + 1)))

    def scatter(self, count: int) -> Indices:
        """Small groups of one person each: k-means, from the pieces that are least like each other."""
        smooth, seeds = self._smooth, []
        distances = np.full(len(smooth), 2, np.float32)
        for _ in range(count):
            seeds.append(int((distances * self._reliability).argmax()))
            distances = np.minimum(distances, 1 - smooth @ smooth[seeds[-1]])
        centres = smooth[seeds]
        for _ in range(4):
            labels = _renumbered((smooth @ centres.T).argmax(axis=1))
            centres = _unit(_members(labels).T @ self._weighted)
        return labels

    def halve(self, labels: Indices) -> Indices:
        """Cut each group in two, along the direction in which its voiceprints differ most."""
        halves = 2 * labels
        for label in range(labels.max() + 1):
            own = np.flatnonzero(labels == label)
            smooth, weighted, sizes = self._smooth[own], self._weighted[own], self._sizes[own]
            mean = _unit(sizes @ smooth)
            rest = (smooth - np.outer(smooth @ mean, mean)) * self._reliability[own, None]
            sides = np.cos(np.arange(len(own), dtype=np.float32) * 2.4)
            for _ in range(12):
                sides = _unit(rest @ (sides @ rest))
            second = sides > 0
            for _ in range(3):
                second = smooth @ (_unit(second @ weighted) - _unit(~second @ weighted)) > 0
            halves[own] += second
        return _renumbered(halves)

    def join(self, labels: Indices, counts: SpeakerCounts) -> Indices:
        """Join the two groups that are likeliest one person, until none are and few enough are left."""
        members, (ones, others, strengths) = _members(labels).T, self._ties.pairs()
        count, totals = len(members), members @ self._weighted
        cells = labels[ones] * count + labels[others]
        votes = (np.bincount(cells, each, count**2).reshape(count, count) for each in (strengths, np.abs(strengths)))
        pairs, sums = np.stack([totals @ totals.T, *votes]), np.stack([self._sizes, self._sizes**2]) @ members.T
        into, total = np.arange(count), float(self._sizes.sum())
        doubt = DOUBT * total / (total + SHORT_SIZE)
        while (count := sums.shape[1]) > counts.least:
            (products, ties, all_ties), (sizes, squares) = pairs, sums
            likeness = self._likeness(products.diagonal(), sizes, squares)
            scales = sizes * np.sqrt(likeness)
            worth = sizes * np.minimum(likeness / self._usual, 1) ** COHERENCE
            smaller = np.minimum.outer(worth, worth)
            margins = products / np.outer(scales, scales) + TIE_WEIGHT * ties / (all_ties + 2)
            margins -= ONE_PERSON - doubt / np.sqrt(np.minimum(smaller / max(1, total / LONG_SIZE), SURE_SIZE))
            np.fill_diagonal(margins, -np.inf)
            if margins.max() < 0:
                if count <= counts.most:
                    break
                margins *= smaller  # the join that mislabels least
            kept, gone = sorted(divmod(int(margins.argmax()), count))
            pairs[:, kept] += pairs[:, gone]
            pairs[..., kept] += pairs[..., gone]
            sums[:, kept] += sums[:, gone]
            rest = np.arange(count) != gone
            pairs, sums = pairs[:, rest][..., rest], sums[:, rest]
            into = np.where(into == gone, kept, into - (into > gone))
        return into[labels]

    def assign(self, labels: Indices, least: int) -> Indices:
        """Give each piece to the person whom its voiceprint and its neighbours suggest. `least` people remain."""
        members = _members(labels)
        totals, sizes = members.T @ self._weighted, self._sizes @ members
        scales = np.sqrt(self._likeness(np.vecdot(totals, totals), sizes, self._sizes**2 @ members))
        # A piece has no say in its own fit. One that is all of its group fits it fairly well.
        rest = sizes - members * self._sizes[:, None]
        dots = self._vectors @ totals.T - members * self._reliability[:, None]
        fits = np.where(rest > 0.01, dots / np.maximum(rest, 0.01) / scales, 0.7 * scales)
        evidence = FIT_WEIGHT * self._reliability[:, None] * fits + SIZE_WEIGHT * np.log(sizes)
        chances, odds = np.zeros_like(members), evidence
        for done in range(ROUNDS):
            new = np.exp((odds - odds.max(axis=1, keepdims=True)).clip(-30))  # smaller numbers are slow
            chances += (new / new.sum(axis=1, keepdims=True) - chances) * (0.5 if done else 1)
            said = chances * self._sizes[:, None]
            so_far = np.pad(said, ((NEARBY_PIECES + 1, NEARBY_PIECES), (0, 0))).cumsum(axis=0)
            nearby = so_far[2 * NEARBY_PIECES + 1 :] - so_far[: len(said)] - said
            odds = evidence + self._ties.spread(chances) + np.log(nearby.clip(0, 1) + ABSENT)
        persons = _renumbered(odds.argmax(axis=1))
        return persons if persons.max() + 1 >= least else labels

    def _likeness(self, products: Floats, sizes: Floats, squares: Floats) -> Floats:
        """The mean cosine between two whole clips of each group.

        `products` is the squared length of its weighted sum, and `squares` sums its pieces' squared sizes.
        """
        prior = USUAL_SIZE * sizes
        means: Floats = (products - sizes + prior * self._usual) / (sizes**2 - squares + prior)
        return means.clip(0.5 * self._usual)


def _renumbered(labels: Indices) -> Indices:
    return np.unique(labels, return_inverse=True)[1]


def _unit(vectors: Floats) -> Floats:
    units: Floats = vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _TINY)
    return units


def _members(labels: Indices) -> Floats:
    """`[pieces, groups]`"""
    return np.eye(labels.max() + 1, dtype=np.float32)[labels]
