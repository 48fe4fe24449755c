"""The order in which long pieces of work get their turn: a few at a time, and short ones past long ones."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from .refusal import Refusal

MAX_WAITING = 256
USUALLY_RUNNING = 2
MAX_RUNNING = 8
PASSING_RATIO = 2.0
"""A job starts beside the running ones if each of them is this many times as long."""
PASSED_FOR = 0.1
"""Later, shorter jobs may delay a waiting job by at most this part of its length, so that no job starves."""
RETRY_S = 1.0


@dataclass(eq=False)
class _Job:
    length_s: float
    due: float
    started_at: float = math.inf
    started: asyncio.Event = field(default_factory=asyncio.Event)


class JobQueue:
    """A running job cannot be interrupted, so a much shorter one runs beside it and shares the time.

    A job counts as at least as long as it has run, because the length that it stated is only an estimate.
    """

    def __init__(self, jobs: str) -> None:
        self.waiting: list[_Job] = []
        self.running: list[_Job] = []
        self._jobs = jobs  # A refusal calls the jobs by this name.

    def check_room(self) -> None:
        if len(self.waiting) >= MAX_WAITING:
            raise Refusal("full", f"The server is full: {MAX_WAITING} {self._jobs} are waiting.", "Try again later.")

    @contextlib.asynccontextmanager
    async def turn(self, length_s: float) -> AsyncIterator[None]:
        """Wait until a job of about this length may run."""
        self.check_room()
        self.waiting.append(job := _Job(length_s, time.monotonic() + PASSED_FOR * length_s))
        try:
            self._start_jobs()
            while not job.started.is_set():
                try:
                    async with asyncio.timeout(RETRY_S):
                        await job.started.wait()
                except TimeoutError:
                    self._start_jobs()
            yield
        finally:
            (self.running if job.started.is_set() else self.waiting).remove(job)
            self._start_jobs()

    def _start_jobs(self) -> None:
        now = time.monotonic()
        while self.waiting and len(self.running) < MAX_RUNNING:
            if len(self.running) < USUALLY_RUNNING:
                job = min(self.waiting, key=lambda job: job.due)
            else:
                job = min(self.waiting, key=lambda job: job.length_s)
                if any(
                    max(other.length_s, now - other.started_at) < PASSING_RATIO * job.length_s for other in self.running
                ):
                    return
            self.waiting.remove(job)
            self.running.append(job)
            job.started_at = now
            job.started.set()
