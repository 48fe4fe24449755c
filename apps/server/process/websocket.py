"""Uvicorn's WebSocket, with a shorter way for the small messages that thousands of live streams exchange.

Through ASGI, each packet costs a parse in generators, a queue, the wake-up of a task and two changes to the socket's
polling. Here a whole, short data frame goes straight to the reader that waits for it. The handshake, control frames,
fragments, long frames and every error are still left to the library.
"""

import asyncio
from collections.abc import Callable, Sequence

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import apply_mask  # type: ignore[attr-defined]
from websockets.protocol import OPEN

from ..streams.connection import DIRECT, MESSAGES_PER_TURN

_TEXT, _BINARY = 0x81, 0x82  # The first byte of a frame that is a whole message (RFC 6455, section 5.2).
_MASKED, _MASK_BYTES = 0x80, 4
_SHORT, _LONG = 126, 127  # These lengths say that the real one follows, in 2 or 8 bytes.
_SHORT_BYTES = 1 << 16


class DirectWebSocket(WebSocketsSansIOProtocol):
    """It offers itself to the app as the ASGI extension `DIRECT`."""

    _take: Callable[[bytes | str], bool] | None = None
    _taken: asyncio.Future[bool]
    _held = b""  # This is the start of a short frame, or of a header.
    _owed = 0  # The library has the start of a long frame, and lacks this many bytes of it.

    async def run_asgi(self) -> None:
        self.scope["extensions"][DIRECT] = {"socket": self}
        await super().run_asgi()

    async def receive_until(self, take: Callable[[bytes | str], bool]) -> bool:
        """Call `take` with each message until it returns True. False means that the next has to come through ASGI."""
        if not self.queue.empty():
            return False
        self._take, self._taken = take, self.loop.create_future()
        try:
            return await self._taken
        finally:
            self._take = None

    async def send_texts(self, texts: Sequence[bytes]) -> bool:
        """Send these messages in one write, once the client has read enough. False means that it has gone."""
        if not self.writable.is_set():
            await self.writable.wait()
        if self.disconnected or self.conn.state is not OPEN or self.transport.is_closing():
            return False
        parts = []
        for text in texts:
            parts += [_text_header(len(text)), text]
        self.transport.write(b"".join(parts))
        return True

    def data_received(self, data: bytes) -> None:
        if not self.handshake_initiated:  # Uvicorn passes the request on by itself, before any frame.
            super().data_received(data)
            return
        data = self._held + data
        at, done, count, end = self._owed, 0, 0, len(data)
        while at + 2 <= end:
            size, start = data[at + 1] & ~_MASKED, at + 2
            if size >= _SHORT:
                start += 2 if size == _SHORT else 8
                size = int.from_bytes(data[at + 2 : start])
            masked, short = data[at + 1] >= _MASKED, size < _SHORT_BYTES
            stop = start + masked * _MASK_BYTES + size
            if start > end or (short and stop > end):
                break
            if (
                at == done
                and masked
                and short
                and count < MESSAGES_PER_TURN
                and self._give(data[at], data, start, stop)
            ):
                done, count = stop, count + 1
            at = stop
        self._held, self._owed = data[at:], max(at - end, 0)
        if done < at:
            super().data_received(data[done:at])
            if not self.queue.empty():
                self._wake(False)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._wake(False)

    def _give(self, kind: int, data: bytes, start: int, stop: int) -> bool:
        """Give the reader the frame whose mask is at `start`. False leaves it to the library."""
        if not self._take or self._taken.done() or self.frames or self.close_sent or kind not in (_BINARY, _TEXT):
            return False
        payload = apply_mask(data[start + _MASK_BYTES : stop], data[start : start + _MASK_BYTES])
        try:
            message = payload if kind == _BINARY else payload.decode()
        except UnicodeDecodeError:
            return False
        try:
            if self._take(message):
                self._wake(True)
        except Exception as error:
            self._taken.set_exception(error)
        return True

    def _wake(self, taken: bool) -> None:
        if self._take and not self._taken.done():
            self._taken.set_result(taken)


def _text_header(size: int) -> bytes:
    if size < _SHORT:
        return bytes((_TEXT, size))
    if size < _SHORT_BYTES:
        return bytes((_TEXT, _SHORT, size >> 8, size & 0xFF))
    return bytes((_TEXT, _LONG)) + size.to_bytes(8)
