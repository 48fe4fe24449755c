"""What the monitor watches. A feed gives events; one in this process also has the audio."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import streamseg

from .view import History


@dataclass(frozen=True)
class Meters:
    """These readings are known only to the process that receives the audio."""

    device: str
    level_db: float
    silent_s: float
    hop_time_s: float
    lag_s: float
    loudness: History


class Feed(ABC):
    origin: str
    """This says where the events come from, for the title. It holds no secret."""
    transcribes = False
    """This says whether captions are sure to come, so that their pane is shown from the start."""
    saves_voices = False
    on_correction: Callable[[streamseg.Event], None] | None = None
    """This is called with a name or a merge that is made once `events` has ended."""

    @abstractmethod
    def events(self) -> AsyncIterator[streamseg.Event]:
        """Return the events, with a warning `disconnected` and then `connected` around each loss of a connection."""

    def meters(self) -> Meters | None:
        return None

    def end(self) -> bool:
        """Bring the events to a proper end. Return False if they are someone else's."""
        return False

    async def rename(self, stream: str, speaker: str, name: str) -> bool:
        """Name a speaker in the stream itself. Return False if this feed cannot."""
        return False

    async def merge(self, stream: str, speaker: str, into: str) -> None:
        """Make two speakers one in the stream itself, or raise."""
        raise streamseg.StreamsegError("A stream on a broker cannot be changed. To merge, watch it with --server.")

    def check_saving(self) -> None:
        """Raise `VoiceError` if no voice can be saved from here."""
        if not self.saves_voices:
            raise streamseg.VoiceError("A stream on a broker cannot save a voice.", "Watch it with --server.")

    async def save_voice(self, stream: str, speaker: str, name: str) -> None:
        """Store a speaker's voiceprint where the stream runs. Return when it is stored, or raise."""
        self.check_saving()
