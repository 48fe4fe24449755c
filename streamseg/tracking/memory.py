"""What the tracker remembers of each stream, in arrays of a fixed size: its recent clips, and its people's past."""

import numpy as np

from streamseg.timebase import Flags, Floats, Indices
from streamseg.tracking.fitted import Fitted
from streamseg.tracking.observer import ClipTable
from streamseg.tracking.slots import Slotted

STRANGER, NOBODY, FIRST = 0, 1, 2
"""Who a clip may be: a person not met yet, a sound that is no voice, or one of the people, who begin at `FIRST`."""
MOST_PEOPLE = 64
WIDTHS = (8, 16, 32, FIRST + MOST_PEOPLE)
"""A stream uses the first of these that holds its candidates. Its sums then do not depend on the other streams."""
RECENT_CLIPS = 40
"""About ten seconds of speech."""
PASSAGES = 96
PASSAGE_FRAMES = 110
"""A passage takes no more clips once it is this long."""
PAUSE_WEIGHT = 5
"""A pause counts this many times its length, as the speaker may have changed unnoticed."""


class Recent(Slotted):
    """The latest clips, in a ring. Arrays are `[slots, clips]`, some with a last axis for a vector."""

    def __init__(self, dimensions: int) -> None:
        def zeros(*shape: int) -> Floats:
            return np.zeros((0, RECENT_CLIPS, *shape), np.float32)

        self.count: Indices = np.zeros(0, np.int64)
        self.start: Indices = np.zeros((0, RECENT_CLIPS), np.int64)
        self.stop: Indices = np.zeros((0, RECENT_CLIPS), np.int64)
        self.track: Indices = np.zeros((0, RECENT_CLIPS), np.int64)
        """The track that the newest window gives its frames to, counted from 1. 0 once it has left the window."""
        self.passage: Indices = np.zeros((0, RECENT_CLIPS), np.int64)
        """The passage that has taken it in, counted from 1."""
        self.label: Indices = np.zeros((0, RECENT_CLIPS), np.int64)
        """Who most likely said it: a person, or `NOBODY`."""
        self.frames, self.overlap = zeros(), zeros()
        self.weight = zeros()
        """What it adds to a voiceprint: its new frames, less if it is short, and none in overlap."""
        self.vector = zeros(dimensions)
        self.belief: Floats = np.zeros((0, WIDTHS[-1], RECENT_CLIPS), np.float32)
        """`[slots, candidates, clips]`: the chance of each candidate, as judged when the clip was heard."""
        self.hindsight = np.zeros_like(self.belief)
        """The same, given the clips that followed."""
        self.chain = zeros(RECENT_CLIPS)
        """The chance that each earlier clip and all between them on its track have its speaker."""

    def add(self, slots: Indices, places: Indices, clips: ClipTable, weights: Floats, vectors: Floats) -> None:
        at = slots, places
        self.count[slots] += 1
        self.start[at], self.stop[at], self.track[at] = clips["start"], clips["stop"], clips["track"] + 1
        self.frames[at], self.overlap[at] = clips["frames"], clips["overlap"]
        self.weight[at], self.vector[at], self.passage[at] = weights, vectors, 0

    def follow(self, slots: Indices, origins: Indices, speaking: Flags) -> None:
        """Move clips to the track on which a new window has their frames."""
        tracks, columns = self.track[slots], (self.start[slots] + self.stop[slots]) // 2 - origins[:, None]
        tracks *= columns >= 0
        stays = speaking[np.arange(len(slots))[:, None], tracks - 1, np.maximum(columns, 0)]
        lost = ((tracks > 0) & ~stays).nonzero()
        if len(lost[0]):
            now = speaking[lost[0], :, columns[lost]]
            tracks[lost] = np.where(now.any(axis=1), now.argmax(axis=1) + 1, tracks[lost])
        self.track[slots] = tracks

    def apartness(self, slot: int, one: int, other: int) -> float:
        """From 0 to 1, how far the window has two people on different tracks. It seldom does that to one person."""
        tracks = self.track[slot]
        ones, others = (self.weight[slot] * (self.label[slot] == person) * (tracks > 0) for person in (one, other))
        return float(ones @ (tracks[:, None] != tracks) @ others / (ones.sum() * others.sum() + 500))

    def hand_over(self, slot: int, source: int, target: int, clips: Flags | float = 1.0) -> None:
        """Move the chance of one candidate to another, in all clips or in some."""
        for chances in self.belief[slot], self.hindsight[slot]:
            moved = clips * chances[source]
            chances[source] -= moved
            chances[target] += moved


class People(Slotted):
    """Each stream's people, `[slots, candidates]`, and the passages of speech behind them, `[slots, passages]`.

    A passage sums about two seconds of one person's clips. When all are in use, whoever has most loses the oldest.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted, dimensions = fitted, len(fitted.basis)
        self.width: Indices = np.zeros(0, np.int64)
        self.present: Flags = np.zeros((0, WIDTHS[-1]), bool)
        self.pinned: Flags = np.zeros((0, WIDTHS[-1]), bool)
        """Merged by the user, and so never split."""
        self.enrolled: Flags = np.zeros((0, WIDTHS[-1]), bool)
        """Like a known voice, and so likely to carry a name."""
        self.total: Floats = np.zeros((0, WIDTHS[-1], dimensions), np.float32)
        """The sum of a person's passages."""
        self.weight: Floats = np.zeros((0, WIDTHS[-1]), np.float32)
        self.lately: Floats = np.zeros((0, WIDTHS[-1]), np.float32)
        """Frames of speech, fading as more is said."""
        self.shape: Floats = np.zeros((0, 3, WIDTHS[-1]), np.float32)
        """As of the last regrouping: how alike a person's passages are, how many, and how near the next person is."""

        self.owner: Indices = np.zeros((0, PASSAGES), np.int64)
        self.stop: Indices = np.zeros((0, PASSAGES), np.int64)
        self.passage: Floats = np.zeros((0, PASSAGES, dimensions), np.float32)
        self.passage_weight: Floats = np.zeros((0, PASSAGES), np.float32)
        self.passage_line: Floats = np.zeros((0, PASSAGES), np.float32)
        """Each passage's dot product with the telephone's probe."""
        self.products: Floats = np.zeros((0, PASSAGES, PASSAGES), np.float32)
        """And with each other passage. To take them all at once would wake the BLAS threads, which then spin."""

    def add(self, slot: int) -> int:
        """Make room for one more person, who has no passage yet."""
        person = FIRST + int(self.present[slot, FIRST:].argmin())
        self.present[slot, person] = True
        self.width[slot] = next(width for width in WIDTHS if width > person and width >= self.width[slot])
        return person

    def learn(
        self, slots: Indices, persons: Indices, totals: Floats, weights: Floats, starts: Indices, stops: Indices
    ) -> Indices:
        """Add some clips of one person in each stream, summed. Returns the passages that took them."""
        rows, owners, ends = np.arange(len(slots)), self.owner[slots], self.stop[slots]
        own_ends = np.where(owners == persons[:, None], ends, -2 * PASSAGE_FRAMES)
        passages: Indices = own_ends.argmax(axis=1)
        apart = starts - own_ends[rows, passages]
        lengths = self.passage_weight[slots, passages] + PAUSE_WEIGHT * apart
        new = np.flatnonzero(lengths >= PASSAGE_FRAMES)
        if len(new):
            passages[new] = self._vacate(slots[new], owners[new], ends[new])
        self.owner[slots, passages], self.stop[slots, passages] = persons, stops
        self.passage[slots, passages] = sums = self.passage[slots, passages] + totals
        self.passage_line[slots, passages] = np.vecdot(sums, self._fitted.probes[0])
        products = np.vecdot(self.passage[slots], sums[:, None])
        self.products[slots, passages] = self.products[slots, :, passages] = products
        self.passage_weight[slots, passages] += weights
        self.total[slots, persons] += totals
        self.weight[slots, persons] += weights
        return passages

    def give(self, slot: int, passages: Flags, person: int) -> None:
        """Make some passages another person's."""
        self.owner[slot, passages] = person
        members = (self.owner[slot] == np.arange(FIRST, self.width[slot])[:, None]).astype(np.float32)
        self.total[slot, FIRST : self.width[slot]] = members @ self.passage[slot]
        self.weight[slot, FIRST : self.width[slot]] = members @ self.passage_weight[slot]

    def merge(self, slot: int, person: int, into: int) -> None:
        self.give(slot, self.owner[slot] == person, into)
        self.lately[slot, into] += self.lately[slot, person]
        self.pinned[slot, into] |= self.pinned[slot, person]
        self.present[slot, person] = self.pinned[slot, person] = self.enrolled[slot, person] = False
        self.shape[slot, :, person] = self.lately[slot, person] = 0

    def _vacate(self, slots: Indices, owners: Indices, ends: Indices) -> Indices:
        """An empty passage in each stream."""
        rows = np.arange(len(slots))[:, None]
        counts = np.bincount((rows * WIDTHS[-1] + owners).ravel(), minlength=len(slots) * WIDTHS[-1])
        counts = counts.reshape(len(slots), -1)
        losers = np.where(counts[:, 0] > 0, 0, counts.argmax(axis=1))
        passages: Indices = np.where(owners == losers[:, None], ends, np.iinfo(np.int64).max).argmin(axis=1)
        self.total[slots, losers] -= self.passage[slots, passages]
        self.weight[slots, losers] -= self.passage_weight[slots, passages]
        self.passage[slots, passages] = self.passage_weight[slots, passages] = 0
        return passages
