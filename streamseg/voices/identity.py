"""Which known voice a clip is, if any."""

from typing import NamedTuple

import numpy as np

from streamseg.diarization.base import Voiceprint
from streamseg.diarization.gallery import Gallery
from streamseg.timebase import Floats

IDENTIFYING = 0.75
"""A clip gets a name at this probability. That is less than a stream asks, because a clip cannot wait for more."""
MOST_CANDIDATES = 10
HOUSEHOLD = 5


class Candidate(NamedTuple):
    """A known voice, and the probability that the clip is that voice rather than another or a stranger's."""

    name: str
    probability: float


class Identity(NamedTuple):
    """This says whose voice a clip is.

    `name` is None for a stranger. `candidates` are best first, and silence has none.
    """

    name: str | None
    candidates: list[Candidate]

    def to_dict(self) -> dict[str, object]:
        """The identity as the command and the server give it in JSON."""
        return {"name": self.name, "candidates": [each._asdict() for each in self.candidates]}


def identity_of(voiceprint: Voiceprint | None, gallery: Gallery | None) -> Identity:
    if not (voiceprint and gallery):
        return Identity(None, [])
    odds = gallery.odds(voiceprint)
    probabilities = odds / (odds.sum() + stranger_odds(odds))
    best = np.argsort(-odds, kind="stable")[:MOST_CANDIDATES]
    candidates = [Candidate(gallery.names[place], round(float(probabilities[place]), 3)) for place in best]
    return Identity(candidates[0].name if candidates[0].probability >= IDENTIFYING else None, candidates)


def stranger_odds(odds: Floats) -> float:
    """The weight of a stranger, on the scale of the known voices' `odds`.

    There are taken to be as many strangers as known voices. The odds are fitted against strangers who are like the
    voice and share its room, as in a `HOUSEHOLD`. Of any further strangers, only as many count as there are known
    voices that resemble the clip.
    """
    return min(len(odds), HOUSEHOLD + float(odds.clip(max=1).sum()))
