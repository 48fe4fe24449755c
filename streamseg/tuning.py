"""Tries the tracker's thresholds on a user's own recordings, with one pass of the networks."""

from collections.abc import Iterator
from typing import Self

from streamseg.backends.select import open_backend
from streamseg.errors import SettingsError
from streamseg.pipeline.taping import record
from streamseg.settings import CPU_HOP_S, GPU_HOP_S, Settings, frames_of, id_limit
from streamseg.timebase import Floats
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.calibration import calibration_text, load_fitted, variations
from streamseg.tracking.identities import Identities
from streamseg.tracking.tapes import Tape, replay, turns
from streamseg.voices.choice import settle_embedder


class Tuner:
    """`add` recordings, then score the `trials`. Use it in a `with`, on one thread. Everything in it blocks."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings = settle_embedder(settings)
        if settings.embedder == "none":
            raise SettingsError("With --embedder none there is nothing to tune. Choose another embedder.")
        self._fitted, self._backend = load_fitted(settings), open_backend(settings)
        hop_s = settings.hop or (CPU_HOP_S if self._backend.device == "cpu" else GPU_HOP_S)
        frames = frames_of(hop_s, settings.latency, self._backend.geometry)
        self._options = StreamOptions(*frames, id_limit(settings), settings.speakers)
        self._tapes: list[Tape] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._backend.close()

    def add(self, audio: Floats) -> None:
        """Run the networks over a recording: float32, mono, 16 kHz."""
        self._tapes.append(record(self._backend, audio, self._options.hop_frames))

    def trials(self) -> Iterator[tuple[str, list[list[tuple[str, float, float]]]]]:
        """The text of a calibration file, and the (speaker, start, end) that it gives for each recording.

        The first trial has the thresholds that are in use.
        """
        geometry = self._backend.geometry
        for fitted in variations(self._fitted):
            played = replay(Identities(fitted, geometry), self._tapes, geometry, self._options)
            yield calibration_text(self._settings.embedder, fitted), [turns(ids, geometry) for ids in played]
