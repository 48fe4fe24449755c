"""Loads the models and puts the pipeline together."""

from streamseg.backends.select import open_backend
from streamseg.config import override
from streamseg.pipeline.pipeline import Pipeline
from streamseg.settings import Settings
from streamseg.timebase import PYANNOTE
from streamseg.tracking.adapter import TrackerPerStream
from streamseg.voices.choice import choose_embedder


def open_pipeline(settings: Settings) -> Pipeline:
    embedder = choose_embedder(settings)
    backend = open_backend(override(settings, {"embedder": embedder}))
    return Pipeline(backend, TrackerPerStream(PYANNOTE, embedder), embedder)
