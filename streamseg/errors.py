"""The errors that users can meet. Each message says what happened and what to do."""


class StreamsegError(Exception):
    """This is the base of every error that streamseg raises on purpose.

    `reason` says what happened and `remedy` what to do, each in whole sentences. The message is the two together, so
    a caller whose users have other means, such as a query instead of flags, can give its own remedy.
    """

    def __init__(self, reason: str = "", remedy: str = "") -> None:
        super().__init__(f"{reason} {remedy}" if remedy else reason)
        self.reason, self.remedy = reason, remedy


class SettingsError(StreamsegError, ValueError):
    """A setting or an argument is not usable."""


class ModelError(StreamsegError):
    """A model file is missing, damaged or cannot be downloaded."""


class DeviceError(StreamsegError):
    """The device is not available, or has failed."""


class SourceError(StreamsegError):
    """Audio cannot be opened or decoded."""


class UnknownFormatError(SourceError):
    """The bytes start with no header that is known. They may be headerless samples."""


class VoiceError(StreamsegError):
    """A voice cannot be enrolled, or the store of voices cannot be used."""


class VoiceConflictError(VoiceError):
    """One name is one voice. `known_as` is the name that this voice has, or None if another voice has the name."""

    known_as: str | None = None


class RecogniserError(StreamsegError):
    """One call of the recogniser has failed. The next may work."""


class NoRoomError(StreamsegError):
    """A recording's audio does not fit in the temporary folder."""


class BrokerError(StreamsegError):
    """The MQTT broker cannot be reached, or refuses us."""
