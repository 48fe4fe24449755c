"""The settings of one live stream, in the units that the diarizer works in."""

from typing import NamedTuple

MAX_SPEAKERS = 64


class StreamOptions(NamedTuple):
    hop_frames: int
    latency_frames: int
    max_speakers: int | None = None
    """The most people that the user allows. Without it, the longest silent are forgotten to make room."""
    speakers: int | None = None
    """This many people will speak, if the user has said so."""
