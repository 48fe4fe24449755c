"""The numbers that people have in events, and which of them speaks in a frame."""

import numpy as np

from streamseg.timebase import Indices
from streamseg.tracking.fitted import TINY
from streamseg.tracking.memory import NOBODY, STRANGER, WIDTHS, People, Recent
from streamseg.tracking.slots import Slotted

OTHER_TRACK_FRAMES = 1000
"""A clip on another track counts as this much further away."""
NAMED_DOUBT = 0.25
"""Overlap is mostly judged by who spoke lately. It is left out rather than given to an enrolled person, if a stranger
has this share of that person's chance."""


class Ids(Slotted):
    """A person gets the next number when they first speak in a decision."""

    def __init__(self, recent: Recent, people: People) -> None:
        self._recent, self._people = recent, people
        self.numbers: Indices = np.zeros((0, WIDTHS[-1]), np.int64)
        self.merged: dict[int, list[tuple[int, int]]] = {}
        """By slot, the (number, into) that no decision has told of yet."""
        self._issued: Indices = np.zeros(0, np.int64)
        self._most: Indices = np.zeros(0, np.int64)  # 0 for no limit

    def open(self, slot: int, most: int | None) -> None:
        self.clear(slot)
        self._most[slot] = most or 0

    def has_room(self, slot: int) -> bool:
        """Whether one more person could be given a number. The first may have one already."""
        present = self._people.present[slot]
        promised = self._issued[slot] + np.count_nonzero(present & (self.numbers[slot] == 0))
        return not self._most[slot] or not present.any() or bool(promised < self._most[slot])

    def retire(self, slot: int, person: int, into: int) -> None:
        if number := int(self.numbers[slot, person]):
            self.merged.setdefault(slot, []).append((number, int(self.numbers[slot, into])))
            self.numbers[slot, person] = 0

    def speaking(self, slots: Indices, tracks: Indices, frames: Indices) -> Indices:
        """The number that speaks in each of some frames, or 0: that of the nearest clip on the frame's track.

        They come in the order of slots, then frames, then tracks.
        """
        if not len(slots):
            return slots
        recent, nearest = self._recent, self._nearest_clips(slots, tracks, frames)
        persons = recent.label[slots, nearest]
        twice = (frames[1:] == frames[:-1]) & (persons[1:] == persons[:-1]) & (slots[1:] == slots[:-1])
        if twice.any():
            pairs = np.flatnonzero(twice)[:, None] + np.arange(2)
            persons[pairs] = self._part(slots[pairs], nearest[pairs], persons[pairs])
        if (named := self._people.enrolled[slots, persons]).any():
            chances = recent.hindsight[slots, STRANGER, nearest], recent.hindsight[slots, persons, nearest]
            overlapped = (recent.overlap[slots, nearest] > 0.5) | (persons != recent.label[slots, nearest])
            persons[named & overlapped & (chances[0] > NAMED_DOUBT * chances[1])] = NOBODY
        for index in np.flatnonzero((self.numbers[slots, persons] == 0) & (persons != NOBODY)).tolist():
            if not self.numbers[slot := slots[index], persons[index]]:
                self._issued[slot] += 1
                self.numbers[slot, persons[index]] = self._issued[slot]
        numbers: Indices = self.numbers[slots, persons]
        return numbers

    def _nearest_clips(self, slots: Indices, tracks: Indices, frames: Indices) -> Indices:
        """Distances run to a clip's nearer end. Times count from each stream's first frame here, to fit float32."""
        recent, is_first = self._recent, np.concatenate([[True], slots[1:] != slots[:-1]])
        streams, origins, rows = slots[is_first], frames[is_first], is_first.cumsum() - 1
        starts, lasts = recent.start[streams] - origins[:, None], recent.stop[streams] - 1 - origins[:, None]
        elsewhere = recent.track[streams, None] != np.arange(1, tracks.max() + 2)[:, None]
        extras = (OTHER_TRACK_FRAMES * elsewhere - (lasts - starts)[:, None] / 2).astype(np.float32)
        distances = ((starts + lasts) / 2).astype(np.float32).take(rows, axis=0)
        distances -= (frames - origins[rows]).astype(np.float32)[:, None]
        np.abs(distances, out=distances)
        distances += extras[rows, tracks]
        nearest: Indices = distances.argmin(axis=1)
        return nearest

    def _part(self, slots: Indices, clips: Indices, persons: Indices) -> Indices:
        """Two tracks that speak at once are two people. Of each pair, the one that loses less takes its second choice.

        That is nobody if a stranger is far more likely than any of the people.
        """
        rows, sides = np.arange(len(slots))[:, None], np.arange(2)
        chances = self._recent.hindsight[slots, :, clips] + TINY
        first, nobody = chances[rows, sides, persons], chances[..., NOBODY] + 0.1 * chances[..., STRANGER]
        chances *= self._people.present[slots]
        chances[rows, sides, persons] = 0
        chances[..., NOBODY] = nobody
        yields = (chances.max(axis=2) / first).argmax(axis=1)[:, None] == sides
        return np.where(yields & (persons != NOBODY), chances.argmax(axis=2), persons)
