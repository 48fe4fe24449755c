"""Reads ahead of a producer that is held back.

Its pings travel behind its audio, and many clients read nothing until they have sent it all. Either way a client
that has to wait for long sees no pong, and hangs up. So the server reads some minutes of its audio in advance.
"""

import asyncio
import sys
from collections import deque
from dataclasses import dataclass

from starlette.types import Message

from .connection import MESSAGES_PER_TURN, NORMAL, Connection

STREAM_BYTES = 16 << 20
"""This holds eight minutes of 16 kHz s16le."""
TOTAL_BYTES = 256 << 20
KEPT_AFTER_DROP_BYTES = 1 << 19
"""The rest is discarded, or a producer that was killed would keep the device busy for minutes."""
_MESSAGE_OVERHEAD_BYTES = 200


@dataclass
class BacklogTotal:
    """This counts what all backlogs of a process hold together."""

    bytes: int = 0


class Backlog:
    """This keeps a client's messages that have been read and not yet handled, in order."""

    def __init__(self, total: BacklogTotal) -> None:
        self._total = total
        self._bytes = 0
        self._messages: deque[Message] = deque()
        self._changed = asyncio.Event()

    async def fill(self, connection: Connection) -> None:
        """From now on, read for `connection` while there is room. Cancelling this discards what is left."""
        receive = connection.divert(self._take)
        try:
            while (message := await receive())["type"] == "websocket.receive":
                self._add(message)
                if len(self._messages) % MESSAGES_PER_TURN == 0:
                    await asyncio.sleep(0)
                while self._messages and (self._bytes >= STREAM_BYTES or self._total.bytes >= TOTAL_BYTES):
                    await self._change()
            if message.get("code") != NORMAL:
                while len(self._messages) > 1 and self._bytes > KEPT_AFTER_DROP_BYTES:
                    self._count(-message_bytes(self._messages.pop()))
            self._add(message)
            await asyncio.Future()
        finally:
            self._messages.clear()
            self._count(-self._bytes)

    async def _take(self) -> Message:
        while not self._messages:
            await self._change()
        self._count(-message_bytes(message := self._messages.popleft()))
        return message

    def _add(self, message: Message) -> None:
        self._messages.append(message)
        self._count(message_bytes(message))

    def _count(self, change: int) -> None:
        self._bytes += change
        self._total.bytes += change
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()


def message_bytes(message: Message) -> int:
    return _MESSAGE_OVERHEAD_BYTES + sys.getsizeof(message.get("bytes") or message.get("text"))
