"""Gathers the runs that are due into batches, has the pipeline decide them on its thread, and hands back the result."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager, contextmanager
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from streamseg.engine.inbox import Finish, Hop, Step
from streamseg.engine.narrator import rounded
from streamseg.engine.run import Run
from streamseg.errors import DeviceError, StreamsegError
from streamseg.pipeline.pipeline import Hops, Pipeline, Result
from streamseg.timebase import Indices, seconds
from streamseg.tracking.decision import Decisions

STEPS_PER_TURN = 512
"""While a batch is published, the loop's other work gets a turn after this many steps, about 20 ms."""
HOLD_S = 0.025
"""While the pipeline's thread runs Python, the loop gets a turn this often: seldom within a batch of live streams."""
LOOK_AGAIN_S = 0.003
FEW_HOPS = 4
"""A smaller batch is decided too quickly for holding the loop to be worth it."""

log = logging.getLogger(__name__)

Plan: TypeAlias = list[tuple[Run, Step]]


class Cycle(NamedTuple):
    """One batch: how long it took, what it held, and how long its oldest audio had waited when it was done."""

    seconds: float
    streams: int
    windows: int
    clips: int
    lag: float


class Scheduler:
    """A batch starts as soon as anything is due, so a lone stream never waits for company.

    Streams that come due while a batch runs form the next one: the busier the device, the larger its batches.
    """

    def __init__(self, pipeline: Pipeline, thread: Executor, on_cycle: Callable[[Cycle], None]) -> None:
        self.pipeline = pipeline
        self.runs: set[Run] = set()
        """Those that have not finished."""
        self.failure: StreamsegError | None = None
        self.failed = asyncio.Event()
        self._thread, self._on_cycle = thread, on_cycle
        self._due: dict[Run, None] = {}  # in order of waiting
        self._wake = asyncio.Event()
        self._busy = asyncio.Lock()
        self._revising: dict[Run, asyncio.Task[None]] = {}

    def mark_due(self, run: Run) -> None:
        if run.inbox:
            self._due[run] = None
            self._wake.set()

    def wake(self) -> None:
        self._wake.set()

    def between_batches(self) -> asyncio.Lock:
        """`async with` waits until the batch that has started is published, and none starts during the block."""
        return self._busy

    @asynccontextmanager
    async def spare_time(self) -> AsyncIterator[Executor]:
        """The pipeline's thread between two batches, once no stream at the pace of real time is behind."""
        while not self.failure and any(run.inbox.hops > 1 and not (run.ahead or run.held_back) for run in self._due):
            await asyncio.sleep(LOOK_AGAIN_S)
        async with self.between_batches():
            if self.failure:
                raise self.failure
            try:
                yield self._thread
            except DeviceError as error:
                self._fail(error)
                raise

    async def serve(self) -> None:
        """Run batches until cancelled. A failure ends every stream."""
        try:
            while True:
                await self._wake.wait()
                async with self._busy:
                    await self._run_batch()
                await asyncio.sleep(0)  # readers take its events, and sockets are read
                await asyncio.sleep(0)  # what they brought joins the next batch
        except StreamsegError as error:
            self._fail(error)
        except Exception as error:
            log.exception("The engine failed.")
            self._fail(DeviceError(f"The engine failed: {error!r}. Restart it, and please report this."))

    async def _run_batch(self) -> None:
        """Batches do not overlap: the tracker of the next would hold up the events of this one."""
        self._wake.clear()
        if not (shares := self._share_out()):
            return
        plan = [(run, step) for run, hops in shares.items() for step in run.take(hops)]
        for run in shares:
            del self._due[run]
            self.mark_due(run)
        began, loop = time.monotonic(), asyncio.get_running_loop()
        result, order = await loop.run_in_executor(self._thread, _decide, self.pipeline, plan, loop)
        oldest = await self._publish(plan, began, result, order)
        now = time.monotonic()
        self._on_cycle(Cycle(now - began, len(shares), result.windows, result.clips, max(now - oldest, 0.0)))

    def _share_out(self) -> dict[Run, int]:
        """How many hops each run may put in the batch. Those at the pace of real time go first; the rest take turns."""
        size = self.pipeline.batch
        ready = [run for run in self._due if not run.held_back]
        ahead = [run for run in ready if run.ahead]
        paced = [run for run in ready if not run.ahead] if ahead else ready
        shares = {run: max(1, size // len(paced)) for run in paced}
        # With company the batch stays short, because a paced stream that comes due has to wait for it.
        spare = size if len(self.runs) == 1 else max(1, size // 2)
        return shares | {run: max(1, spare // len(ahead)) for run in ahead[:spare]}

    async def _publish(self, plan: Plan, began: float, result: Result, order: Indices | None) -> float:
        """Returns when the oldest of the hops arrived."""
        decisions, oldest = rounded(result.decisions), math.inf
        if order is not None:
            decisions = map(list(decisions).__getitem__, order.argsort().tolist())
        for count, (run, step) in enumerate(plan, 1):
            if isinstance(step, Finish) and run.reviser:
                self._revising[run] = asyncio.create_task(self._revise(run, step, self._revising.get(run)))
                continue
            run.complete(step, decisions)
            if isinstance(step, Hop):
                run.hop_time_s, oldest = time.monotonic() - began, min(oldest, step.arrived)
                if run.reviser and run.reviser.is_due(run.state.at) and run not in self._revising:
                    self._revising[run] = asyncio.create_task(self._revise(run))
            elif isinstance(step, Finish):
                self.runs.remove(run)
            if not count % STEPS_PER_TURN or run.inbox.shape:  # joining channels takes a millisecond or more
                await asyncio.sleep(0)
        return oldest

    async def _revise(self, run: Run, finish: Finish | None = None, earlier: asyncio.Task[None] | None = None) -> None:
        """Regroup a run's past while batches go on. A run that has come to its `finish` ends after that."""
        if earlier:
            await earlier
        assert run.reviser
        at = seconds(finish.samples) if finish else run.state.at
        try:
            run.publish_found(await run.reviser.revise(at, dict(run.state.turns), last=finish is not None))
        except Exception:  # the live labels still stand
            log.exception("The stream %s could not be revised.", run.name)
        if self._revising[run] is asyncio.current_task():
            del self._revising[run]
        if finish:
            self.runs.remove(run)
            run.complete(finish, iter(()))

    def abort(self, error: StreamsegError | None = None) -> None:
        while self._revising:
            self._revising.popitem()[1].cancel()
        while self.runs:
            self.runs.pop().abort(error)

    def _fail(self, error: StreamsegError) -> None:
        self.failure = error
        self.failed.set()
        self.abort(error)


@contextmanager
def _holding(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Hold the loop still between its turns, so that this thread has the interpreter to itself.

    NumPy gives up the interpreter at every operation on a large array, and a loop that is busy with sockets would take
    it each time. Those hand-overs cost more than the operations.
    """
    done = threading.Event()

    def hold() -> None:
        if not done.wait(HOLD_S):
            loop.call_soon(hold)

    loop.call_soon_threadsafe(hold)
    try:
        yield
    finally:
        done.set()


def _decide(pipeline: Pipeline, plan: Plan, loop: asyncio.AbstractEventLoop) -> tuple[Result, Indices | None]:
    """Runs on the pipeline's thread. A run gets its slots in its first batch and gives them back in its last.

    The hops of a slot must be adjacent. If a run has several, this also returns the order that the hops were put in.
    """
    samples, rows, order, any_split = [], [], None, False
    for run, step in plan:
        if isinstance(step, Hop):
            if not run.slots:
                run.slots = [pipeline.open(run.options, bulk=run.bulk) for _ in range(math.prod(run.inbox.shape))]
            if step.samples.ndim == 1:
                samples.append(step.samples)
            else:
                samples.extend(np.ascontiguousarray(step.samples.T))
                any_split = True
            for slot in run.slots:
                rows.append((slot, step.position, step.start, step.end, step.silent, step.last_sample is not None))
    if rows:
        table = np.array(rows, np.int64)
        if any_split:
            order = table[:, 0].argsort(kind="stable")
            table, samples = table[order], [samples[row] for row in order]
        slots, positions, starts, ends, silent, cuts = table.T
        hops = Hops(slots, samples, positions, starts, ends, silent != 0, cuts != 0)
        result = pipeline.step(hops, lambda: _holding(loop)) if len(rows) >= FEW_HOPS else pipeline.step(hops)
    else:
        result = Result(Decisions.join([]), 0, 0)
    for reviser, steps in groupby(plan, lambda pair: pair[0].reviser):
        if reviser:
            reviser.hear([step for _, step in steps])
    for run, step in plan:
        if isinstance(step, Finish) and run.slots:
            run.last_voiceprints = [pipeline.voiceprints(slot) for slot in run.slots]
            while run.slots:
                pipeline.release(run.slots.pop())
    return result, order
