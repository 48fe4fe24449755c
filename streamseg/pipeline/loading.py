"""Loads the models and puts the pipeline together."""

from streamseg.backends.select import open_backend
from streamseg.pipeline.pipeline import Pipeline
from streamseg.settings import Settings
from streamseg.tracking.adapter import TrackerPerStream
from streamseg.voices.choice import settle_embedder


def open_pipeline(settings: Settings) -> Pipeline:
    settings = settle_embedder(settings)
    backend = open_backend(settings)
    return Pipeline(backend, TrackerPerStream(backend.geometry, settings.embedder), settings.embedder)
