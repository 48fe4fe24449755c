"""Load a model from the folder that the user names or, with none, from the cache, which the first use fills."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from streamseg.errors import ModelError
from streamseg.models import builtin
from streamseg.models.campplus import campplus_weights
from streamseg.models.catalogue import MODELS, MissingModelError, cache_folder, file_names, find_published
from streamseg.models.resnet import resnet_weights
from streamseg.models.segmentation import segmentation_weights
from streamseg.models.tensors import BadWeightsError, Tensors, parse
from streamseg.models.weights import EmbedderWeights, SegmentationWeights
from streamseg.text import printable, redact

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 256 << 20
OPTIONAL_ANSWER_S = 3.0
_EMBEDDERS: dict[str, Callable[[Tensors], EmbedderWeights]] = {
    "campplus": campplus_weights,
    "builtin": builtin.builtin_weights,
    "resnet34": resnet_weights,
}
_Weights = TypeVar("_Weights")


def load_segmentation(folder: Path | None) -> SegmentationWeights:
    return _read("segmentation", _find_or_download("segmentation", folder), segmentation_weights)


def load_embedder(name: str, folder: Path | None) -> EmbedderWeights:
    """`name` is `campplus`, `builtin` or `resnet34`."""
    return _read(name, _find_or_download(name, folder), _EMBEDDERS[name])


def embedder_digest(name: str, folder: Path | None) -> str:
    """Return the SHA-256 of the file that `load_embedder` reads. This downloads nothing."""
    path = None if folder is None and name in MODELS else _locate(name, folder)
    if path is None:
        return MODELS[name][0].sha256
    return hashlib.sha256(_contents(path)).hexdigest()


def check_model(model: str, folder: Path | None) -> Path | None:
    """Return where `segmentation` or an embedder is, after loading it to be sure. This downloads nothing.

    None means that the first use will download it. `ModelError` says why it cannot be used.
    """
    path = _locate(model, folder)
    if path is not None:
        _read(model, path, segmentation_weights if model == "segmentation" else _EMBEDDERS[model])
    return path


def obtain(model: str, folder: Path | None) -> Path:
    """Return the file of a model.

    An embedder has a stand-in, so its hub gets little time. Raises `MissingModelError`.
    """
    return _find_or_download(model, folder, None if model == "segmentation" else OPTIONAL_ANSWER_S)


def _find_or_download(model: str, folder: Path | None, timeout_s: float | None = None) -> Path:
    if path := _locate(model, folder):
        return path
    from streamseg.models.download import download  # Most starts need no HTTP client.

    return download(model, cache_folder(), timeout_s)


def _locate(model: str, folder: Path | None) -> Path | None:
    """The cache must hold a published file; a user's folder may hold other weights of the same shapes."""
    if model == "builtin":
        return builtin.PATH
    if folder is None:
        return find_published(model, cache_folder())
    folder = Path(os.path.expanduser(folder))
    try:
        present = os.listdir(folder)
    except OSError as error:
        raise MissingModelError(
            f"Cannot open the models folder {folder}: {error.strerror}. Name a folder that holds {file_names(model)}, "
            "or leave out --models and STREAMSEG_MODELS to download it.",
            "the models folder cannot be opened",
        ) from error
    for file in MODELS[model]:
        if file.name in present:
            return folder / file.name
    raise MissingModelError(
        f"The models folder {folder} lacks {file_names(model)}. Put it there from {redact(MODELS[model][0].url)}, "
        "or leave out --models and STREAMSEG_MODELS to download it.",
        "the models folder lacks it",
    )


def _contents(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise ModelError(
                f"The model file {path} is not a file of at most {MAX_FILE_BYTES >> 20} MiB.", "Replace it."
            )
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read the model file {path}: {error.strerror}.", "Make it readable.") from error


def _read(model: str, path: Path, build: Callable[[Tensors], _Weights]) -> _Weights:
    # The built-in embedder has no published file.
    file = next((file for file in MODELS.get(model, ()) if file.name == path.name), None)
    data = _contents(path)
    try:
        with np.errstate(all="ignore"):  # What overflows is refused by its result.
            weights = build(parse(data, path.suffix))
    except BadWeightsError as error:
        remedy = f"Replace it with the {file.size} bytes at {redact(file.url)}" if file else "Install streamseg again."
        raise ModelError(f"The model file {path} is not usable: {printable(str(error))}.", remedy) from error
    if file and not file.matches(data):
        log.warning("%s is not the published file. Unless these are weights of your own, it is damaged.", path)
    return weights
