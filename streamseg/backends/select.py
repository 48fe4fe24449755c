"""Chooses the device and loads the models onto it."""

import logging
from collections.abc import Callable

from streamseg.backends.base import Backend
from streamseg.errors import DeviceError
from streamseg.settings import Settings, card_index, models_folder
from streamseg.timebase import PYANNOTE, Geometry

log = logging.getLogger(__name__)


def open_backend(settings: Settings, meanwhile: Callable[[Geometry], None] = lambda geometry: None) -> Backend:
    """Open the backend that `settings.device` asks for. `auto` logs what it chose and why; `cuda` never falls back.

    `meanwhile` is called once the models have been read, while a GPU's driver may still be starting.
    """
    if settings.device == "cpu":
        return _open(settings, meanwhile)
    from streamseg.backends.cuda.warm_up import warm_up_context

    with warm_up_context(card_index(settings)):
        return _open(settings, meanwhile)


def _open(settings: Settings, meanwhile: Callable[[Geometry], None]) -> Backend:
    from streamseg.models.load import load_embedder, load_segmentation

    segmentation = load_segmentation(models_folder(settings))
    embedder = None if settings.embedder == "none" else load_embedder(settings.embedder, models_folder(settings))
    if settings.embedder == "resnet34":
        log.warning("The thresholds for resnet34 are uncalibrated: speakers may be split or confused. Prefer campplus.")
    meanwhile(PYANNOTE)
    if settings.device != "cpu":
        from streamseg.backends.cuda.probe import probe

        try:
            card = probe(card_index(settings))
            from streamseg.backends.cuda.backend import CudaBackend

            backend = CudaBackend(segmentation, embedder, index=card_index(settings), eager=settings.eager)
        except DeviceError as error:
            if settings.device != "auto":
                raise
            log.info("Using the CPU, because no GPU is usable. %s", error)
        else:
            log.info("Using %s, because %s is available.", backend.device, card)
            return backend

    from streamseg.backends.cpu.backend import CpuBackend

    return CpuBackend(segmentation, embedder, threads=settings.threads, shortcuts=not settings.whole_windows)
