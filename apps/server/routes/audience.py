"""An audience's link, and the feed that its page reads: one stream's captions, and nothing else."""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator, Iterator

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from streamseg import Caption, CaptionDraft, Event, decode_event, encode_event

from ..admission.refusal import Refusal
from ..protocols.query import checked_name, query_of
from ..service import Service
from ..streams.connection import Connection, first_of

MAX_VIEWERS = 10_000
"""One worker serves this many pages of all audiences together."""
UNSENT_CAPTIONS = 256
"""A page that is further behind loses the oldest."""
CHECK_EVERY_S = 2.0


async def link(service: Service, request: Request) -> Response:
    name, links = checked_name(request.path_params["name"]), service.archive.links
    if request.method == "DELETE":
        await asyncio.to_thread(links.withdraw, name)
        return Response(status_code=204)
    key = await asyncio.to_thread(links.make, name)
    url = request.url.replace(
        path=f"{request.url.path.rpartition('/v1/streams/')[0]}/captions/{name}", query=f"key={key}"
    )
    return JSONResponse({"url": str(url), "key": key})


async def check_link(service: Service, scope: Scope) -> tuple[str, str]:
    """The stream's name and the key, if the request has the key of that stream's link."""
    name, key = checked_name(scope["path_params"]["name"]), query_of(scope).get("key", "")
    await _check_key(service, name, key)
    return name, key


class Audiences:
    """All pages of one link share a feed, so that a full hall costs its stream no more than one subscriber does."""

    def __init__(self) -> None:
        self._feeds: dict[tuple[str, str], _Feed] = {}

    async def serve(self, service: Service, connection: Connection) -> None:
        link = await check_link(service, connection.scope)
        if sum(len(feed.viewers) for feed in self._feeds.values()) >= MAX_VIEWERS:
            raise Refusal("full", f"The server is full: {MAX_VIEWERS} pages show captions.", "Try again later.")

        async def send_captions() -> None:
            while text := await unsent.get():
                await connection.send(text)

        async def ignore_messages() -> None:
            while await connection.receive() is not None:
                pass

        with self._joined(service, link) as (feed, unsent):
            await feed.following.wait()
            await connection.accept()  # Only now, so that a page that is connected misses nothing.
            await first_of(send_captions(), ignore_messages())
        if feed.refusal:
            raise feed.refusal

    @contextlib.contextmanager
    def _joined(self, service: Service, link: tuple[str, str]) -> Iterator[tuple["_Feed", asyncio.Queue[str]]]:
        if link not in self._feeds or self._feeds[link].refusal:
            self._feeds[link] = _Feed(service, *link)
        feed, unsent = self._feeds[link], asyncio.Queue[str](UNSENT_CAPTIONS)
        feed.viewers.add(unsent)
        try:
            yield feed, unsent
        finally:
            feed.viewers.remove(unsent)
            if not feed.viewers:
                feed.task.cancel()
                if self._feeds.get(link) is feed:
                    del self._feeds[link]


class _Feed:
    """Follows a stream on every worker, through all its runs. Viewers get an empty text when `refusal` ends it."""

    def __init__(self, service: Service, name: str, key: str) -> None:
        self._service, self._name, self._key = service, name, key
        self.viewers: set[asyncio.Queue[str]] = set()
        self.following = asyncio.Event()
        self.refusal: Refusal | None = None
        self.task = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        service = self._service
        try:
            with contextlib.ExitStack() as stack:
                ours = stack.enter_context(service.subscribe(self._name, counted=False))
                sources: list[AsyncIterator[Event | None]] = [ours]
                for index in service.peers.others:
                    peer = await service.peers.link(index, f"/v1/events?stream={self._name}")
                    stack.callback(peer.transport.abort)
                    sources.append(_events_of(peer))
                self.following.set()
                await first_of(self._watch_key(), *map(self._pass_on, sources))
            raise Refusal("stopping", "The server is shutting down.", "Try again later.")
        except Refusal as refusal:
            self.refusal = refusal if refusal.cause == "link" else Refusal("stopping", refusal.reason, refusal.remedy)
            self.following.set()
            self._send("")

    async def _pass_on(self, events: AsyncIterator[Event | None]) -> None:
        async for event in events:
            if isinstance(event, Caption | CaptionDraft):
                await _check_key(self._service, self._name, self._key)
                self._send(encode_event(event).decode())

    async def _watch_key(self) -> None:
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            await _check_key(self._service, self._name, self._key)

    def _send(self, text: str) -> None:
        for unsent in self.viewers:
            if unsent.full():
                unsent.get_nowait()
            unsent.put_nowait(text)


async def _events_of(peer: ClientConnection) -> AsyncIterator[Event | None]:
    with contextlib.suppress(ConnectionClosed):
        async for text in peer:
            yield decode_event(text)


async def _check_key(service: Service, name: str, offer: str) -> None:
    key = await asyncio.to_thread(service.archive.links.key_of, name)
    if not (key and hmac.compare_digest(offer.encode(errors="replace"), key.encode())):
        raise Refusal("link", "This link is wrong, or has been withdrawn.", "Ask for a new one.")
