"""Takes a request apart, for networks that work on one memory at a time."""

import itertools
from collections.abc import Iterator

import numpy as np

from streamseg.backends.base import NO_KEY, Request, Scores
from streamseg.models.diarizer import MOST_KEYS
from streamseg.timebase import Indices


def stores(request: Request) -> Iterator[tuple[int, slice]]:
    """Yield each memory that gets new clips, with the clips that it gets."""
    return _runs(request.clip_memories)


def comparisons(request: Request) -> Iterator[tuple[int, slice, Indices]]:
    """Yield each block's memory, its own queries and its keys."""
    for block, part in _runs(request.blocks):
        keys = request.keys[block]
        yield int(request.memories[block]), part, keys[keys != NO_KEY].astype(np.int64)


def blank_scores(request: Request) -> Scores:
    count = len(request.queries)
    return Scores(np.zeros((count, MOST_KEYS), np.float32), np.zeros(count, np.float32), np.zeros(count, np.float32))


def _runs(values: Indices) -> Iterator[tuple[int, slice]]:
    stop = 0
    for value, run in itertools.groupby(values.tolist()):
        yield value, slice(stop, stop := stop + len(list(run)))
