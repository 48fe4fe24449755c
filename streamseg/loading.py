"""Loads the models and the compiled code, and puts the pipeline together."""

import logging
from typing import TYPE_CHECKING

import numpy as np

from streamseg.backends.base import Backend, Network
from streamseg.backends.select import open_backend
from streamseg.calibration import load_calibration
from streamseg.diarization.by_track import ByTrack
from streamseg.models.diarizer import DiarizerWeights
from streamseg.settings import Settings
from streamseg.voices.choice import settle_embedder

if TYPE_CHECKING:
    from streamseg.diarization.pipeline import Pipeline

log = logging.getLogger(__name__)


def open_pipeline(settings: Settings) -> "Pipeline":
    settings = settle_embedder(settings)
    weights = load_calibration(settings).applied_to(DiarizerWeights.of(settings.embedder))
    backend = open_backend(settings)
    return assemble(backend, backend.network(weights) if backend.embedder else ByTrack(), weights, settings.embedder)


def assemble(backend: Backend, network: Network, weights: DiarizerWeights, embedder: str) -> "Pipeline":
    """A pipeline whose loops are all compiled, so that no stream has to wait for that."""
    from streamseg import jit
    from streamseg.audio.polyphase import Decimator
    from streamseg.diarization.pipeline import Pipeline
    from streamseg.diarization.warm_up import warm_up

    if not jit.is_cached():
        log.info("Compiling the diarizer for this processor. That takes about half a minute, once.")
    warm_up(weights, backend.geometry)
    Decimator(48_000).decimate(np.zeros(0, np.float32), last=False)
    return Pipeline(backend, network, weights, embedder)
