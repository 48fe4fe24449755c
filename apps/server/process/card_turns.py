"""Lets only a few workers have a batch on the GPU at once.

A card runs one process at a time. If all workers queued there, each batch would wait for all the others, and audio that
came meanwhile would wait for the next round as well. A worker that waits here has not formed its batch yet, so that
audio still joins it.
"""

import asyncio
import contextlib
import multiprocessing
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

AT_ONCE = 4
"""A batch is on the host for part of its turn, so fewer would leave the card idle."""
LONGEST_WAIT_S = 0.1
"""After waiting this long, a worker uses the card out of turn, so that a stuck or dead worker stops nobody."""


class CardTurns:
    """The parent makes one and gives it to each worker process."""

    def __init__(self) -> None:
        self._free = multiprocessing.get_context("spawn").Semaphore(AT_ONCE)

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        taken = self._free.acquire(block=False) or await asyncio.get_running_loop().run_in_executor(
            self._waiter, self._free.acquire, True, LONGEST_WAIT_S
        )
        try:
            yield
        finally:
            if taken:
                self._free.release()

    @cached_property
    def _waiter(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "streamseg-turns")
