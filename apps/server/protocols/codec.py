"""What a protocol is to the server: a codec that turns messages into commands, and events into messages."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeAlias

from msgspec import Struct

from streamseg import AudioFormat, Event, Hints, Report, encode_event

from ..streams.recognition import Transcribe
from .messages import Relabel, Words

SLICE_BYTES = 1 << 16
"""One command holds at most this much audio. Other streams have their turn between a larger message's slices."""


class Start(Struct):
    """Open a stream for each of `names`. Other commands refer to them by their place there, the `track`."""

    names: list[str]
    format: AudioFormat | None = None
    live: bool = True
    tuning: dict[str, Any] = {}
    key: str | None = None
    """With a key, a stream outlives its connection and can be resumed."""
    resume_after: int | None = None
    """Resume the stream that has the key, and send its events again from after this `seq`."""
    resume_from_s: float | None = None
    """The resumed connection's audio begins at this time of the stream. Without it, it begins in the present."""
    warnings: "list[Warn]" = []
    transcribe: Transcribe | None = None
    temporary: bool = False
    """This is true if the names are made for this one call, and will not come again."""
    stored: bool = True
    """This says whether the meeting is archived. With `keep` it stays there, and with `record` it has its sound."""
    keep: bool = False
    record: bool = False


class Audio(Struct, gc=False):
    """`format` is for a protocol whose packets state their own."""

    data: bytes
    track: int = 0
    format: AudioFormat | None = None


class Gap(Struct):
    track: int
    seconds: float
    reason: str


class Pause(Struct):
    """A track's audio has stopped for now. `code` and `message` make the warning."""

    track: int
    code: str
    message: str


class Warn(Struct):
    """Warn all who read the first track."""

    code: str
    message: str


class Flush(Struct):
    """Make a track's words so far final. The stream goes on as if nothing had happened."""

    track: int


class SetHints(Struct):
    """Replace what the recogniser expects on every track, from its next call on."""

    hints: Hints


class Reply(Struct):
    """Answer the client, after the transcripts that wait for it."""

    text: str


class KeepAlive(Struct):
    """The message only shows that the client is there."""


class Stop(Struct):
    reason: str = "end"


Command: TypeAlias = Start | Audio | Gap | Pause | Warn | Relabel | Words | Flush | SetHints | Reply | KeepAlive | Stop


class Codec(ABC):
    """A codec speaks one connection's protocol. It does no I/O."""

    protocol: str
    """The log and the metrics use this name."""
    handshake = "start message"
    """A client is told to send this, if `Start` does not come in time."""
    replies = False
    """This is true if the client reads what the server sends, and waits for the last of it."""
    sends_events = False
    """This is true if those replies are our events, rather than the recogniser's reports."""

    @abstractmethod
    def decode(self, message: bytes | str) -> Iterable[Command]:
        """Raise `Refusal` to end the connection, or `SettingsError` to have one message ignored with a warning."""

    def encode(self, event: Event) -> bytes:
        return encode_event(event)

    def encode_report(self, track: int, report: Report) -> list[str]:
        return []

    def encode_end(self, duration_s: float) -> list[str]:
        """Return the messages that follow the last report."""
        return []
