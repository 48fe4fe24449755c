"""Ray queues a WebSocket's messages without a limit, both ways. Here each way gets one."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..server.admission.refusal import POLICY, TRY_LATER
from ..server.streams.backlog import message_bytes

MAX_WAITING_BYTES = 256 << 20
"""This holds over two hours of 16 kHz PCM."""
MAX_UNANSWERED_BYTES = 512 << 20
"""This limits the events since the client's last text message, because Ray does not tell whether any were read."""
_TOO_QUIET = "Ray cannot tell whether events are read. Connect again, and send the text {} now and then to stay."
_TOO_FAST = "Too much audio is waiting, and Ray cannot slow a sender down. Pace it by the events that come back."


def limit_waiting_audio(app: ASGIApp) -> ASGIApp:
    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "websocket":
            await app(scope, receive, send)
            return
        inbox = _Inbox()
        reader = asyncio.create_task(inbox.fill(receive, send))

        async def send_counted(message: Message) -> None:
            if inbox.unanswered_bytes > MAX_UNANSWERED_BYTES:
                raise ConnectionResetError
            await send(message)
            inbox.unanswered_bytes += message_bytes(message)
            if inbox.unanswered_bytes > MAX_UNANSWERED_BYTES:
                reader.cancel()
                await send({"type": "websocket.close", "code": TRY_LATER, "reason": _TOO_QUIET})

        try:
            await app(scope, inbox.receive, send_counted)
        finally:
            reader.cancel()

    return limited


class _Inbox:
    def __init__(self) -> None:
        self._messages: asyncio.Queue[Message] = asyncio.Queue()
        self._bytes = self.unanswered_bytes = 0

    async def fill(self, receive: Receive, send: Send) -> None:
        """Take what Ray has, until the client leaves or is too far ahead. The app then sees it gone."""
        message: Message = {"type": "websocket.disconnect", "code": 1006}
        try:
            while (arrived := await receive())["type"] != "websocket.disconnect":
                if arrived.get("text") is not None:
                    self.unanswered_bytes = 0
                self._bytes += message_bytes(arrived)
                if self._bytes > MAX_WAITING_BYTES:
                    self._forget()
                    await send({"type": "websocket.close", "code": POLICY, "reason": _TOO_FAST})
                    return
                self._messages.put_nowait(arrived)
            message = arrived
        finally:
            self._messages.put_nowait(message)

    async def receive(self) -> Message:
        message = await self._messages.get()
        self._bytes -= message_bytes(message)
        if message["type"] == "websocket.disconnect":
            self._messages.put_nowait(message)
        return message

    def _forget(self) -> None:
        while not self._messages.empty():
            self._messages.get_nowait()
