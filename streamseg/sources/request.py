"""What the user asked of a source, and the messages that name it."""

from dataclasses import dataclass, replace

from streamseg.audio.items import Notice
from streamseg.audio.pcm import AudioFormat
from streamseg.errors import SettingsError, SourceError


@dataclass(frozen=True)
class Request:
    """`label` names the source in messages, and holds no secret."""

    label: str
    format: AudioFormat | None = None
    channel: int | None = None
    split_channels: bool = False
    track: int | None = None
    untrusted: bool = False

    def stated_format(self, encoding: str, rate: int, channels: int) -> AudioFormat:
        """Return the format that the source itself states, with the user's choice of channel."""
        if self.channel is not None and self.channel > channels:
            raise SettingsError(f"channel is {self.channel}, but {self.label} has only {channels}.", "Count from 1.")
        try:
            format = AudioFormat(encoding, rate, channels, self.channel)
        except SettingsError:
            raise SourceError(
                f"{self.label} states {rate} Hz and {channels} channel(s), which cannot be read. Is it damaged?"
            ) from None
        return replace(format, split_channels=self.split_channels)

    def require_track(self, tracks: int) -> None:
        if self.track is not None and self.track > tracks:
            raise SettingsError(f"track is {self.track}, but {self.label} has only {tracks}.", "Count from 1.")

    def truncated(self) -> Notice:
        return Notice("truncated", f"{self.label} is cut short. What it holds was read.")

    def missing(self, what: str, reason: object) -> Notice:
        return Notice("missing_audio", f"{self.label} lacks {what}: {reason}. What is said there is not in the result.")

    def no_audio(self) -> SourceError:
        return SourceError(f"{self.label} holds no audio.", "Check the program that made it.")
