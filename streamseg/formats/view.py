"""What a format may read of a meeting."""

from typing import Protocol

from streamseg.formats.meeting_file import Turn
from streamseg.meeting.events import Gap
from streamseg.transcript.words import Word


class MeetingView(Protocol):
    """This is what the formats need of a `Meeting`.

    They cannot import that class, because it imports them to save itself.
    """

    duration: float
    started: str | None
    turns: list[Turn]
    words: list[Word]
    gaps: list[Gap]

    @property
    def labels(self) -> dict[str, str]: ...

    @property
    def talk_time(self) -> dict[str, float]: ...

    def to_json(self) -> bytes: ...
