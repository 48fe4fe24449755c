"""Loads the models and puts the pipeline together."""

from streamseg.backends.select import open_backend
from streamseg.pipeline.pipeline import Pipeline
from streamseg.settings import Settings
from streamseg.tracking.calibration import load_fitted
from streamseg.tracking.tracker import BatchTracker
from streamseg.voices.choice import settle_embedder


def open_pipeline(settings: Settings) -> Pipeline:
    settings = settle_embedder(settings)
    fitted = None if settings.embedder == "none" else load_fitted(settings)
    backend = open_backend(settings)
    return Pipeline(backend, BatchTracker(backend.geometry, fitted), settings.embedder)
