"""Brings audio to a run, from a writer or a source, and makes it wait while the run is full."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import numpy as np

from streamseg.audio.items import Item
from streamseg.audio.pcm import Converter
from streamseg.engine.run import Run
from streamseg.engine.scheduler import Scheduler
from streamseg.errors import StreamsegError
from streamseg.sources.source import Source


class Feeder:
    """The engine and a `Stream` share one for each run. It calls `on_finish` after the run's last event."""

    def __init__(self, run: Run, scheduler: Scheduler, converter: Converter, on_finish: Callable[[], None]) -> None:
        self.converter = converter
        self.before_audio: Callable[[], Awaitable[None]] | None = None
        """If this is set, writers await it first. It unsets itself when it has succeeded."""
        self.is_abandoned: Callable[[], bool] = lambda: False
        """This says whether the run's reader has left, so that the run is about to be ended."""
        self._run, self._scheduler, self._on_finish = run, scheduler, on_finish
        self._packets: list[bytes] = []
        self._missing_bytes = 0  # The packets wait until they complete a hop, because converting each would cost more.
        self._progress = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        run.on_progress = self._on_progress
        if converter.format.split_channels:
            run.split(converter.format.channels)

    def try_write(self, packet: bytes) -> bool:
        """Take a packet, unless its writer may have to wait."""
        run, is_long = self._run, len(packet) > self.converter.format.rate  # Shorter ones hold a second at most.
        if is_long or run.inbox.ended or self.before_audio or (not run.live and run.ahead):
            return False
        self._packets.append(packet)
        self._missing_bytes -= len(packet)
        if self._missing_bytes <= 0:
            self.accept_packets()
        return True

    def accept_packets(self) -> None:
        """Give the run the packets that wait for the rest of their hop."""
        if self._packets:
            converter, packets, self._packets = self.converter, self._packets, []
            for item in converter.convert(b"".join(packets)):
                self.accept(item, converter.format.rate)
            self._missing_bytes = converter.bytes_for(self._run.inbox.missing)

    def flush(self) -> None:
        """Give the run all audio that is held back, before a gap or the end."""
        self.accept_packets()
        for item in self.converter.flush():
            self.accept(item)
        self._missing_bytes = 0

    def end(self, reason: str) -> None:
        self.flush()
        self._run.end(reason, time.monotonic())
        self._scheduler.mark_due(self._run)

    def accept(self, item: Item, declared_rate: int | None = None) -> None:
        """Give the run an item at once, however full it is."""
        if self._packets:
            self.accept_packets()
        run, scheduler, self._missing_bytes = self._run, self._scheduler, 0
        excused_until = 0.0 if run.inbox.shape and scheduler.is_too_large(run) else scheduler.excused_until
        run.accept(item, time.monotonic(), declared_rate, excused_until)
        scheduler.mark_due(run)

    async def put(self, item: Item, writer: object, declared_rate: int | None = None) -> None:
        """Give the run an item a batch at a time, so that little is ever waiting and an end comes quickly.

        `writer` is the user's task that waits for this, and so cannot read meanwhile.
        """
        run = self._run
        if run.live or not isinstance(item, np.ndarray):
            self.accept(item, declared_rate)
            return
        for start in range(0, len(item), run.batch_samples):
            self.accept(item[start : start + run.batch_samples])
            while run.full:
                if run.queue.holds_back and writer and run.queue.reader in (None, writer):
                    raise StreamsegError(
                        f"Nobody reads the events of the stream {run.name}, and {len(run.queue.events)} are waiting.",
                        "Read them in another task while you write, or close stream.events.",
                    )
                await self.next_progress()

    def start(self, source: Source, writer: object) -> asyncio.Task[None]:
        """Put all of an open source, in a task of its own, so that an end can stop a source that waits for audio."""

        async def put_all() -> None:
            async for item in source:
                await self.put(item, writer)

        task = asyncio.create_task(put_all(), name="streamseg-feed")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def play(self, source: Source, stack: AsyncExitStack) -> None:
        """Feed an open source in the background, and end the run when the source or `stack` ends.

        Closing `stack` waits for the last event, and raises what went wrong.
        """

        def source_error() -> BaseException | None:
            return None if task.cancelled() else task.exception()

        def source_ended(_: object) -> None:
            if not task.cancelled():
                self.end("error" if source_error() else "end")

        async def stop(kind: type[BaseException] | None, *_: object) -> None:
            self.end("stopped")
            await asyncio.wait([task])
            await self.finished()
            if kind is None and (failure := self._scheduler.failure or source_error()):
                raise failure

        task = self.start(source, writer=None)
        task.add_done_callback(source_ended)
        stack.push_async_exit(stop)

    async def finished(self) -> None:
        """Wait for the run's last event."""
        while not self._run.finished:
            await self.next_progress()

    async def next_progress(self) -> None:
        """Wait until the run has room, its reader has fallen behind, or it is over."""
        self._progress.clear()
        await self._progress.wait()

    def _on_progress(self) -> None:
        self._progress.set()
        if self._run.ended:
            while self._tasks:
                self._tasks.pop().cancel()
            if self._run.finished:
                self._on_finish()
