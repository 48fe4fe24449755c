"""The app on uvicorn, and the order in which it starts and stops."""

import asyncio
import contextlib
import gc
import logging
import socket
import sys
from collections.abc import AsyncIterator, Iterator

import uvicorn
import websockets.http11
from msgspec.structs import replace
from starlette.types import ASGIApp

from streamseg import BrokerError, Settings

from ..app import create_app, inner_app
from ..protocols.query import MAX_QUERY_BYTES
from ..service import Service
from ..streams.connection import MAX_MESSAGE_BYTES, first_of
from .peers import Peers
from .sockets import BACKLOG, bind, check_listening
from .websocket import DirectWebSocket

FAULT_NOTICE_S = 1.0
"""After a device fault the port stays open this long, for a health check to see why."""
# By default a handshake with a long query would be dropped without a reason.
websockets.http11.MAX_LINE_LENGTH = max(websockets.http11.MAX_LINE_LENGTH, 2 * MAX_QUERY_BYTES)
logger = logging.getLogger("streamseg.server")


async def serve(service: Service, stop: asyncio.Event) -> None:
    """Let a `listening` server run until `stop` is set. A device fault is raised."""
    tune_process()
    announce(service.settings)
    await first_of(stop.wait(), service.engine.failed())
    if service.engine.failure:
        raise service.engine.failure


@contextlib.asynccontextmanager
async def listening(
    settings: Settings, peers: Peers | None = None, inner: socket.socket | None = None
) -> AsyncIterator[Service]:
    """Run a server, whose settings have the real port. Leaving ends its streams before it closes their sockets.

    One of several workers also answers its `peers`, on the socket `inner`.
    """
    check_listening(settings)
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(bind(settings.host, settings.port, shared=peers is not None))
        app = create_app(replace(settings, port=listener.getsockname()[1]), peers)
        service: Service = app.state.service
        await stack.enter_async_context(app.router.lifespan_context(app))
        if inner:
            await stack.enter_async_context(_on_uvicorn(inner_app(service), inner))
        await stack.enter_async_context(_on_uvicorn(app, listener, settings.tls_cert, settings.tls_key))
        try:
            yield service
        finally:
            await service.drain()
            if service.engine.failure:
                await asyncio.sleep(FAULT_NOTICE_S)
    if service.sink and service.sink.undelivered and not service.engine.failure:
        raise BrokerError("The last events did not reach the broker.", "Check that it runs.")


def announce(settings: Settings) -> None:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    logger.info("Serving on %s://%s:%d", "https" if settings.tls_cert else "http", host, settings.port)


def tune_process() -> None:
    """Prepare the process for thousands of clients. Call this once the models are loaded."""
    # A full collection stops every stream. So exclude what is loaded by now, and collect less often.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    if sys.platform != "win32":  # Each client is a file, and the usual soft limit is 1024.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard if 0 < hard < 1 << 32 else 10_240), hard))


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would close the sockets at a signal, before the streams have ended."""
        yield


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Uvicorn logs a traceback for a text frame that is not UTF-8. The client's close code says it already."""
    return not str(record.msg).startswith("Invalid UTF-8")


@contextlib.asynccontextmanager
async def _on_uvicorn(
    app: ASGIApp, listener: socket.socket, tls_cert: str | None = None, tls_key: str | None = None
) -> AsyncIterator[None]:
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=BACKLOG,
        ws=DirectWebSocket,
        ws_max_size=2 * MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # A pong waits behind the audio of a client that is being held back.
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
    )
    server = _Server(config)
    listener.listen(BACKLOG)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        while not (await asyncio.wait([serving], timeout=1))[0]:
            for connection in list(server.server_state.connections):
                connection.transport.abort()  # Uvicorn would wait for ever on a client that does not read.
        serving.result()
