"""State of many streams, as arrays with one row for each stream's slot."""

from collections.abc import Iterator

import numpy as np

from streamseg.timebase import Indices


class Slotted:
    """A base for classes in which every array has a row for each slot. They start with none, and a new row is zeros."""

    def clear(self, slot: int) -> None:
        for name, array in list(vars(self).items()):
            if isinstance(array, np.ndarray):
                if slot >= len(array):
                    grown = np.zeros((2 * slot + 1, *array.shape[1:]), array.dtype)
                    grown[: len(array)] = array
                    setattr(self, name, array := grown)
                array[slot] = 0


def in_rounds(slots: Indices) -> Iterator[Indices]:
    """The indices of each slot's first entry, then of each one's second, and so on. A slot's entries are adjacent."""
    if not len(slots):
        return
    indices = np.arange(len(slots))
    if slots[0] == slots[-1]:
        yield from indices[:, None]
        return
    ranks = indices - np.maximum.accumulate(indices * (slots != slots[indices - 1]))
    for rank in range(ranks.max() + 1):
        yield (ranks == rank).nonzero()[0]


def in_groups(keys: Indices) -> Iterator[tuple[int, Indices | slice]]:
    """Each key that occurs, and where."""
    distinct = set(keys.tolist())
    for key in sorted(distinct):
        yield key, slice(None) if len(distinct) == 1 else np.flatnonzero(keys == key)
