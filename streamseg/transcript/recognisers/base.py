"""What the transcriber asks of a recogniser."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from streamseg.transcript.audio import Utterance
from streamseg.transcript.languages import Hints, LanguageTracker
from streamseg.transcript.words import RecognisedWord


class Request(NamedTuple):
    """Up to 30 s of audio, most of which `speaker` says. The words of a `draft` may be less sure if that is quicker."""

    utterance: Utterance
    hints: Hints
    tracker: LanguageTracker
    speaker: str
    draft: bool = False
    new_from: float = 0.0
    """The audio before this time is context, whose words are known already."""


class Recogniser(Protocol):
    device: str
    """`cpu`, `cuda:N` or `remote`."""
    languages: Collection[str]
    slots: int
    """The recogniser works on this many calls at once."""
    capacity: int
    """The recogniser can keep up with this many live streams."""

    async def transcribe(self, request: Request) -> list[RecognisedWord]:
        """The words, on the utterance's clock and without speakers."""

    async def close(self) -> None: ...
