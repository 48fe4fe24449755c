"""What the monitor watches. A feed gives events; one in this process also has the audio, and can save a voice."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import streamseg

from .view import Track


@dataclass(frozen=True)
class Meters:
    """What only the process that hears the audio knows."""

    device: str
    level_db: float
    silent_s: float
    hop_time_s: float
    lag_s: float
    loudness: Track


class Feed(ABC):
    origin: str
    """Where the events come from, for the title. It holds no secret."""
    on_correction: Callable[[streamseg.Event], None] | None = None
    """Gets a name or a merge that is made once `events` has ended."""

    @abstractmethod
    def events(self) -> AsyncIterator[streamseg.Event]:
        """The events, with a warning `disconnected` and then `connected` around each loss of a connection."""

    def meters(self) -> Meters | None:
        return None

    def end(self) -> bool:
        """Have the events come to a proper end. False if they are someone else's."""
        return False

    async def rename(self, stream: str, speaker: str, name: str) -> bool:
        """Name a speaker in the stream itself. False if this feed cannot."""
        return False

    async def merge(self, stream: str, speaker: str, into: str) -> None:
        """Make two speakers one in the stream itself, or raise."""
        raise streamseg.StreamsegError("A stream on a broker cannot be changed. To merge, watch it with --server.")

    def check_saving(self) -> None:
        """Raise `VoiceError` if no voice can be saved from here."""
        raise streamseg.VoiceError("A watcher gets no audio, so it cannot save a voice. Use `streamseg enroll`.")

    async def save_voice(self, speaker: str, name: str) -> None:
        self.check_saving()
