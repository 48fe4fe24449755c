"""Asterisk AudioSocket: a call over plain TCP, in packets of a type byte, a 16-bit length and a payload."""

import asyncio
import contextlib
import ipaddress
import logging
import struct
import uuid
from collections.abc import AsyncIterator, Iterator

from starlette.types import Message

from streamseg import AudioFormat, Settings, SettingsError

from ..admission.guards import is_loopback
from ..admission.refusal import Refusal
from ..service import Service
from ..streams.connection import Connection, first_of
from ..streams.producer import Producer
from .codec import Audio, Codec, Command, Start, Stop

HANG_UP, CALL_ID, ERROR = 0x00, 0x01, 0xFF
_RATES = (8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)
_FORMATS = {kind: AudioFormat(rate=rate) for kind, rate in enumerate(_RATES, start=0x10)}
_HEADER = struct.Struct(">BH")
_READ_BYTES = 8192
SILENCE_EVERY_S = 1.0
"""Asterisk drops a call after 2 s in which neither side has sent anything, as when a muted phone sends no audio."""
_SILENCE = _HEADER.pack(0x10, 320) + bytes(320)  # Every Asterisk takes 20 ms at 8 kHz.
logger = logging.getLogger("streamseg.server")


class AudioSocketCodec(Codec):
    """This takes bytes that are cut anywhere. Key presses and unknown packets are passed over."""

    protocol = "audiosocket"
    handshake = "UUID"

    def __init__(self) -> None:
        self._rest = b""
        self.started = False

    @property
    def between_packets(self) -> bool:
        return self.started and not self._rest

    def decode(self, message: bytes | str) -> Iterator[Command]:
        assert isinstance(message, bytes)
        data, at = self._rest + message, 0
        while (begin := at + _HEADER.size) <= len(data):
            kind, length = _HEADER.unpack_from(data, at)
            if not self.started and (kind, length) != (CALL_ID, 16):
                raise Refusal("message", "This is not AudioSocket: a call begins with a UUID packet.")
            if begin + length > len(data):
                break
            at = begin + length
            if not self.started:
                self.started = True
                yield Start([str(uuid.UUID(bytes=data[begin:at]))], temporary=True)
            elif kind in _FORMATS:  # Each packet states its rate, and a transfer can change it.
                yield Audio(data[begin:at], 0, _FORMATS[kind])
            elif kind in (HANG_UP, ERROR):
                yield Stop("error" if kind == ERROR else "end")
        self._rest = data[at:]


class Callers:
    """The protocol cannot carry a token, so callers are known by their address alone."""

    def __init__(self, settings: Settings) -> None:
        try:
            self._networks = [ipaddress.ip_network(text, strict=False) for text in settings.audiosocket_allow]
        except ValueError as error:
            raise SettingsError(f"audiosocket_allow: {error}.", "Give addresses or networks, as 10.0.0.0/24.") from None
        self._anyone = settings.no_token and not settings.token and not self._networks
        self.host = settings.host if self._anyone or self._networks or is_loopback(settings.host) else "127.0.0.1"
        """The server listens for calls on this address."""

    def allows(self, peer: str) -> bool:
        address = ipaddress.ip_address(peer)
        return self._anyone or address.is_loopback or any(address in network for network in self._networks)


@contextlib.asynccontextmanager
async def audiosocket_port(service: Service) -> AsyncIterator[None]:
    """Take calls on the port in the settings."""
    settings, callers = service.settings, Callers(service.settings)

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = (writer.get_extra_info("peername") or ("0.0.0.0",))[0]
        with service.serving(), contextlib.closing(writer):
            try:
                if not callers.allows(peer):
                    raise Refusal("token", "AudioSocket takes calls only from loopback and from audiosocket_allow.")
                codec = AudioSocketCodec()
                await first_of(Producer(service, _connection(reader, codec), codec).serve(), _keep_alive(writer, codec))
            except Refusal as refusal:
                service.count_refusal(refusal, peer)
            _say(writer, _HEADER.pack(HANG_UP, 0))  # At ERROR, Asterisk would hang up on the caller.

    try:
        server = await asyncio.start_server(
            answer, callers.host, settings.audiosocket_port, reuse_port=bool(service.peers.others)
        )
    except OSError as error:
        raise SettingsError(f"Cannot listen for AudioSocket: {error}.", "Choose another audiosocket_port.") from None
    logger.info("AudioSocket on %s:%d", callers.host, server.sockets[0].getsockname()[1])
    if callers.host != settings.host:
        logger.warning(
            "AudioSocket has no token, so it stays on loopback. List Asterisk's address in audiosocket_allow."
        )
    with contextlib.closing(server):
        yield


async def _keep_alive(writer: asyncio.StreamWriter, codec: AudioSocketCodec) -> None:
    while True:
        await asyncio.sleep(SILENCE_EVERY_S)
        if codec.started and not writer.is_closing() and not writer.transport.get_write_buffer_size():
            _say(writer, _SILENCE)


def _say(writer: asyncio.StreamWriter, packet: bytes) -> None:
    if not writer.is_closing():
        writer.write(packet)


def _connection(reader: asyncio.StreamReader, codec: AudioSocketCodec) -> Connection:
    """Wrap a TCP socket as a connection that only receives.

    Asterisk ends a call by closing it, which comes as a reset if some of our silence was still unread.
    """

    async def receive() -> Message:
        try:
            data = await reader.read(_READ_BYTES)
        except ConnectionError:
            data = b""
        except OSError:
            return {"type": "websocket.disconnect"}
        if not data and codec.between_packets:
            data = _HEADER.pack(HANG_UP, 0)
        if len(data) == _READ_BYTES:
            await asyncio.sleep(0)  # Reading from a full buffer would give the other streams no turn.
        return {"type": "websocket.receive" if data else "websocket.disconnect", "bytes": data}

    return Connection({}, receive, lambda _: asyncio.sleep(0), from_peer=False)
