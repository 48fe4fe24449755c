"""Gathers the runs that are due into batches, has the pipeline decide them on its thread, and hands back the result."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from streamseg.diarization.base import Hop
from streamseg.engine.inbox import Finish
from streamseg.engine.lane import Lane, Outcome, Plan, decide, is_brief
from streamseg.engine.run import Run
from streamseg.engine.shares import share_out
from streamseg.errors import DeviceError, StreamsegError
from streamseg.timebase import seconds

if TYPE_CHECKING:
    from streamseg.diarization.pipeline import Pipeline

_Result = TypeVar("_Result")
STEPS_PER_TURN = 512
"""While a batch is published, the loop's other work gets a turn after this many steps, about 10 ms."""
OVERLAP_HOPS = 32
"""A batch of so many hops is published while the device works on the next. A smaller one has too little to gain."""
BRIEF_S = 0.005
"""While a GPU answers this quickly, a brief batch runs on the loop. Two changes of thread would add a fifth to it."""
GATHER_S, CROWD = 0.01, 200
"""Batches of a crowd of live streams start at least this far apart, and those of fewer streams in proportion.

A small batch costs the host and a GPU nearly as much as a large one, so they would otherwise never be idle.
"""
LEAST_SLEEP_S, LOOK_AGAIN_S = 0.001, 0.003

log = logging.getLogger(__name__)


class Cycle(NamedTuple):
    """This reports on one batch.

    It says how long the batch took, what it held, and how long its oldest audio had waited when it was done.

    Time that it shared with the batch before it counts for that one.
    """

    seconds: float
    streams: int
    windows: int
    clips: int
    lag: float


class _Batch(NamedTuple):
    plan: Plan
    began: float
    outcome: Outcome


class Scheduler:
    """A lone stream's batch starts as soon as it is due, and never waits for company.

    Streams that come due while a batch runs form the next one: the busier the device, the larger its batches.
    `hop_s` is that of an ordinary stream.
    """

    def __init__(self, pipeline: "Pipeline", thread: Executor, hop_s: float, on_cycle: Callable[[Cycle], None]) -> None:
        self.pipeline, self._ordinary = pipeline, 1 / hop_s
        self.runs: dict[Run, Lane] = {}
        """A run stays here until it has finished."""
        self.excused_until = 0.0
        """The end of the last work that could not be divided, or infinity during it. Nobody skips for that wait."""
        self.failure: StreamsegError | None = None
        self.failed = asyncio.Event()
        self.turn: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
        self._thread, self._on_cycle = thread, on_cycle
        self._due: dict[Run, None] = {}  # The run that has waited longest is first.
        self._wake = asyncio.Event()
        self.busy = asyncio.Lock()
        """It is held while batches run, or work between them."""
        self._waiting = 0  # This many wait for `busy`. No further batch overlaps until they have had their turn.
        self._last_began, self._last_end, self._last_s = 0.0, 0.0, math.inf
        self._spare = asyncio.Lock()  # With it, a batch waits for one call of spare-time work at most.
        self._recordings = 0
        self._revising: dict[Run, asyncio.Task[None]] = {}

    def mark_due(self, run: Run) -> None:
        if run.inbox:
            self._due[run] = None
            self._wake.set()

    def wake(self) -> None:
        self._wake.set()

    @asynccontextmanager
    async def between_batches(self) -> AsyncIterator[None]:
        """Wait until the batches that have started are published. None starts during the block."""
        self._waiting += 1
        try:
            await self.busy.acquire()
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            self.busy.release()

    async def in_spare_time(self, work: Callable[[], _Result]) -> _Result:
        """Call `work` on the pipeline's thread between two batches, once no stream at the pace of speech is behind.

        Even if it is cancelled, it waits for work that has started.
        """
        async with self._spare:
            while not self.failure and any(
                run.inbox.hops > 1 and not (run.ahead or run.held_back) for run in self._due
            ):
                await asyncio.sleep(LOOK_AGAIN_S)
            return await self._between_batches(work)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Enter this while working on a whole recording, so that other work leaves it turns on the device."""
        self._recordings += 1
        try:
            yield
        finally:
            self._recordings -= 1

    def spare_hops(self, most: int, channels: int) -> int:
        """Return how many hops of a recording one call of spare-time work may take.

        All others wait for the whole of it.
        """
        windows = 1 if self.runs else most if self._recordings <= 1 else min(most, self.pipeline.batch // 4)
        return max(1, windows // channels)

    def is_too_large(self, run: Run) -> bool:
        """Return whether one hop of all the run's channels is more than a batch."""
        return run.inbox.channels > self.pipeline.batch

    @contextmanager
    def _excusing(self) -> Iterator[None]:
        self.excused_until = math.inf
        try:
            yield
        finally:
            self.excused_until = time.monotonic()

    async def _between_batches(self, work: Callable[[], _Result]) -> _Result:
        async with self.between_batches():
            if self.failure:
                raise self.failure
            running = asyncio.get_running_loop().run_in_executor(self._thread, work)
            try:
                with self._excusing():
                    return await asyncio.shield(running)
            except asyncio.CancelledError:
                await asyncio.wait([running])
                raise
            except DeviceError as error:
                self._fail(error)
                raise

    async def serve(self) -> None:
        """Run batches until cancelled. A failure ends every stream."""
        try:
            while True:
                await self._wake.wait()
                await self._gather()
                async with self.busy:
                    await self._run_batches()
                await asyncio.sleep(0)  # Readers take the batch's events, and sockets are read.
                await asyncio.sleep(0)  # What the sockets brought joins the next batch.
        except StreamsegError as error:
            self._fail(error)
        except Exception as error:
            log.exception("The engine failed.")
            self._fail(DeviceError(f"The engine failed: {error!r}.", "Restart it, and please report this."))

    async def _gather(self) -> None:
        if self.pipeline.device != "cpu" and self._due and next(iter(self._due)).live:
            rest_s = self._last_began + GATHER_S * min(len(self.runs) / CROWD, 1) - time.monotonic()
            if rest_s >= LEAST_SLEEP_S:
                await asyncio.sleep(rest_s)

    async def _run_batches(self) -> None:
        """Run one batch, and further ones for as long as each is large enough to overlap with the next.

        On a device that others share, the next would first wait for its turn, so none overlaps.
        """
        batch = await self._decide()
        while batch and len(batch.outcome.decisions) >= OVERLAP_HOPS and not self._waiting and self.turn is nullcontext:
            scoring = asyncio.get_running_loop().create_future()
            following = asyncio.create_task(self._decide(scoring), name="streamseg-batch")
            try:
                # Publishing holds the interpreter lock, which the other thread needs until the device has its work.
                await asyncio.wait([scoring, following], return_when=asyncio.FIRST_COMPLETED)
                await self._publish(batch)
                batch = await following
            finally:
                following.cancel()
        if batch:
            await self._publish(batch)

    async def _decide(self, scoring: asyncio.Future[None] | None = None) -> _Batch | None:
        """Form a batch of what is due, and decide it. `scoring` is resolved when its windows go to the device."""
        async with self.turn():
            if not (plan := self._take_due()):
                return None
            began, loop, work = time.monotonic(), asyncio.get_running_loop(), partial(decide, self.pipeline, plan)
            self._last_began = began
            if scoring:
                work = partial(work, partial(loop.call_soon_threadsafe, scoring.set_result, None))
            elif self._last_s < BRIEF_S and self.pipeline.device != "cpu" and is_brief(plan):
                return _Batch(plan, began, work())
            is_indivisible = any(lane.run.inbox.shape and self.is_too_large(lane.run) for lane, _, _ in plan)
            with self._excusing() if is_indivisible else nullcontext():
                return _Batch(plan, began, await loop.run_in_executor(self._thread, work))

    def _take_due(self) -> Plan:
        self._wake.clear()
        now, plan = time.monotonic(), []
        for run, windows in share_out(self._due, self.runs, self.pipeline.batch, self._ordinary, now).items():
            lane = self.runs[run]
            plan.append((lane, run.take(windows, now), lane.gallery()))
            del self._due[run]
            self.mark_due(run)
        return plan

    async def _publish(self, batch: _Batch) -> None:
        outcome = batch.outcome
        decisions, oldest, count = iter(outcome.decisions), math.inf, 0
        hop_time_s = time.monotonic() - batch.began
        for lane, steps, _ in batch.plan:
            run, reviser = lane.run, lane.reviser
            for step in steps:
                if type(step) is Hop:
                    run.complete(step, decisions)
                    run.hop_time_s, oldest = hop_time_s, min(oldest, step.arrived)
                    if reviser and reviser.is_due(run.state.at) and run not in self._revising:
                        self._revising[run] = asyncio.create_task(self._revise(lane))
                elif isinstance(step, Finish) and reviser:
                    self._revising[run] = asyncio.create_task(self._revise(lane, step, self._revising.get(run)))
                else:
                    run.complete(step, decisions)
                    if isinstance(step, Finish):
                        del self.runs[run]
                if not (count := count + 1) % STEPS_PER_TURN:
                    await asyncio.sleep(0)
        now = time.monotonic()
        self._last_s, self._last_end = now - max(batch.began, self._last_end), now
        self._on_cycle(Cycle(self._last_s, len(batch.plan), outcome.windows, outcome.clips, max(now - oldest, 0.0)))

    async def _revise(
        self, lane: Lane, finish: Finish | None = None, earlier: asyncio.Task[None] | None = None
    ) -> None:
        """Diarize a run's past again while batches go on. A run that has come to its `finish` ends after that."""
        if earlier:
            await earlier
        run = lane.run
        assert lane.reviser
        at = seconds(finish.samples) if finish else run.state.at
        try:
            run.publish_found(
                await lane.reviser.revise(at, lane.gallery(), self.in_spare_time, last=finish is not None)
            )
        except Exception:  # The live labels still stand.
            if self.failure:
                return
            log.exception("The stream %s could not be revised.", run.name)
        if self._revising[run] is asyncio.current_task():
            del self._revising[run]
        if finish:
            del self.runs[run]
            run.complete(finish, iter(()))

    def abort(self, error: StreamsegError | None = None) -> None:
        while self._revising:
            self._revising.popitem()[1].cancel()
        while self.runs:
            self.runs.popitem()[0].abort(error)

    def _fail(self, error: StreamsegError) -> None:
        self.failure = error
        self.failed.set()
        self.abort(error)
