"""One run of a stream as the scheduler sees it: audio that waits, and what happens when too much does."""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Callable
from datetime import UTC, datetime

import numpy as np

from streamseg.engine.batch import Job, Lane
from streamseg.engine.inbox import Finish, Hop, Inbox
from streamseg.engine.names import Namer
from streamseg.engine.outlet import Outlet
from streamseg.engine.pace import Pace
from streamseg.engine.scheduler import Scheduler
from streamseg.errors import StreamsegError
from streamseg.events import Event, StreamStarted, StreamWarning
from streamseg.settings import CPU_HOP_S, GPU_HOP_S, Settings, frames_of
from streamseg.sources.base import Loss, Notice, Piece
from streamseg.timebase import BLIND_FRAMES, FRAME_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES, Floats, seconds
from streamseg.tracking.tracker import make_tracker

RING_SAMPLES = 1 << 18
"""16 s: a window, and room to catch up by several hops at once."""
FILE_RING_SAMPLES = 1 << 22
"""262 s: a GPU's whole batch of a file's windows."""
MAX_BURST_S = 10.0
"""How much more than `max_lag` a live stream may have waiting, however lately it came."""


class Run:
    """A `live` run skips ahead when the device is behind; any other makes its writer wait. `bulk` marks a file."""

    def __init__(
        self, settings: Settings, scheduler: Scheduler, outlet: Outlet, namer: Namer, *, live: bool, bulk: bool
    ) -> None:
        on_cpu = scheduler.device == "cpu"
        hop_frames, latency_frames = frames_of(settings.hop or (CPU_HOP_S if on_cpu else GPU_HOP_S), settings.latency)
        tracker = make_tracker(
            hop_frames=hop_frames,
            latency_frames=latency_frames,
            max_speakers=settings.max_speakers,
            embedder=settings.embedder,
        )
        self.scheduler, self.outlet, self.live = scheduler, outlet, live
        self.inbox = Inbox(hop_frames)
        self.lane = Lane(FILE_RING_SAMPLES if bulk and not on_cpu else RING_SAMPLES, tracker, namer)
        self.finished = asyncio.Event()
        self.newest: Floats = np.zeros(1, np.float32)
        self.hop_time_s = 0.0
        self.on_audio: Callable[[float, Floats], None] | None = None
        self.on_finish: Callable[[], object] | None = None

        self._hop_samples, self._max_lag_s = hop_frames * FRAME_SAMPLES, settings.max_lag
        spare_samples = self.lane.capacity - WINDOW_SAMPLES - (BLIND_FRAMES + 1) * FRAME_SAMPLES
        self._batch_hops = min(scheduler.batch, spare_samples // self._hop_samples)
        self._lag_hops = math.ceil(settings.max_lag * SAMPLE_RATE / self._hop_samples)
        self._pace = Pace()
        self._room = asyncio.Event()
        self._pumps: set[asyncio.Task[None]] = set()

        scheduler.runs[self] = None
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        hop_s = seconds(self._hop_samples)
        device, embedder = scheduler.device, settings.embedder
        outlet.publish(StreamStarted(time=now, hop=hop_s, latency=settings.latency, device=device, embedder=embedder))

    @property
    def lag_s(self) -> float:
        return seconds(self.inbox.hops * self._hop_samples)

    @property
    def runs_ahead(self) -> bool:
        return not self.live and self.inbox.hops > self._lag_hops

    @property
    def held_back(self) -> bool:
        """What an ended run has left is bounded, so it does not wait for a reader who may never come."""
        return not self.live and not self.inbox.ended and self.outlet.blocked

    def accept(self, piece: Piece, declared_rate: int | None = None) -> None:
        inbox, now = self.inbox, time.monotonic()
        if inbox.ended:
            return
        if isinstance(piece, Loss):
            inbox.lose(piece.samples, piece.reason, now)
            self._pace.interrupt()
        elif isinstance(piece, Notice):
            if piece.outage:
                inbox.cut(now)
            inbox.warn(piece.code, piece.message)
        elif len(piece):
            if self.live:
                self._keep_up(len(piece), declared_rate, now)
            inbox.add(piece, now)
            self.newest = piece
            if self.on_audio:
                self.on_audio(seconds(inbox.received - len(piece)), piece)
        if inbox:
            self.scheduler.mark_due(self)

    async def put(self, piece: Piece, writer: asyncio.Task[object] | None, declared_rate: int | None = None) -> None:
        """Accept a piece a batch at a time, so that little is ever waiting and an end comes quickly.

        `writer` is the user's task that waits for this, and so cannot read meanwhile.
        """
        if self.live or not isinstance(piece, np.ndarray):
            self.accept(piece, declared_rate)
            return
        size = self._batch_hops * self._hop_samples
        for start in range(0, len(piece), size):
            self.accept(piece[start : start + size])
            while self.inbox.hops > self._lag_hops + self._batch_hops and not self.inbox.ended:
                await self._wait_for_room(writer)

    async def pump(self, pieces: AsyncIterable[Piece], writer: asyncio.Task[object] | None) -> None:
        """Accept all of `pieces`, in a task of its own, so that `end` can stop a source that waits for audio."""

        async def accept_all() -> None:
            async for piece in pieces:
                await self.put(piece, writer)

        if self.inbox.ended:
            return
        task = asyncio.create_task(accept_all())
        self._pumps.add(task)
        try:
            await asyncio.wait([task])
        finally:
            self._pumps.discard(task)
            if task.cancel():
                await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    def end(self, reason: str) -> None:
        if not self.inbox.ended:
            self.inbox.finish(reason, time.monotonic())
            self.scheduler.mark_due(self)
            self._release_writers()

    def take(self, hops: int) -> Job:
        self._room.set()
        return Job(self.lane, self.inbox.take(min(hops, self._batch_hops)))

    def deliver(self, job: Job, events: list[Event], began: float) -> float:
        """Publish a batch's events. Returns how long its oldest hop has waited."""
        for event in events:
            self.outlet.publish(event)
        if self.outlet.queue.holds_back:
            self._room.set()  # a writer who is also the only reader must find that out
        if isinstance(last := job.steps[-1], Finish):
            self._finish(seconds(last.samples), last.reason)
        for step in job.steps:
            if isinstance(step, Hop):
                now = time.monotonic()
                self.hop_time_s = now - began
                return now - step.arrived
        return 0.0

    def abort(self, error: StreamsegError | None = None) -> None:
        """End at what was last published, without the device."""
        self.inbox.ended = True
        self._release_writers()
        snapshot = self.outlet.snapshot
        if error:
            self.outlet.publish(StreamWarning(code="device_failed", message=str(error)))
        for event in snapshot.closing_turns():
            self.outlet.publish(event)
        self._finish(snapshot.state().at, "error" if error else "stopped")

    async def _wait_for_room(self, writer: asyncio.Task[object] | None) -> None:
        queue = self.outlet.queue
        if queue.holds_back and writer and queue.reader in (None, writer):
            raise StreamsegError(
                f"Nobody reads the events of the stream {self.outlet.name}, and {len(queue.events)} are waiting. "
                "Read them in another task while you write, or close stream.events."
            )
        self._room.clear()
        await self._room.wait()

    def _keep_up(self, samples: int, declared_rate: int | None, now: float) -> None:
        since = self.inbox.waiting_since
        if since is not None and (now - since > self._max_lag_s or self.lag_s > self._max_lag_s + MAX_BURST_S):
            self.inbox.skip(now)
        if pace := self._pace.hear(seconds(samples), now):
            message = f"Audio arrives at {pace:.1f} times real time"
            if declared_rate:
                message += f", as if it were {round(declared_rate * pace, -3):.0f} Hz and not {declared_rate} Hz"
            self.inbox.warn("pace", f"{message}. Check its rate, channels and encoding.")

    def _release_writers(self) -> None:
        self._room.set()
        for pump in self._pumps:
            pump.cancel()

    def _finish(self, duration_s: float, reason: str) -> None:
        self.outlet.finish(duration_s, reason)
        del self.scheduler.runs[self]
        if self.on_finish:
            self.on_finish()
        self.on_audio = self.on_finish = None
        self.finished.set()
