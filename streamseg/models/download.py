"""Fetch a model into a folder. A file gets its name only once it is whole and has the pinned digest."""

import io
import logging
import os
from pathlib import Path
from typing import Any

from streamseg.models import hub
from streamseg.models.catalogue import MODELS, MissingModelError, ModelFile, file_names, find_published
from streamseg.text import printable, redact

log = logging.getLogger(__name__)

_MOST_COPIES = 4
"""A server that cannot resume sends the file from its start after every cut."""


class _Received(io.BytesIO):
    """The bytes of a download, which may not outgrow the published file."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size, self._written = size, 0

    def write(self, block: Any) -> int:
        self._written += len(block)
        if self.tell() + len(block) > self._size:
            raise hub.HubError(f"it sent more than the file's {self._size} bytes")
        if self._written > _MOST_COPIES * self._size:
            raise hub.HubError("the connection keeps breaking")
        return super().write(block)


def download(model: str, folder: Path, timeout_s: float | None = None) -> Path:
    """Return the model's file in `folder`, fetched from the first source that has it unless it is there already.

    `timeout_s` is how long a hub may take to offer a file.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return find_published(model, folder) or _fetch_any(model, folder, timeout_s or hub.ANSWER_S)
    except OSError as error:
        message = f"Cannot keep the {model} model in {folder}: {error.strerror or error}. {_remedy(model)}"
        raise MissingModelError(message, "the cache is not writable") from error


def _remedy(model: str) -> str:
    everything = f"{file_names('segmentation')} and {file_names('campplus' if model == 'segmentation' else model)}"
    return f"To work without downloads, put {everything} in a folder and name it with --models DIR or STREAMSEG_MODELS."


def _fetch_any(model: str, folder: Path, timeout_s: float) -> Path:
    causes: dict[str, str] = {}
    for file in MODELS[model]:
        if file.gated and not hub.token_header(file.hub):
            continue
        try:
            hub.probe(file.hub, file.path, timeout_s)
            with hub.turn_to_download(model, folder):
                return find_published(model, folder) or _keep(_fetch(file, timeout_s), folder / file.name)
        except hub.HubError as error:
            causes[redact(file.url)] = printable(redact(str(error)))
            if isinstance(error, hub.UnreachableError):
                break  # A model's files are all on one hub.
    sources = " or ".join(f"{printable(url)} ({cause})" for url, cause in causes.items())
    message = f"Cannot download the {model} model from {sources}. {_remedy(model)}"
    raise MissingModelError(message, next(iter(causes.values())))


def _fetch(file: ModelFile, timeout_s: float) -> bytes:
    from huggingface_hub.file_download import http_get  # `hf_hub_download` needs headers that only Hugging Face sends.

    received, headers = _Received(file.size), hub.token_header(file.hub)

    def fetch_rest() -> None:
        with hub.client(file.hub):
            http_get(file.url, received, resume_size=received.tell(), headers=headers, displayed_filename=file.name)

    log.info("Downloading %s (%.0f MB), this once.", file.name, file.size / 1e6)
    hub.while_busy(fetch_rest, timeout_s)
    data = received.getvalue()
    if not file.matches(data):
        raise hub.HubError(f"its {len(data)} bytes do not have the pinned SHA-256 digest")
    return data


def _keep(data: bytes, path: Path) -> Path:
    partial = path.with_name(path.name + ".partial")  # The lock makes this name ours.
    try:
        with partial.open("wb") as out:
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
