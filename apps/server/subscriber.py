"""`/v1/events`: the state of each stream, then its events."""

import asyncio
import contextlib
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from streamseg import Event, SettingsError, StreamsegError, Subscription, check_stream_name, encode_event

from . import messages
from .connection import SERVER_FAULT, Connection, first_of
from .query import checked_name, query_of
from .relay import forward
from .service import DEVICE_FAILED, Service

GOING_AWAY = 1001


async def subscribe(service: Service, connection: Connection) -> None:
    name = query_of(connection.scope).get("stream") or None
    subscriber = _Subscriber(service, connection, name and checked_name(name))
    with contextlib.ExitStack() as stack:
        events = stack.enter_context(service.subscribe(name, counted=not connection.from_peer))
        for index in [] if connection.from_peer else service.peers.others:
            link = await service.peers.link(index, f"/v1/events?{urlencode({'stream': name or ''})}")
            stack.callback(link.transport.abort)
            subscriber.links[index] = link
        await connection.accept()  # only now, so that a client that is connected misses nothing
        await first_of(subscriber.deliver(events), subscriber.listen())
    if service.engine.failure:
        await connection.close(SERVER_FAULT, DEVICE_FAILED)
    else:
        await connection.close(GOING_AWAY, "The server is shutting down.")


class _Subscriber:
    def __init__(self, service: Service, connection: Connection, name: str | None) -> None:
        self.links: dict[int, ClientConnection] = {}
        """The same subscription at each other worker."""
        self._service = service
        self._connection = connection
        self._name = name
        self._last = Event()

    async def deliver(self, events: Subscription) -> None:
        async with asyncio.TaskGroup() as others:
            for link in self.links.values():
                others.create_task(forward(link, self._connection))
            async for self._last in events:
                await self._connection.send(encode_event(self._last).decode())

    async def listen(self) -> None:
        """Calls and standing sources have no producer to name their speakers, so a subscriber may."""
        while (data := await self._connection.receive()) is not None:
            try:
                await self._obey(data)
            except StreamsegError as error:
                warning = messages.warning_after(self._last, "bad_message", str(error))
                await self._connection.send(encode_event(warning).decode())

    async def _obey(self, data: str | bytes) -> None:
        message = messages.parse(data) if isinstance(data, str) else data
        if message is None:
            return
        if not isinstance(message, messages.Name | messages.Merge):
            raise SettingsError("/v1/events takes only name and merge. Send audio and words to /v1/streams/NAME.")
        if not (name := message.stream or self._name):
            raise SettingsError('The message names no stream. Give one as "stream".')
        if served := self._service.streams.get(check_stream_name(name)):
            await served.relabel(message)
        elif (owner := self._service.peers.owner(name)) in self.links:
            with contextlib.suppress(ConnectionClosed):
                await self.links[owner].send(data)
        else:
            raise SettingsError(f"No stream {name} is running. /v1/streams lists those that are.")
