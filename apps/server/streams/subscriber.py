"""`/v1/events`: the state of each stream, then its events."""

import asyncio
import contextlib
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from streamseg import Event, SettingsError, StreamsegError, check_stream_name, encode_event

from ..process.relay import forward
from ..protocols import messages
from ..protocols.query import checked_name, query_of
from ..service import DEVICE_FAILED, Service
from .connection import MESSAGES_PER_TURN, SERVER_FAULT, Connection, first_of
from .relabel import relabel

GOING_AWAY = 1001


async def subscribe(service: Service, connection: Connection) -> None:
    name = query_of(connection.scope).get("stream") or None
    links: dict[int, ClientConnection] = {}  # Each other worker has the same subscription.
    last = Event()

    async def deliver() -> None:
        nonlocal last
        async with asyncio.TaskGroup() as others:
            for link in links.values():
                others.create_task(forward(link, connection))
            while batch := await events.batch(MESSAGES_PER_TURN):
                last = batch[-1]
                await connection.send_all([encode_event(event) for event in batch])

    async def listen() -> None:
        while (data := await connection.receive()) is not None:
            try:
                await _obey(service, connection, data, name, links)
            except StreamsegError as error:
                await connection.send_all([encode_event(messages.warning_after(last, "bad_message", str(error)))])

    with contextlib.ExitStack() as stack:
        events = stack.enter_context(service.subscribe(name and checked_name(name), counted=not connection.from_peer))
        for index in [] if connection.from_peer else service.peers.others:
            links[index] = await service.peers.link(index, f"/v1/events?{urlencode({'stream': name or ''})}")
            stack.callback(links[index].transport.abort)
        await connection.accept()  # This comes last, so that a client that is connected misses nothing.
        await first_of(deliver(), listen())
    if service.engine.failure:
        await connection.close(SERVER_FAULT, " ".join(DEVICE_FAILED))
    else:
        await connection.close(GOING_AWAY, "The server is shutting down.")


async def _obey(
    service: Service, sender: Connection, data: str | bytes, name: str | None, links: dict[int, ClientConnection]
) -> None:
    """Calls and configured sources have no producer to name their speakers, so a subscriber may."""
    message = messages.parse(data) if isinstance(data, str) else data
    if message is None:
        return
    if not isinstance(message, messages.Relabel):
        raise SettingsError(
            "/v1/events takes only name, unname, remember and merge.", "Send audio to /v1/streams/NAME."
        )
    if not (name := message.stream or name):
        raise SettingsError("The message names no stream.", 'Give one as "stream".')
    if session := service.streams.get(check_stream_name(name)):
        await relabel(session.stream, message, service.guard, sender)
    elif (owner := service.peers.owner(name)) in links:
        with contextlib.suppress(ConnectionClosed):
            await links[owner].send(data)
    else:
        raise SettingsError(f"No stream {name} is running.", "/v1/streams lists those that are.")
