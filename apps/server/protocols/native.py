"""Our own protocol, on `/v1/streams/{name}`: audio in, that stream's events out."""

import secrets

from streamseg import AudioFormat, Event, Settings, SettingsError, StreamStarted, encode_event

from ..admission.refusal import Refusal
from ..process.relay import relay
from ..service import Service
from ..streams.connection import Connection
from ..streams.producer import Producer
from ..streams.recognition import Transcribe
from ..streams.temporary_names import is_temporary
from . import messages
from .codec import SLICE_BYTES, Audio, Codec, Command, KeepAlive, Start, Stop
from .format_checks import HEAD_BYTES, container_warning, query_warnings
from .query import checked_name, query_of, query_values

_FORMAT = {"encoding": str, "rate": int, "channels": int, "channel": int, "split_channels": bool}
_TUNING = {"hop": float, "latency": float, "max_speakers": int, "speakers": int, "revise": bool}
_CONNECTION = {"live": bool, "resume": str, "after": int, "from": float, "captions": bool, "drafts": bool}
_STORING = {"keep": bool, "record": bool}


class NativeCodec(Codec):
    protocol = "websocket"
    replies = sends_events = True

    def __init__(self, start: Start) -> None:
        self._key = start.key
        is_container = start.format is not None and start.format.encoding == "container"
        self._head = None if is_container or start.resume_after is not None else b""  # None means checked.

    def decode(self, message: bytes | str) -> list[Command]:
        if isinstance(message, str):
            parsed = messages.parse(message)
            return [Stop() if isinstance(parsed, messages.End) else parsed or KeepAlive()]
        if self._head is not None and message:
            head = self._head + message[:HEAD_BYTES]
            self._head = head if len(head) < HEAD_BYTES else None
            if self._head is None and (warning := container_warning(head)):
                return [warning, *self.decode(message)]
        if len(message) <= SLICE_BYTES:
            return [Audio(message) if message else Stop()]
        return [Audio(message[at : at + SLICE_BYTES]) for at in range(0, len(message), SLICE_BYTES)]

    def encode(self, event: Event) -> bytes:
        text = encode_event(event)
        return text[:-1] + f',"resume":"{self._key}"}}'.encode() if type(event) is StreamStarted else text


async def answer_native(service: Service, connection: Connection) -> None:
    name = checked_name(connection.scope["path_params"]["name"])
    start = _start(name, connection, service)
    await connection.accept()
    if not connection.from_peer and (owner := service.peers.owner(name)) is not None:
        await relay(connection, await service.peers.link(owner, f"/v1/streams/{name}?{query_of(connection.scope)}"))
    else:
        await Producer(service, connection, NativeCodec(start)).serve(start)


def _start(name: str, connection: Connection, service: Service) -> Start:
    """Check the whole request first, because one that will be refused must not replace a dropped stream."""
    query, settings = query_of(connection.scope), service.settings
    layout, tuning, given = (query_values(query, kinds) for kinds in (_FORMAT, _TUNING, _CONNECTION))
    try:
        format = AudioFormat(**layout) if layout else None
        Settings(**{"hop": settings.hop, "latency": settings.latency, **tuning})
    except SettingsError as error:
        raise Refusal.of("query", error) from None
    after = given.get("after", -1) if "resume" in given else None
    key = given.get("resume") or secrets.token_urlsafe(18)
    transcribe = None
    if given.get("captions") or given.get("drafts"):
        hints = service.recognition.hints(query.get("language"), query.get("vocabulary"))
        transcribe = Transcribe(hints, given.get("drafts", False), captions=True)
    live, warnings = given.get("live", False), query_warnings(query)
    resuming = key, after, given.get("from")
    storing = query_values(query, _STORING)
    return Start([name], format, live, tuning, *resuming, warnings, transcribe, is_temporary(name), **storing)
