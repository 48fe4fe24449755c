"""What a transcription tells its readers."""

from typing import NamedTuple, TypeAlias

from streamseg.meeting.events import StreamWarning
from streamseg.transcript.words import RecognisedWord


class SpeechBegan(NamedTuple):
    at: float


class Transcript(NamedTuple):
    """A channel's words from its last final transcript's `end` to this one's. The next replaces one not `final`."""

    end: float
    words: list[RecognisedWord]
    final: bool
    silence_s: float = 0.0
    """Nobody is known to have spoken for this long after the last speech."""
    flushed: bool = False
    """This says whether the result answers a `flush`."""
    channel: int | None = None
    """It counts from 1, if the stream's channels are split."""


class Silence(NamedTuple):
    """Nobody has spoken for `seconds`, up to `end`, and all words before that are final."""

    end: float
    seconds: float


Result: TypeAlias = SpeechBegan | Transcript | Silence
Report: TypeAlias = Result | StreamWarning
