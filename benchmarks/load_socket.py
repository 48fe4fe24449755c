"""The least WebSocket client that the load generator needs. A full one costs it as much as the server spends."""

import asyncio
import struct
from urllib.parse import urlsplit

TEXT, BINARY, CLOSE, MASKED = 0x81, 0x82, 0x88, 0x80
_HANDSHAKE = (
    "GET {0.path}?{0.query} HTTP/1.1\r\nHost: {0.netloc}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)


class Socket(asyncio.Protocol):
    """Its mask is zeros, which the server still has to apply. `closed` gives the reason of the close frame."""

    def __init__(self, on_text):
        loop = asyncio.get_running_loop()
        self.opened, self.closed = loop.create_future(), loop.create_future()
        self._on_text, self._unread = on_text, b""

    async def open(self, url):
        parts = urlsplit(url)
        self._transport, _ = await asyncio.get_running_loop().create_connection(
            lambda: self, parts.hostname, parts.port
        )
        self._transport.write(_HANDSHAKE.format(parts).encode())
        if not (status := await self.opened).startswith(b"HTTP/1.1 101"):
            raise ConnectionError(status[:40])

    def send(self, message):
        """Send up to 64 KiB, unless the socket has closed."""
        kind, data = (TEXT, message.encode()) if isinstance(message, str) else (BINARY, message)
        size = (
            struct.pack("!BH4x", MASKED | 126, len(data))
            if len(data) >= 126
            else bytes((MASKED | len(data), 0, 0, 0, 0))
        )
        if not self._transport.is_closing():
            self._transport.write(bytes((kind,)) + size + data)

    def end(self):
        """Send the empty message that ends a stream."""
        self.send(b"")

    def data_received(self, data):
        data, at = self._unread + data, 0
        if not self.opened.done() and b"\r\n\r\n" in data:
            status, data = data.split(b"\r\n\r\n", 1)
            self.opened.set_result(status)
        while self.opened.done() and len(data) >= at + 2:
            size, start = data[at + 1], at + 2
            if size >= 126:
                start += 2 if size == 126 else 8
                size = int.from_bytes(data[at + 2 : start])
            if len(data) < start + size:
                break
            kind, at = data[at], start + size
            if kind == TEXT:
                self._on_text(data[start:at])
            elif kind == CLOSE:
                self.closed.set_result(data[start + 2 : at].decode())
                self._transport.close()
        self._unread = data[at:]

    def connection_lost(self, error):
        for future in self.opened, self.closed:
            if not future.done():
                future.set_result(repr(error).encode())
