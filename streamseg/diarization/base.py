"""What the engine gives the diarizer, and what it gets back. Nothing here needs compiled code."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from streamseg.meeting.events import Event
from streamseg.timebase import Floats


class SpeakerCounts(NamedTuple):
    """These bound the number of people who speak in a recording. Both are the same if the user knows the number."""

    least: int
    most: int


class Hop(NamedTuple):
    """A hop has new `samples` from `position` on, which complete the window from the sample `start` to the frame `end`.

    A `silent` window holds only zeros. A cut has `last_sample`: its audio stops there, zeros follow, and every frame
    is made final.
    """

    position: int
    samples: Floats
    start: int
    end: int
    silent: bool
    arrived: float
    last_sample: int | None = None


class Voiceprint(NamedTuple):
    """The unit-length mean of a person's unit-length clip embeddings, and how much distinct speech is behind it."""

    vector: Floats
    seconds: float

    @classmethod
    def of(cls, total: Floats, seconds: float) -> "Voiceprint | None":
        """Make a voiceprint from a sum of embeddings, or return None if the sum is empty."""
        length = math.sqrt(np.einsum("i,i", total, total))
        return cls(total / np.float32(length), seconds) if length else None

    @classmethod
    def joined(cls, parts: Sequence["Voiceprint"]) -> "Voiceprint":
        """Combine the voiceprints of several stretches of one person's speech."""
        total = np.sum([part.vector * np.float32(part.seconds) for part in parts], axis=0)
        return cls.of(total, sum(part.seconds for part in parts)) or parts[0]


class Decision(NamedTuple):
    """One hop's result.

    `activity[speaker][i]` is the probability, to three decimals, that a speaker talks in the frame `start + i`. Over
    0.5 is speech. The first `final` of the `frames` are final, and follow the last decision's without a hole, except
    after a cut. Silent speakers are left out.
    """

    start: int
    final: int
    frames: int
    activity: Mapping[str, list[float]]
    confidence: Mapping[str, float]
    """This gives, for each speaker, the log odds that their final frames are really theirs."""
    merged: Sequence[tuple[str, str]] = ()
    """Each pair is a speaker and the one whom they were merged into. The merges take effect before the frames."""
    notices: Sequence[Event] = ()
    """These names and warnings follow the frames."""
    channels: Mapping[str, int] | None = None
    """With split channels, this gives the channel of each speaker, counted from 0."""


class Found(NamedTuple):
    """The people of a whole recording. `turns` are (person, first frame, end frame), in the order of their starts."""

    turns: list[tuple[int, int, int]]
    names: dict[int, tuple[str, float]]
    """The name and its score, for each person who is a known voice."""
    voiceprints: dict[int, Voiceprint]
    """Each person who spoke without overlap has a voiceprint."""
    channels: Sequence[int] = ()
    """With split channels, this gives the channel that each person is mostly on, counted from 0."""


class Speakers(Protocol):
    """These are the changes that a user can make to the people of a live stream, between two batches."""

    def merge(self, speaker: str, into: str) -> None:
        """Call `speaker` by the id `into` from now on."""

    def name(self, speaker: str, name: str | None) -> None:
        """Note the user's name for a speaker, or that they took it back. No known voice changes that."""

    def voiceprint(self, speaker: str) -> Voiceprint | None:
        """Return a speaker's voiceprint, or None if they have said too little or have been forgotten."""


@functools.lru_cache(maxsize=1024)
def speaker_id(number: int) -> str:
    return f"S{number}"


def speaker_number(speaker: str) -> int:
    return int(speaker[1:])
