"""Gives speakers the names of enrolled voices."""

import copy
import logging
import time
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from streamseg.errors import SettingsError, VoiceError
from streamseg.settings import Settings, models_folder
from streamseg.tracking.decision import Voiceprint
from streamseg.tracking.fitted import Fitted
from streamseg.tracking.gallery import Gallery
from streamseg.voices.store import Model, OtherModelError, Voices

log = logging.getLogger(__name__)

LEAD = 0.08
LEAST_SPEECH_S = 1.2
REFRESH_S = 1.0
_NO_EMBEDDER = "Voices need an embedder, and it is set to none. Use --embedder auto."


class Match(NamedTuple):
    name: str
    score: float


class KnownVoices:
    """The store as one embedder sees it, kept in memory and read again when the file changes.

    If they are `optional`, another embedder's voices are no error: nobody is named, and nobody can be enrolled.
    """

    def __init__(self, store: Voices, model: Model | None, fitted: Fitted | None, *, optional: bool = False) -> None:
        self._store, self._model, self._fitted = store, model, fitted
        self._stamp: object = None
        self._checked_at = time.monotonic()
        self._table: tuple[list[str], Gallery | None] = [], None
        try:
            self._load()
        except OtherModelError as error:
            if not optional:
                raise
            log.warning("Going on without names. %s", error)

    @property
    def gallery(self) -> Gallery | None:
        """As last read. Any thread may ask."""
        return self._table[1]

    def require_embedder(self) -> Model:
        if self._model is None:
            raise SettingsError(_NO_EMBEDDER)
        if not self._table[0]:
            self._store._entries(self._model)  # refuses another embedder's store before anyone has to speak
        return self._model

    def save(self, name: str, voiceprint: Voiceprint, *, add: bool = False) -> None:
        self._store._save(self.require_embedder(), name, voiceprint.vector.tolist(), voiceprint.seconds, add=add)
        self._load()

    def only(self, voiceprints: Mapping[str, Voiceprint | None]) -> Self:
        """These voices instead of the store's, which is neither read nor written."""
        if self._fitted is None:
            raise SettingsError(_NO_EMBEDDER)
        vectors = []
        for name, voiceprint in voiceprints.items():
            if voiceprint is None:
                raise VoiceError(f"The sample of {name!r} has too little speech. Give two seconds or more.")
            vectors.append(voiceprint.vector)
        twin = copy.copy(self)
        twin._model, twin._table = None, (list(voiceprints), Gallery(self._fitted, np.array(vectors, np.float32)))
        return twin

    def any(self) -> bool:
        """Whether anyone is enrolled."""
        if time.monotonic() - self._checked_at > REFRESH_S:
            self.refresh()
        return bool(self._table[0])

    def refresh(self) -> None:
        """Read the store again if it has changed."""
        self._checked_at = time.monotonic()
        try:
            self._load()
        except VoiceError as error:
            log.warning("Nobody is named until the voices can be read. %s", error)

    def match(self, voiceprint: Voiceprint) -> Match | None:
        """The enrolled voice that this is, unless it is like none of them or nearly as like a second."""
        names, gallery = self._table
        if voiceprint.seconds < LEAST_SPEECH_S or not gallery:
            return None
        scores = gallery.scores(gallery.fitted.vectors(voiceprint.vector[None]))[0]
        best = int(scores.argmax())
        score = float(scores[best])
        scores[best] = -1
        if score < gallery.least_score(voiceprint.seconds) or score - scores.max() < LEAD:
            return None
        return Match(names[best], round(min(score, 1.0), 3))

    def _load(self) -> None:
        stamp = self._store._stamp()
        if self._model and self._fitted and stamp != self._stamp:
            self._stamp, entries = stamp, []
            try:
                entries = self._store._entries(self._model)
            finally:
                vectors = np.array([entry.vector for entry in entries], np.float32)
                self._table = [entry.name for entry in entries], Gallery(self._fitted, vectors) if entries else None


def open_voices(settings: Settings, embedder: str) -> KnownVoices:
    """The user's voices. The embedder's file must be there by now."""
    from streamseg.models.load import embedder_digest

    model, fitted = None, None
    if embedder != "none":
        model = Model(embedder, embedder_digest(embedder, models_folder(settings)))
        fitted = Fitted.of(embedder)
    return KnownVoices(
        Voices(settings.voices), model, fitted, optional=settings.optional_voices or settings.embedder == "auto"
    )
