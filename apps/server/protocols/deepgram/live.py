"""The WebSocket: audio and control messages in, results out. With `multichannel`, each channel is a stream."""

import hashlib
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from streamseg import AudioFormat, Hints, Report, StreamWarning

from ...admission.refusal import Refusal
from ...service import Service
from ...streams.connection import Connection
from ...streams.producer import Producer
from ...streams.recognition import Transcribe
from ..codec import SLICE_BYTES, Audio, Codec, Command, Flush, KeepAlive, Reply, SetHints, Start, Stop
from ..format_checks import encoded_as
from ..query import query_of
from .channel import Channel, Message
from .errors import error_message
from .options import Options, live_format, read_options, vocabulary_of
from .opus import OggWriter
from .transcripts import request_details

_CONTAINER_CHANNELS = 2
_WEBM_FIRST_BYTE = b"\x1a"  # Chrome's recorder may send it as a message of its own.
_MAX_CONTROL_CHARACTERS = 1 << 16


class _KeepAlive(msgspec.Struct, tag="KeepAlive"):
    pass


class _Finalize(msgspec.Struct, tag="Finalize"):
    channel: int | None = None


class _CloseStream(msgspec.Struct, tag="CloseStream"):
    pass


class _Configure(msgspec.Struct, tag="Configure"):
    keyterms: list[str] | None = None


_decoder = msgspec.json.Decoder(_KeepAlive | _Finalize | _CloseStream | _Configure)


class DeepgramCodec(Codec):
    protocol = "deepgram"
    replies = True

    def __init__(
        self,
        request_id: str,
        options: Options,
        format: AudioFormat,
        tracks: int,
        hints_for: Callable[[str | None], Hints],
    ) -> None:
        """`hints_for` checks a vocabulary, and raises `Refusal` if it is too long."""
        self.closed = False
        """This says whether the client has ended the stream."""
        self._request_id, self._format, self._hints_for = request_id, format, hints_for
        self._channels = [Channel(index, tracks, request_id, options) for index in range(tracks)]
        self._is_headerless, self._begun = format.encoding != "container", False
        self._rest = b""
        self._may_be_packets = options.encoding == "opus"
        self._opus_channels = min(max(tracks, options.channels or 1), _CONTAINER_CHANNELS)
        self._ogg: OggWriter | None = None
        self._hash = hashlib.sha256()

    def decode(self, message: bytes | str) -> list[Command]:
        if isinstance(message, str):
            return self._control(message)
        if not message:  # This is how older clients close.
            return self._close()
        if not self._begun:
            self._begin(message)
        self._hash.update(message)
        if self._ogg:
            return [Audio(self._ogg.wrap(message))]
        tracks = self._split(message) if self._is_headerless and len(self._channels) > 1 else [message]
        return [
            Audio(audio[at : at + SLICE_BYTES], track)
            for at in range(0, len(tracks[0]), SLICE_BYTES)
            for track, audio in enumerate(tracks)
        ]

    def encode_report(self, track: int, report: Report) -> list[str]:
        if isinstance(report, StreamWarning):
            is_lost = report.code != "captions_late"  # Clients give up at an error, and late words still come.
            return [error_message("TranscriptionError", report.message, code=report.code)] * is_lost
        return _texts(self._channels[track].add(report))

    def encode_end(self, duration_s: float) -> list[str]:
        details = request_details(self._request_id, self._hash.hexdigest(), duration_s, len(self._channels))
        last = [message for channel in self._channels for message in channel.end(duration_s)]
        return _texts([*last, {"type": "Metadata", **details}])

    def _begin(self, head: bytes) -> None:
        """Look at the first bytes of the audio, as clients often send a container under the name of its codec."""
        self._begun, kind = True, encoded_as(head)
        if self._may_be_packets and kind is None and head != _WEBM_FIRST_BYTE:
            self._ogg = OggWriter(self._opus_channels)
        # Many clients stream a WAV file as linear16. Its header is only a click.
        if self._is_headerless and kind not in (None, "WAV"):
            remedy = "Send WebM, Ogg, FLAC or fragmented MP4 without an encoding, or POST the file."
            raise Refusal("audio", f"The audio starts as {kind} does, but its encoding is for bare samples.", remedy)

    def _split(self, data: bytes) -> list[bytes]:
        """A message may end inside a sample."""
        data, size, count = self._rest + data, self._format.frame_bytes, self._format.channels
        self._rest = data[len(data) - len(data) % size :]
        samples = np.frombuffer(data, f"u{size // count}", len(data) // size * count)
        return [samples[channel::count].tobytes() for channel in range(count)]

    def _control(self, text: str) -> list[Command]:
        try:
            message = _decoder.decode(text[:_MAX_CONTROL_CHARACTERS])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            remedy = "Send audio in binary frames. Text takes KeepAlive, Finalize, CloseStream or Configure."
            return _ignored(text, f"{str(error)[:200]}. {remedy}")
        tracks = range(len(self._channels))
        match message:
            case _Finalize(channel) if channel is None or channel in tracks:
                return [Flush(track) for track in tracks if channel in (None, track)]
            case _Finalize():
                return _ignored(text, f"there is no such channel. Give one from 0 to {tracks[-1]}.")
            case _CloseStream():
                return self._close()
            case _Configure(keyterms):
                return self._configure(keyterms)
        return [KeepAlive()]

    def _configure(self, keyterms: list[str] | None) -> list[Command]:
        answer: Message = {"type": "ConfigureSuccess", "request_id": self._request_id}
        if keyterms is None:
            return [Reply(*_texts([answer]))]
        try:
            return [
                SetHints(self._hints_for(vocabulary_of(keyterms))),
                Reply(*_texts([answer | {"keyterms": keyterms}])),
            ]
        except Refusal as refusal:
            answer |= {"type": "ConfigureFailure", "code": "CONFIGURE_KEYTERM_LIMIT_EXCEEDED"}
            return [Reply(*_texts([answer | {"description": str(refusal)}]))]

    def _close(self) -> list[Command]:
        self.closed = True
        return [Stop()]


async def answer_deepgram(service: Service, connection: Connection) -> None:
    """The handshake is left to the connection loop, so that a refusal up to then can be an HTTP error."""
    options = read_options(query_of(connection.scope))
    hints_for = partial(service.recognition.hints, options.language)
    transcribe = Transcribe(hints_for(options.vocabulary), options.interim)
    format, request_id = live_format(options), str(uuid.uuid4())
    stated = options.channels or (_CONTAINER_CHANNELS if format.encoding == "container" else 1)
    tracks = stated if options.multichannel else 1
    service.recognition.check_room(tracks)
    name = f"deepgram-{request_id[:13]}"
    names = [f"{name}-{track}" for track in range(tracks)] if tracks > 1 else [name]
    codec = DeepgramCodec(request_id, options, format, tracks, hints_for)
    track_format = replace(format, channels=1) if tracks > 1 else format
    start = Start(names, track_format, live=False, transcribe=transcribe, temporary=True, stored=False)
    connection.headers["dg-request-id"] = request_id
    await Producer(service, connection, codec).serve(start)
    if not codec.closed and not connection.gone:
        service.check_running()


async def refuse_flux(service: Service, connection: Connection) -> None:
    """Deepgram's JavaScript SDK reconnects for ever to a socket that is accepted and then closed."""
    raise Refusal("missing", "This server does not speak Deepgram's /v2/listen (Flux).", "Connect to /v1/listen.")


def _ignored(text: str, why: str) -> list[Command]:
    return [Reply(error_message("SchemaError", f"A text message was ignored: {why}", message=text[:200]))]


def _texts(messages: list[Message]) -> list[str]:
    return [msgspec.json.encode(message).decode() for message in messages]
