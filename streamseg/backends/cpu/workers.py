"""Threads that share out whole jobs, and sleep when there are none."""

import operator
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

MOST_CHOSEN_THREADS = 8

_Result = TypeVar("_Result")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """With `threads` at 0, there is a thread for each usable core, up to `MOST_CHOSEN_THREADS`."""

    def __init__(self, threads: int) -> None:
        self.threads = threads or min(_usable_cores(), MOST_CHOSEN_THREADS)
        self._pool = ThreadPoolExecutor(self.threads, "streamseg-cpu")

    def run(self, jobs: Sequence[Callable[[], _Result]]) -> list[_Result]:
        """Return the result of each job. Where threads would not help, the caller's own does the work."""
        mapping = self._pool.map if min(self.threads, len(jobs)) > 1 else map
        return list(mapping(operator.call, jobs))

    def close(self) -> None:
        self._pool.shutdown()
