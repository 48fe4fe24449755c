"""`/v1/twilio`: Twilio Media Streams, a stream for each track of a call. Twilio is sent nothing."""

import binascii
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec

from streamseg import AudioFormat, fit_stream_name

from ..admission.refusal import Refusal
from ..service import Service
from ..streams.connection import Connection
from ..streams.producer import Producer
from ..streams.temporary_names import is_temporary
from .codec import Audio, Codec, Command, Gap, KeepAlive, Pause, Start, Stop

RATE = 8000
MAX_CALL_MS = 48 * 3_600_000
JITTER_S = 0.05
"""A packet that is stamped later than this after the last one's end follows a loss."""
PAUSE_S = 1.0
_ENCODING = "audio/x-mulaw"
_NO_TOKEN = "The token is missing or wrong.", 'Put <Parameter name="token" value="..."/> inside <Stream>.'


class _MediaFormat(msgspec.Struct, rename="camel"):
    encoding: str = _ENCODING
    sample_rate: int = RATE
    channels: int = 1


class _Start(msgspec.Struct, rename="camel"):
    stream_sid: str = ""
    call_sid: str = ""
    tracks: Annotated[list[str], msgspec.Meta(max_length=2)] = msgspec.field(default_factory=list)
    custom_parameters: dict[str, object] | None = None
    media_format: _MediaFormat = msgspec.field(default_factory=_MediaFormat)


class _Media(msgspec.Struct):
    payload: Annotated[str, msgspec.Meta(max_length=1 << 17)]
    track: str = "inbound"
    timestamp: Annotated[float, msgspec.Meta(ge=0, le=MAX_CALL_MS)] = 0


class _Message(msgspec.Struct, rename="camel"):
    event: str
    stream_sid: str = ""
    start: _Start | None = None
    media: _Media | None = None


_decoder = msgspec.json.Decoder(_Message, strict=False)  # Twilio writes its counters as strings.


@dataclass
class _Track:
    """Twilio stamps the tracks of a call by one clock, and leaves out what it did not receive."""

    index: int
    clock_s: float = 0.0
    received_at: float = math.inf  # This is infinite before the first audio, and during a pause.


class TwilioCodec(Codec):
    protocol = "twilio"

    def __init__(self, is_token: Callable[[bytes], bool]) -> None:
        self._is_token = is_token
        self._tracks: dict[str, _Track] = {}

    def decode(self, data: bytes | str) -> list[Command]:
        try:
            message = _decoder.decode(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal("message", f"This is not a Twilio Media Streams message: {error}.") from None
        if message.event == "stop":
            return [Stop()]
        if self._tracks:
            return self._media(message.media) if message.media else [KeepAlive()]
        if message.start:
            return [self._start(message.start, message.stream_sid)]
        if message.event in ("media", "start"):
            raise Refusal("message", "The call has not been described.", "Send a whole start message before any media.")
        return [KeepAlive()]

    def _start(self, start: _Start, stream_sid: str) -> Start:
        parameters = start.custom_parameters or {}
        # Twilio's stream URL takes no query and no header of ours, so the token comes as a custom parameter.
        if not self._is_token(str(parameters.get("token", "")).encode(errors="replace")):
            raise Refusal("token", *_NO_TOKEN)
        if start.media_format != _MediaFormat():
            raise Refusal("audio", "The mediaFormat is not Twilio's.", f"Send {_ENCODING} at {RATE} Hz, one channel.")
        call = fit_stream_name(
            str(parameters.get("name") or start.call_sid or start.stream_sid or stream_sid or "call")
        )
        for track in start.tracks or ["inbound"]:
            self._tracks.setdefault(_track_name(track), _Track(len(self._tracks)))
        names = [fit_stream_name(f"{call[:55]}-{track}") for track in self._tracks]
        return Start(names, AudioFormat("mulaw", RATE), temporary=not parameters.get("name") or is_temporary(call))

    def _media(self, media: _Media) -> list[Command]:
        if not (track := self._tracks.get(_track_name(media.track))):
            raise Refusal("message", f"The track {media.track[:40]!r} is not one of start's tracks.")
        try:
            audio = binascii.a2b_base64(media.payload, strict_mode=True)
        except ValueError:
            raise Refusal("audio", "A media payload is not base64.", "Send Twilio's messages unchanged.") from None
        call_s, now = media.timestamp / 1000, time.monotonic()
        commands: list[Command] = [Audio(audio, track.index)]
        if (missing_s := call_s - track.clock_s) > JITTER_S:
            commands.insert(0, Gap(track.index, missing_s, "lost"))
            track.clock_s += missing_s
        track.clock_s += len(audio) / RATE
        track.received_at = now
        for other in self._tracks.values():  # Its last turn must not stay open while only this track goes on.
            if call_s - other.clock_s > PAUSE_S and now - other.received_at > PAUSE_S:
                other.received_at = math.inf
                commands.append(Pause(other.index, "track_paused", "Twilio sends no audio on this track for now."))
        return commands


async def answer_twilio(service: Service, connection: Connection) -> None:
    await connection.accept()
    codec = TwilioCodec(lambda offer: service.guard.is_token(offer) or service.guard.has_token(connection.scope))
    await Producer(service, connection, codec).serve()


def _track_name(track: str) -> str:
    """Twilio's messages say `inbound`; its markup and its key presses say `inbound_track`."""
    return track.removesuffix("_track")
