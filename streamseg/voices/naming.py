"""The store of voices as the diarizer needs it."""

import logging
import time

import numpy as np

from streamseg.diarization.base import Voiceprint
from streamseg.diarization.gallery import Gallery
from streamseg.errors import SettingsError, VoiceError
from streamseg.models.diarizer import DiarizerWeights
from streamseg.settings import Settings, models_folder
from streamseg.voices.choice import BACK_TO_CAMPPLUS, BUILTIN
from streamseg.voices.conflicts import check_conflicts
from streamseg.voices.file import Entry, Model, OtherModelError, VoiceFile

log = logging.getLogger(__name__)

REFRESH_S = 1.0


class KnownVoices:
    """The store as one embedder sees it, kept in memory and read again when the file changes.

    If they are `optional`, another embedder's voices are no error: nobody is named, and nobody can be enrolled.
    """

    def __init__(
        self, store: VoiceFile, model: Model | None, weights: DiarizerWeights, *, optional: bool = False
    ) -> None:
        self._store, self._model, self._weights, self._optional = store, model, weights, optional
        self._stamp: object = None
        self._checked_at = time.monotonic()
        self._gallery: Gallery | None = None
        try:
            self._load()
        except OtherModelError as error:
            if not optional:
                raise
            log.warning("Going on without names. %s", error)

    def gallery(self) -> Gallery | None:
        """It is None if nobody is enrolled. This looks for changes to the store at most once in `REFRESH_S`."""
        if time.monotonic() - self._checked_at > REFRESH_S:
            self.refresh()
        return self._gallery

    def require_embedder(self) -> Model:
        if self._model is None:
            raise SettingsError("Voices need an embedder, and it is set to none.", "Use --embedder auto.")
        return self._model

    def require_store(self) -> Model:
        """Refuse a store that is damaged or another embedder's, before anyone has to speak."""
        model = self.require_embedder()
        if not self._gallery:
            self._store.entries(model)
        return model

    def save(self, name: str, voiceprint: Voiceprint, *, add: bool = False, replace: bool = False) -> None:
        model, is_first = self.require_store(), False

        def check(entries: list[Entry]) -> None:
            nonlocal is_first
            is_first = not entries
            check_conflicts(name, voiceprint, voiceprints_of(entries), self._weights, add=add, replace=replace)

        self._store.save(model, name, voiceprint.vector.tolist(), voiceprint.seconds, add=add, check=check)
        self._load()
        if is_first and self._optional and model.embedder == "builtin":
            log.warning(
                "The first known voice was made with %s. From now on that is used even where CAM++ can be had. %s",
                BUILTIN,
                BACK_TO_CAMPPLUS,
            )

    def refresh(self) -> None:
        """Read the store again if it has changed."""
        self._checked_at = time.monotonic()
        try:
            self._load()
        except VoiceError as error:
            log.warning("Nobody is named until the voices can be read. %s", error)

    def _load(self) -> None:
        stamp = self._store.stamp()
        if self._model and stamp != self._stamp:
            self._stamp, entries = stamp, []
            try:
                entries = self._store.entries(self._model)
            finally:
                self._gallery = Gallery(self._weights, voiceprints_of(entries)) if entries else None


def voiceprints_of(entries: list[Entry]) -> dict[str, Voiceprint]:
    return {each.name: Voiceprint(np.array(each.vector, np.float32), each.seconds) for each in entries}


def open_voices(settings: Settings, embedder: str, weights: DiarizerWeights) -> KnownVoices:
    """The user's voices. The embedder's file must be there by now."""
    from streamseg.models.load import embedder_digest

    model = None if embedder == "none" else Model(embedder, embedder_digest(embedder, models_folder(settings)))
    return KnownVoices(
        VoiceFile(settings.voices), model, weights, optional=settings.optional_voices or settings.embedder == "auto"
    )
