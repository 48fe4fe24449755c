"""Stands in for the network where there is no embedder. Each track is one speaker, so its ids are not people."""

import itertools

import numpy as np

from streamseg.backends.base import Request, Scores
from streamseg.backends.requests import blank_scores, comparisons, stores
from streamseg.models.diarizer import CLIP, Clips


class ByTrack:
    """See `Network` in `backends/base.py`."""

    def __init__(self) -> None:
        self._memories: dict[int, Clips] = {}
        self._ids = itertools.count()

    def open_memory(self, rows: int) -> int:
        memory = next(self._ids)
        self._memories[memory] = np.zeros(rows, CLIP)
        return memory

    def close_memory(self, memory: int) -> None:
        del self._memories[memory]

    def run(self, request: Request) -> Scores:
        for memory, part in stores(request):
            self._memories[memory][request.context[part, 0]] = request.clips[part]
        scores = blank_scores(request)
        for memory, part, keys in comparisons(request):
            clips, queries = self._memories[memory], request.queries[part]
            scores.same[part, : len(keys)] = clips["track"][queries, None] == clips["track"][keys]
            scores.weight[part], scores.non_speech[part] = 1, clips["unclaimed"][queries]
        return scores
