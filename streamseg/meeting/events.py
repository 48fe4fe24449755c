"""The events of a stream. Each is one JSON object, the same on every transport.

Times are seconds of audio since the stream's first sample.
"""

from typing import TypeAlias, get_args

import msgspec

from streamseg.errors import StreamsegError


class Event(msgspec.Struct, frozen=True, kw_only=True, tag_field="type", gc=False):
    """What all events share: the `stream`'s name, the id of this `run` of it, and `seq`, from 0 in a run."""

    stream: str = ""
    run: str = ""
    seq: int = 0


class StreamStarted(Event, frozen=True, kw_only=True, tag="stream_started"):
    """This is always the first event. `time` is UTC in ISO 8601.

    If the sound begins late in its file, add `offset` to all times to match a player's clock.
    """

    version: int = 1
    time: str
    hop: float
    latency: float
    device: str
    embedder: str | msgspec.UnsetType = msgspec.UNSET
    offset: float | msgspec.UnsetType = msgspec.UNSET


class Frames(Event, frozen=True, kw_only=True, tag="frames"):
    """Each speaker who is not silent has a probability of speech for every frame of `step` seconds.

    Final events cover the stream exactly once. A provisional event covers the rest, and replaces the last one.
    """

    start: float
    end: float
    step: float
    final: bool
    speakers: dict[str, list[float]]


class TurnStarted(Event, frozen=True, kw_only=True, tag="turn_started"):
    """A speaker began to talk. Turns may overlap. If the channels are split, `channel` counts from 1."""

    speaker: str
    start: float
    channel: int | msgspec.UnsetType = msgspec.UNSET


class TurnEnded(Event, frozen=True, kw_only=True, tag="turn_ended"):
    """Every started turn ends. The optional `confidence` is the probability that the turn is that speaker's."""

    speaker: str
    start: float
    end: float
    confidence: float | msgspec.UnsetType = msgspec.UNSET


class FloorChanged(Event, frozen=True, kw_only=True, tag="floor_changed"):
    """A speaker took the floor. They keep it through pauses and other people's short remarks."""

    speaker: str
    at: float


class SpeakerNamed(Event, frozen=True, kw_only=True, tag="speaker_named"):
    """A known voice was recognised with the probability `score`. If a client gave the name, `score` is 1."""

    speaker: str
    name: str
    score: float


class SpeakerUnnamed(Event, frozen=True, kw_only=True, tag="speaker_unnamed"):
    """A name was taken back. If a client did that, only a client can name this speaker again."""

    speaker: str


class SpeakerMerged(Event, frozen=True, kw_only=True, tag="speaker_merged"):
    """Two ids were one person: `speaker` is not used again, and its past belongs to `into`."""

    speaker: str
    into: str


class RevisedTurn(msgspec.Struct, frozen=True, gc=False):
    """A turn as hindsight has it."""

    speaker: str
    start: float
    end: float


class Revised(Event, frozen=True, kw_only=True, tag="revised"):
    """`turns` replace all turns between `start` and `end`. `talk_change` is what that adds to each talk time."""

    start: float
    end: float
    turns: list[RevisedTurn]
    talk_change: dict[str, float] | msgspec.UnsetType = msgspec.UNSET


class Gap(Event, frozen=True, kw_only=True, tag="gap"):
    """Audio was lost or skipped. The clock runs on."""

    start: float
    end: float
    reason: str


class StreamWarning(Event, frozen=True, kw_only=True, tag="warning"):
    """Something happened that an operator should know of."""

    code: str
    message: str


class State(Event, frozen=True, kw_only=True, tag="state"):
    """This is a snapshot at the time `at`, with the `seq` of the last event before it.

    `outage` is true while the source is down. Over MQTT, `recent` counts the speakers of the last five minutes, and
    `last_known` is the last named speaker.
    """

    at: float
    speaking: list[str]
    floor: str | None
    names: dict[str, str]
    talk_time: dict[str, float]
    node: str
    ended: bool
    outage: bool | msgspec.UnsetType = msgspec.UNSET
    recent: int | msgspec.UnsetType = msgspec.UNSET
    last_known: str | msgspec.UnsetType | None = msgspec.UNSET


class StreamEnded(Event, frozen=True, kw_only=True, tag="stream_ended"):
    """This is always the last event. `talk_time` has each speaker's seconds."""

    duration: float
    reason: str
    talk_time: dict[str, float]


class Caption(Event, frozen=True, kw_only=True, tag="caption"):
    """These are one speaker's words. `speaker` and `name` are null if they are unknown.

    `language` is a code such as `en`, and is absent if the words came from your own recogniser.
    """

    start: float
    end: float
    speaker: str | None
    name: str | None
    text: str
    language: str | msgspec.UnsetType = msgspec.UNSET


class CaptionDraft(Event, frozen=True, kw_only=True, tag="caption_draft"):
    """These are the newest words, which may still change. Each draft replaces the last, and may be empty."""

    start: float
    end: float
    speaker: str | None
    name: str | None
    text: str
    language: str | msgspec.UnsetType = msgspec.UNSET


KnownEvent: TypeAlias = (
    StreamStarted
    | Frames
    | TurnStarted
    | TurnEnded
    | FloorChanged
    | SpeakerNamed
    | SpeakerUnnamed
    | SpeakerMerged
    | Revised
    | Gap
    | StreamWarning
    | State
    | StreamEnded
    | Caption
    | CaptionDraft
)


class _Tagged(msgspec.Struct):
    type: str


_KNOWN_TYPES = {kind.__struct_config__.tag for kind in get_args(KnownEvent)}
_encoder = msgspec.json.Encoder()
_decoder: msgspec.json.Decoder[KnownEvent] = msgspec.json.Decoder(KnownEvent)


def encode_event(event: Event) -> bytes:
    """The event as one line of UTF-8 JSON, without a line end."""
    return _encoder.encode(event)


def decode_event(data: bytes | str) -> Event | None:
    """The event in `data`, or None for a type that this release does not know. Unknown fields are ignored."""
    try:
        try:
            return _decoder.decode(data)
        except msgspec.ValidationError:
            if msgspec.json.decode(data, type=_Tagged).type in _KNOWN_TYPES:
                raise
            return None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StreamsegError(f"This is not a streamseg event: {error}. Expected one JSON object.") from None
