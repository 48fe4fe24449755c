"""Gathers the runs that are due into batches, has the pipeline decide them on its thread, and hands back the result."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from streamseg.diarization.base import Hop
from streamseg.engine.inbox import Finish, Step
from streamseg.engine.lane import Lane, Outcome, decide
from streamseg.engine.run import Run
from streamseg.engine.shares import share_out
from streamseg.errors import DeviceError, StreamsegError
from streamseg.timebase import seconds

if TYPE_CHECKING:
    from streamseg.diarization.pipeline import Pipeline

_Result = TypeVar("_Result")
STEPS_PER_TURN = 512
"""While a batch is published, the loop's other work gets a turn after this many steps, about 20 ms."""
HOLD_S = 0.025
"""While the pipeline's thread runs Python, the loop gets a turn this often: seldom within a batch of live streams."""
LOOK_AGAIN_S = 0.003
FEW_HOPS = 4
"""A smaller batch is decided too quickly for holding the loop to be worth it."""

log = logging.getLogger(__name__)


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
    `hop_s` is that of an ordinary stream.
    """

    def __init__(self, pipeline: "Pipeline", thread: Executor, hop_s: float, on_cycle: Callable[[Cycle], None]) -> None:
        self.pipeline, self._ordinary = pipeline, 1 / hop_s
        self.runs: dict[Run, Lane] = {}
        """Those that have not finished."""
        self.excused_until = 0.0
        """The end of the last work that could not be divided, or infinity during it. Nobody skips for that wait."""
        self.failure: StreamsegError | None = None
        self.failed = asyncio.Event()
        self.turn: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
        self._thread, self._on_cycle = thread, on_cycle
        self._due: dict[Run, None] = {}  # The run that has waited longest is first.
        self._wake = asyncio.Event()
        self._busy = asyncio.Lock()
        self._spare = asyncio.Lock()  # With it, a batch waits for one call of spare-time work at most.
        self._recordings = 0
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
        """Around the work on a whole recording, so that the others leave it turns."""
        self._recordings += 1
        try:
            yield
        finally:
            self._recordings -= 1

    def spare_hops(self, most: int, channels: int) -> int:
        """How many hops of a recording one call of spare-time work may take. All others wait for the whole of it."""
        windows = 1 if self.runs else most if self._recordings <= 1 else min(most, self.pipeline.batch // 4)
        return max(1, windows // channels)

    def is_too_large(self, run: Run) -> bool:
        """Whether one hop of its channels is more than a batch."""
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
                async with self._busy:
                    await self._run_batch()
                await asyncio.sleep(0)  # Readers take the batch's events, and sockets are read.
                await asyncio.sleep(0)  # What the sockets brought joins the next batch.
        except StreamsegError as error:
            self._fail(error)
        except Exception as error:
            log.exception("The engine failed.")
            self._fail(DeviceError(f"The engine failed: {error!r}.", "Restart it, and please report this."))

    async def _run_batch(self) -> None:
        """Batches do not overlap: the host's work on the next would hold up the events of this one."""
        async with self.turn():
            self._wake.clear()
            now = time.monotonic()
            if not (shares := share_out(self._due, self.runs, self.pipeline.batch, self._ordinary, now)):
                return
            plan = []
            for run, windows in shares.items():
                lane = self.runs[run]
                plan.append((lane, run.take(windows, now), lane.gallery()))
                del self._due[run]
                self.mark_due(run)
            began, loop = time.monotonic(), asyncio.get_running_loop()
            is_large = len(plan) >= FEW_HOPS or sum(len(steps) for _, steps, _ in plan) >= FEW_HOPS
            host_work = (lambda: _holding(loop)) if is_large else nullcontext
            with self._excusing() if any(map(self.is_too_large, shares)) else nullcontext():
                result = await loop.run_in_executor(self._thread, decide, self.pipeline, plan, host_work)
        oldest = await self._publish([(lane, step) for lane, steps, _ in plan for step in steps], began, result)
        now = time.monotonic()
        self._on_cycle(Cycle(now - began, len(shares), result.windows, result.clips, max(now - oldest, 0.0)))

    async def _publish(self, steps: list[tuple[Lane, Step]], began: float, result: Outcome) -> float:
        """Returns when the oldest of the hops arrived."""
        decisions, oldest = iter(result.decisions), math.inf
        for count, (lane, step) in enumerate(steps, 1):
            run = lane.run
            if isinstance(step, Finish) and lane.reviser:
                self._revising[run] = asyncio.create_task(self._revise(lane, step, self._revising.get(run)))
                continue
            run.complete(step, decisions)
            if isinstance(step, Hop):
                run.hop_time_s, oldest = time.monotonic() - began, min(oldest, step.arrived)
                if lane.reviser and lane.reviser.is_due(run.state.at) and run not in self._revising:
                    self._revising[run] = asyncio.create_task(self._revise(lane))
            elif isinstance(step, Finish):
                del self.runs[run]
            if not count % STEPS_PER_TURN:
                await asyncio.sleep(0)
        return oldest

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


@contextmanager
def _holding(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Hold the loop still between its turns, so that this thread has the interpreter to itself.

    Each compiled loop gives up the interpreter, and an event loop that is busy with sockets would take it each time.
    Those hand-overs cost more than the work.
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
