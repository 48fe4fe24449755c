"""Passes a client's WebSocket on to the worker that has its stream. Only a resume or a reused name comes this way."""

import contextlib

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ..streams.connection import NORMAL, SERVER_FAULT, Connection, first_of

DROPPED = 4000
"""Any code but 1000 tells the other worker to wait for a resume."""
_CLOSE_WAIT_S = 600.0


async def relay(connection: Connection, link: ClientConnection) -> None:
    async def upward() -> None:
        while (data := await connection.receive()) is not None:
            with contextlib.suppress(ConnectionClosed):  # `forward` still has the rest to deliver.
                await link.send(data)
        link.close_timeout = _CLOSE_WAIT_S  # The close waits behind audio that must not be lost.
        await link.close(NORMAL if connection.close_code == NORMAL else DROPPED)

    connection.checks_size = False  # The worker that has the stream checks it, and ends the stream properly.
    try:
        await first_of(upward(), forward(link, connection))
    finally:
        link.transport.abort()
    lost = link.close_code in (None, 1005, 1006)
    await connection.close(SERVER_FAULT if lost else link.close_code or NORMAL, link.close_reason or "")


async def forward(link: ClientConnection, connection: Connection) -> None:
    """Send the client all that comes from another worker."""
    with contextlib.suppress(ConnectionClosed):
        async for text in link:
            await connection.send(str(text))
