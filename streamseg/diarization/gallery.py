"""Known voices, and the probability that a voiceprint is each of them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamseg.diarization.base import Voiceprint
from streamseg.diarization.constants import LEAST_NAMING_S, NAMING, RIVAL_ODDS
from streamseg.models.diarizer import DIMENSIONS, EMBEDDING_FEATURES, DiarizerWeights
from streamseg.timebase import Floats

_TELEPHONE = list(EMBEDDING_FEATURES)[1:].index("telephone")


class Match(NamedTuple):
    name: str
    score: float
    """The probability that it is that voice."""


class Gallery:
    """It never changes, so any thread may use it. Its products avoid BLAS, whose threads would spin afterwards."""

    def __init__(self, weights: DiarizerWeights, voices: Mapping[str, Voiceprint]) -> None:
        self._tensors = weights.tensors
        self.names, self._places = list(voices), {name: place for place, name in enumerate(voices)}
        self._vectors = np.array([self._project(each) for each in voices.values()], np.float32).reshape(-1, DIMENSIONS)
        self._telephones = self._telephone(self._vectors)
        self._seconds = np.array([each.seconds for each in voices.values()], np.float32)

    def features(self, voiceprint: Voiceprint) -> Floats:
        """Return `[features, voices]`, from which the `naming` regression gives the log likelihood ratio of each voice.

        What a cosine means depends on how much speech is behind both sides, and on whether they came over a telephone,
        which makes voices less like their other recordings and more like each other.
        """
        vector = self._project(voiceprint)
        cosines, ones = np.einsum("vd,d->v", self._vectors, vector), np.ones_like(self._seconds)
        own, theirs = self._telephone(vector), self._telephones
        conditions = [ones, ones / np.sqrt(1 + voiceprint.seconds), 1 / np.sqrt(1 + np.abs(self._seconds))]
        conditions += [own + theirs, own * theirs, np.abs(own - theirs)]
        return np.array([*conditions, *(cosines * each for each in conditions)], np.float32)

    def probabilities(self, voiceprint: Voiceprint) -> Floats:
        """Return the probability that the voiceprint is each known voice rather than a stranger's."""
        odds = self.odds(voiceprint)
        return odds / (odds + np.float32(1))

    def match(self, voiceprint: Voiceprint) -> Match | None:
        """The known voice that this surely is. One that is like two of them is neither."""
        if voiceprint.seconds < LEAST_NAMING_S or not self.names:
            return None
        odds = self.odds(voiceprint)
        rival, best = np.sort(np.append(odds, 0))[-2:].tolist()
        if best / (best + 1) < NAMING or best < RIVAL_ODDS * rival:
            return None
        return Match(self.names[odds.argmax()], round(best / (best + 1), 3))

    def rules_out(self, voiceprint: Voiceprint, name: str) -> bool:
        """Return whether a stranger or another known voice is likelier than the voice called `name`, if it exists."""
        return name in self._places and bool((odds := self.odds(voiceprint))[self._places[name]] < odds.max(initial=1))

    def prefers(self, voiceprint: Voiceprint, other: Voiceprint, name: str) -> bool:
        """Return whether the known voice is surely `voiceprint` rather than `other`, if it is only one of them."""
        ours, theirs = (self.odds(each)[self._places[name]] for each in (voiceprint, other))
        return bool(ours >= NAMING * (ours + theirs))

    def odds(self, voiceprint: Voiceprint) -> Floats:
        """Return the likelihood ratio of each of the `names` against a stranger."""
        odds: Floats = np.exp(np.einsum("f,fv->v", self._tensors["naming"], self.features(voiceprint)).clip(-50, 50))
        return odds

    def _project(self, voiceprint: Voiceprint) -> Floats:
        projected: Floats = np.einsum("e,ed->d", voiceprint.vector, self._tensors["projection"])
        unit: Floats = projected / np.sqrt(np.einsum("d,d", projected, projected) + np.float32(1e-12))
        return unit

    def _telephone(self, vectors: Floats) -> Floats:
        """The cosine of each vector to the direction of speech over a telephone."""
        cosines: Floats = np.einsum("...d,d", vectors, self._tensors["probes"][_TELEPHONE])
        return cosines
