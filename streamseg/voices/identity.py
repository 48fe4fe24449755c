"""Which known voice a clip is, if any."""

from typing import NamedTuple

import numpy as np

from streamseg.diarization.base import Voiceprint
from streamseg.diarization.gallery import Gallery

IDENTIFYING = 0.75
"""A clip gets a name at this probability. That is less than a stream asks, because a clip cannot wait for more."""
MOST_CANDIDATES = 10


class Candidate(NamedTuple):
    """A known voice, and the probability that the clip is that voice rather than another or a stranger's."""

    name: str
    probability: float


class Identity(NamedTuple):
    """Whose voice a clip is. `name` is None for a stranger. `candidates` are best first, and silence has none."""

    name: str | None
    candidates: list[Candidate]

    def to_dict(self) -> dict[str, object]:
        """The identity as the command and the server give it in JSON."""
        return {"name": self.name, "candidates": [each._asdict() for each in self.candidates]}


def identity_of(voiceprint: Voiceprint | None, gallery: Gallery | None) -> Identity:
    """Before a clip is heard, a stranger is as likely as all the known voices together."""
    if not (voiceprint and gallery):
        return Identity(None, [])
    odds = gallery.odds(voiceprint).astype(np.float64)
    probabilities = odds / (odds.sum() + len(odds))
    best = np.argsort(-odds, kind="stable")[:MOST_CANDIDATES]
    candidates = [Candidate(gallery.names[place], round(float(probabilities[place]), 3)) for place in best]
    return Identity(candidates[0].name if candidates[0].probability >= IDENTIFYING else None, candidates)
