"""`--workers`: several processes, each with its own engine, behind one port. They start, stop and fail together."""

import asyncio
import contextlib
import fcntl
import logging
import logging.handlers
import multiprocessing
import os
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import Any

import uvloop
from msgspec.structs import replace

from streamseg import DeviceError, Settings, StreamsegError

from ..streams.connection import first_of
from .card_turns import AT_ONCE, CardTurns
from .daemon import announce, listening, tune_process
from .peers import Count, Peers
from .sockets import BACKLOG, bind

STOP_WAIT_S = 40.0
_READY = "ready"
_spawn = multiprocessing.get_context("spawn")


async def serve_with_workers(settings: Settings, stop: asyncio.Event) -> None:
    """Serve until `stop` is set. The first fault of any worker stops them all, and is raised."""
    if settings.audiosocket_port:
        bind(settings.host, settings.audiosocket_port).close()
    with bind(settings.host, settings.port) as probe:  # It is not shared, so it fails if the port is in use.
        settings = replace(settings, port=probe.getsockname()[1])
    counts = _spawn.RawArray("i", settings.workers * len(Count))
    card_turns = CardTurns() if settings.workers > AT_ONCE else None
    workers: list[_Worker] = []
    notices: set[str] = set()
    with _private_folder() as folder, bind(settings.host, settings.port, shared=True):
        try:
            for index in range(settings.workers):
                peers = Peers(index, folder, counts, card_turns)
                workers.append(_Worker(_worker_settings(settings, index), peers, stop, notices))
            await first_of(stop.wait(), _announce_when_ready(workers, settings))
        finally:
            await asyncio.gather(*(worker.stop() for worker in workers))
    if failure := next((worker.failure for worker in workers if worker.failure), None):
        raise failure


def _worker_settings(settings: Settings, index: int) -> Settings:
    """Each worker has its own connection to the broker, and so its own node."""
    return replace(
        settings,
        node=f"{(settings.with_node(settings.port).node or '')[:190]}-{index + 1}",
        sources=settings.sources[index :: settings.workers],
        threads=settings.threads or max(1, len(os.sched_getaffinity(0)) // settings.workers),
    )


async def _announce_when_ready(workers: "list[_Worker]", settings: Settings) -> None:
    for worker in workers:
        await worker.ready.wait()
    announce(settings)
    await asyncio.Future()


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="streamseg-") as folder:
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)  # This keeps systemd's cleaning of old temporary files away.
        try:
            yield Path(folder)
        finally:
            os.close(descriptor)


def _watch(pipe: Pipe, on_readable: Callable[[], None]) -> None:
    asyncio.get_running_loop().add_reader(pipe.fileno(), on_readable)
    os.set_blocking(pipe.fileno(), True)  # Uvloop turns this off, and a full pipe would then lose or cut a message.


class _Worker:
    """A worker process reports through a pipe: its log records, that it is ready, and its fault."""

    def __init__(self, settings: Settings, peers: Peers, stop: asyncio.Event, notices: set[str]) -> None:
        self.ready = asyncio.Event()
        self.failure: StreamsegError | None = None
        self._peers, self._stop_all, self._gone = peers, stop, asyncio.Event()
        self._notices = notices  # What one worker has logged while starting, the others need not repeat.
        self._pipe, worker_end = _spawn.Pipe()
        for table in settings.sources:
            peers.claim(table.name)
        level = logging.getLogger("streamseg").getEffectiveLevel()
        with worker_end, socket.socket(socket.AF_UNIX) as inner:
            inner.bind(peers.socket_path(peers.index))
            inner.listen(BACKLOG)  # Others may call before this worker has loaded its models.
            self._process = _spawn.Process(target=_work, args=(settings, peers, inner, worker_end, level))
            self._process.start()
        _watch(self._pipe, self._read_pipe)

    async def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(None)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._gone.wait(), STOP_WAIT_S if self.ready.is_set() else 0)
        self._process.kill()
        await self._gone.wait()
        self._process.join()

    def _read_pipe(self) -> None:
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            asyncio.get_running_loop().remove_reader(self._pipe.fileno())
            self._pipe.close()
            self._gone.set()
            self._peers.set_count(Count.STREAMS, 0)  # Otherwise the others would wait for its streams to end.
            message = (
                None if self._stop_all.is_set() else DeviceError("A worker process has died.", "Restart the server.")
            )
        if isinstance(message, logging.LogRecord):
            if self.ready.is_set() or message.msg not in self._notices:
                logging.getLogger(message.name).handle(message)
            if not self.ready.is_set():
                self._notices.add(message.msg)
        elif isinstance(message, StreamsegError):
            self.failure = self.failure or message
            self._stop_all.set()
        elif message == _READY:
            self.ready.set()


class _Reporter(logging.handlers.QueueHandler):
    """This is the worker's end of the pipe. Any thread may log."""

    def __init__(self, pipe: Pipe) -> None:
        logging.Handler.__init__(self)
        self._pipe = pipe

    def enqueue(self, record: Any) -> None:
        self.acquire()
        try:
            with contextlib.suppress(OSError):
                self._pipe.send(record)
        finally:
            self.release()


def _work(settings: Settings, peers: Peers, inner: socket.socket, pipe: Pipe, level: int) -> None:
    """A worker stops when its parent says so or dies, not at the signals that a terminal sends to all."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    reporter = _Reporter(pipe)
    logging.getLogger().addHandler(reporter)
    logging.getLogger("streamseg").setLevel(level)

    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        _watch(pipe, stop.set)
        async with listening(settings, peers, inner) as service:
            tune_process()
            reporter.enqueue(_READY)
            await first_of(stop.wait(), service.engine.failed())
            loop.remove_reader(pipe.fileno())
            reporter.enqueue(service.engine.failure)

    try:
        uvloop.run(serve())
    except StreamsegError as error:
        reporter.enqueue(error)
