"""Loads the models and the compiled code, and puts the pipeline together."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamseg.backends.base import Backend, Network
from streamseg.backends.select import open_backend
from streamseg.calibration import load_calibration
from streamseg.diarization.by_track import ByTrack
from streamseg.models.diarizer import DiarizerWeights
from streamseg.settings import Settings
from streamseg.timebase import Geometry
from streamseg.voices.choice import settle_embedder

if TYPE_CHECKING:
    from streamseg.diarization.pipeline import Pipeline


def open_pipeline(settings: Settings) -> "Pipeline":
    settings = settle_embedder(settings)
    weights = load_calibration(settings).applied_to(DiarizerWeights.of(settings.embedder))
    backend = open_backend(settings, meanwhile=partial(_load_compiled_code, weights))
    return assemble(backend, backend.network(weights) if backend.embedder else ByTrack(), weights, settings.embedder)


def assemble(backend: Backend, network: Network, weights: DiarizerWeights, embedder: str) -> "Pipeline":
    """Return a pipeline whose loops are all compiled, so that no stream has to wait for that."""
    from streamseg.diarization.pipeline import Pipeline

    _load_compiled_code(weights, backend.geometry)
    return Pipeline(backend, network, weights, embedder)


def _load_compiled_code(weights: DiarizerWeights, geometry: Geometry) -> None:
    """The first call takes most of a second, and later ones a few milliseconds."""
    from streamseg.audio.polyphase import Decimator
    from streamseg.diarization.warm_up import warm_up

    warm_up(weights, geometry)
    Decimator(48_000).decimate(np.zeros(0, np.float32), last=False)
