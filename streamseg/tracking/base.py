"""What the pipeline asks of a tracker, which turns a window's anonymous speakers into people.

One tracker serves all streams, each in a numbered slot. Times are frames since a stream's first sample. Speaker `n`
is the one that events call `Sn`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from streamseg.timebase import Flags, Floats, Indices
from streamseg.tracking.decision import Decisions, Voiceprint
from streamseg.tracking.gallery import Gallery


class StreamOptions(NamedTuple):
    hop_frames: int
    latency_frames: int
    max_speakers: int | None
    """The most ids to give out, those merged away included. None where the user gave no limit."""
    speakers: int | None = None
    """How many people will speak, if the user said so."""


class Clips(NamedTuple):
    """Audio to embed: clip `c` is the frames `frames[c]` of the stream in `slots[c]`, joined.

    A clip's frames must lie in the window of the hop that asks for it.
    """

    slots: Indices
    frames: Indices


class Tracker(Protocol):
    """No I/O and no clock. A stream's decisions must not depend on how its hops are divided among calls."""

    def expect(self, gallery: Callable[[], Gallery | None]) -> None:
        """Say where to look for the enrolled voices, who may be met in any stream."""

    def open(self, slot: int, options: StreamOptions) -> None:
        """Begin a stream, forgetting any that had this slot. Slots are numbered from 0, and the lowest are reused."""

    def restart(self, slot: int, frame: int) -> None:
        """Audio begins at `frame`. Called before the first hop, and the first after each cut. The people are kept."""

    def observe(self, slots: Indices, ends: Indices, cuts: Flags, scores: Floats) -> Clips:
        """Take the `[hops, local speakers, window frames]` scores of windows that end at the frames `ends`.

        The hops of one slot are adjacent and in order, each a hop after the last. A cut is a slot's last hop in the
        call: audio stops there, and it ends from 0 frames to a hop and the blind frames after the last.
        """

    def decide(self, embeddings: Floats) -> Decisions:
        """Say who speaks in the hops just observed, given the embeddings of their clips, not normalised.

        Frames that cannot wait for another hop become final. At a cut all do, up to the blind ones.
        """

    def merge(self, slot: int, speaker: int, into: int) -> None:
        """Treat two speakers that decisions have shown as one person. `speaker` is not used again."""

    def voiceprints(self, slot: int) -> dict[int, Voiceprint]:
        """The voiceprints of a stream's speakers. Those who have said too little have none."""
