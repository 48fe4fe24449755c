"""Enrolled voices, and how like one of them a voice must be to be taken for it."""

import math

import numpy as np

from streamseg.timebase import Floats
from streamseg.tracking.fitted import Fitted

HALF_SURE_S = 0.4
SHARED_LINE = 0.6
"""A line that two voices share raises their cosine by this part of what a line that only one has lowers it."""


class Gallery:
    """`voiceprints` are rows as the store keeps them. They are compared in the tracker's basis."""

    def __init__(self, fitted: Fitted, voiceprints: Floats) -> None:
        self.fitted = fitted
        self._vectors = fitted.vectors(voiceprints)
        self._lines = fitted.on_a_line(self._vectors)

    def scores(self, vectors: Floats) -> Floats:
        """`[vectors, voices]`: the cosines of unit vectors in the basis, as they would be without a telephone."""
        lines = self.fitted.on_a_line(vectors)[:, None]
        effect = SHARED_LINE * np.minimum(lines, self._lines) - np.abs(lines - self._lines)
        scores: Floats = vectors @ self._vectors.T / (1 + self.fitted.thresholds.line * effect)
        return scores

    def least_score(self, seconds: float) -> float:
        """The score that a stranger hardly ever reaches. Little speech is less like anyone, its own speaker too."""
        return self.fitted.thresholds.name * math.sqrt(seconds / (seconds + HALF_SURE_S))
