"""One client's connection, on plain ASGI messages. Every packet and event passes here, so it does little."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..admission.guards import token_subprotocols
from ..admission.refusal import Refusal

NORMAL = 1000
SERVER_FAULT = 1011
MAX_MESSAGE_BYTES = 4 << 20
_MAX_REASON_BYTES = 123
_CLOSE_WAIT_S = 5.0
MESSAGES_PER_TURN = 64
"""Neither receiving a queued message nor sending one gives the loop a turn, so a burst must yield by itself."""
DIRECT = "streamseg.direct"


class DirectSocket(Protocol):
    """Our own server offers this as the ASGI extension `DIRECT`. Other hosts, such as Ray, lack it."""

    async def receive_until(self, take: Callable[[bytes | str], bool]) -> bool: ...

    async def send_texts(self, texts: Sequence[bytes]) -> bool: ...


class Connection:
    """Sending to a client that has gone does nothing. `receive` tells of it, after the client's last message."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, *, from_peer: bool) -> None:
        self.scope = scope
        self.from_peer = from_peer
        """This is true if the client is another worker, which has already checked the request."""
        self.gone = False
        self.close_code: int | None = None
        """The client closed with this code, once `receive` has returned None."""
        self.checks_size = True
        self.headers: dict[str, str] = {}
        """These go into the handshake's answer."""
        self._receive = receive
        self._send = send
        self._direct: DirectSocket | None = scope.get("extensions", {}).get(DIRECT, {}).get("socket")
        self._accepted = self._diverted = False
        self._messages = 0

    async def accept(self) -> None:
        if not self._accepted:
            self._accepted = True
            await self._receive()
            headers = [(key.encode(), value.encode()) for key, value in self.headers.items()]
            # A browser hangs up unless one of the subprotocols that it offered is chosen.
            subprotocol = next(iter(token_subprotocols(self.scope)), None)
            await self._deliver({"type": "websocket.accept", "headers": headers, "subprotocol": subprotocol})

    async def deny(self, response: Response) -> bool:
        """Answer the handshake with an HTTP error. False means that it is too late, or that the host cannot."""
        if self._accepted or "websocket.http.response" not in self.scope.get("extensions", {}):
            return False
        self._accepted = True
        await self._receive()
        start = {"status": response.status_code, "headers": response.raw_headers}
        await self._deliver({"type": "websocket.http.response.start", **start})
        await self._deliver({"type": "websocket.http.response.body", "body": response.body})
        self.gone = True
        return True

    async def receive(self) -> bytes | str | None:
        """Return the next message, or None when the client has gone."""
        self._messages += 1
        if self._messages % MESSAGES_PER_TURN == 0:
            await asyncio.sleep(0)
        message = await self._receive()
        if message["type"] != "websocket.receive":
            self.gone, self.close_code = True, message.get("code", 1006)
            return None
        data: bytes | str = message["text"] if message.get("bytes") is None else message["bytes"]
        size = len(data if isinstance(data, bytes) or data.isascii() else data.encode(errors="replace"))
        if size > MAX_MESSAGE_BYTES and self.checks_size:
            raise Refusal("size", f"A message of {size} bytes is too big.", f"Send at most {MAX_MESSAGE_BYTES}.")
        return data

    async def receive_until(self, take: Callable[[bytes | str | None], bool]) -> None:
        """Call `take` with what `receive` would return, until it returns True. Where it can, this wakes no task."""
        while not (self._direct and not self._diverted and await self._direct.receive_until(take)):
            if take(await self.receive()):
                return

    def divert(self, receive: Receive) -> Receive:
        """Take messages from `receive` from now on, and return the socket's own. Call it only between two messages."""
        own, self._receive, self._diverted = self._receive, receive, True
        return own

    async def send(self, text: str) -> None:
        """This waits while the client does not read."""
        await self._deliver({"type": "websocket.send", "text": text})
        self._messages += 1
        if self._messages % MESSAGES_PER_TURN == 0:
            await asyncio.sleep(0)

    async def send_all(self, texts: Sequence[bytes]) -> None:
        """Send up to `MESSAGES_PER_TURN` text messages, given as UTF-8, once the client has read enough."""
        if not self._direct:
            for text in texts:
                await self.send(text.decode())
        elif not self.gone and not await self._direct.send_texts(texts):
            self.gone = True
        elif len(texts) >= MESSAGES_PER_TURN:
            await asyncio.sleep(0)

    async def close(self, code: int = NORMAL, reason: str = "", *, last_message: str | None = None) -> None:
        await self.accept()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_WAIT_S):
                if last_message:
                    await self.send(last_message)
                await self._deliver({"type": "websocket.close", "code": code, "reason": _fit(reason)})
        self.gone = True

    async def _deliver(self, message: dict[str, Any]) -> None:
        if not self.gone:
            try:
                await self._send(message)
            except (OSError, RuntimeError):  # Uvicorn raises the second once it has closed the socket itself.
                self.gone = True


def peer_of(scope: Scope) -> str:
    return str(scope["client"][0]) if scope.get("client") else "another worker"


async def first_of(*jobs: Coroutine[Any, Any, Any]) -> None:
    """Run `jobs` until one returns or raises, then cancel the others and wait for them."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


def _fit(reason: str) -> str:
    """Shorten `reason` to fit a close frame, after a whole sentence if there is one."""
    data = reason.encode(errors="replace")
    if len(data) <= _MAX_REASON_BYTES:
        return data.decode()
    head = data[:_MAX_REASON_BYTES].decode(errors="ignore")
    return head[: head.rindex(". ") + 1] if ". " in head else head
