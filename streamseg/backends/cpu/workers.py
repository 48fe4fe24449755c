"""Threads that share out whole jobs, and sleep when there are none."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

MOST_CHOSEN_THREADS = 8

_Result = TypeVar("_Result")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self, threads: int) -> None:
        self.threads = threads or min(_usable_cores(), MOST_CHOSEN_THREADS)
        self._pool = ThreadPoolExecutor(self.threads, "streamseg-cpu")

    def share(self, work: Callable[[slice], _Result], count: int, most: int) -> list[_Result]:
        """Do `count` jobs in even groups of at most `most`, or smaller where that keeps every thread busy."""
        parts = min(count, self.threads * -(-count // (most * self.threads)))
        groups = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
        return list(self._pool.map(work, groups) if min(self.threads, parts) > 1 else map(work, groups))

    def close(self) -> None:
        self._pool.shutdown()
