"""Enrolled voices, and how like one of them a voice must be to be taken for it."""

import math

import numpy as np

from streamseg.timebase import Floats
from streamseg.tracking.fitted import Fitted

HALF_SURE_S = 0.6


class Gallery:
    """`voiceprints` are rows as the store keeps them. They are compared in the tracker's basis."""

    def __init__(self, fitted: Fitted, voiceprints: Floats) -> None:
        self._fitted = fitted
        self.vectors = fitted.vectors(voiceprints)

    def scores(self, voiceprint: Floats) -> Floats:
        """The cosine to each voice."""
        scores: Floats = self.vectors @ self._fitted.vectors(np.atleast_2d(voiceprint))[0]
        return scores

    def least_score(self, seconds: float) -> float:
        """The score that a stranger hardly ever reaches. Little speech is less like anyone, its own speaker too."""
        return self._fitted.thresholds.name * math.sqrt(seconds / (seconds + HALF_SURE_S))
