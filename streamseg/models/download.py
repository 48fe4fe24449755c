"""Fetch a model into a folder. A file gets its name only once it is whole and has the pinned digest."""

import logging
import os
from pathlib import Path

import filelock
import httpx
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn

from streamseg.models.catalogue import MODELS, MissingModelError, ModelFile, file_names, find_published
from streamseg.text import printable, redact

log = logging.getLogger(__name__)

TIMEOUT = httpx.Timeout(20, connect=5)
"""Seconds that a hub may stay silent."""


class _SourceFailedError(Exception):
    """Why one address did not yield its file."""


def download(model: str, folder: Path) -> Path:
    """Return the model's file in `folder`, fetched from the first source that has it unless it is there already."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / f"{model}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.info("Waiting for another process to download the %s model.", model)
            lock.acquire()
        try:
            return find_published(model, folder) or _fetch_any(model, folder)
        finally:
            lock.release()
    except OSError as error:
        raise MissingModelError(
            f"Cannot keep the {model} model in {folder}: {error.strerror or error}. {_remedy(model)}",
            "the cache is not writable",
        ) from error


def _remedy(model: str) -> str:
    everything = f"{file_names('segmentation')} and {file_names('campplus' if model == 'segmentation' else model)}"
    return f"To work without downloads, put {everything} in a folder and name it with --models DIR or STREAMSEG_MODELS."


def _fetch_any(model: str, folder: Path) -> Path:
    failures = []
    for file in MODELS[model]:
        if not file.gated:
            try:
                return _keep(_fetch(file), folder / file.name)
            except _SourceFailedError as error:
                failures.append(printable(redact(f"{file.url} ({error})")))
    message = f"Cannot download the {model} model from {' or '.join(failures)}. {_remedy(model)}"
    raise MissingModelError(message, "its download failed")


def _fetch(file: ModelFile) -> bytes:
    data = bytearray()
    try:
        with httpx.stream("GET", file.url, follow_redirects=True, timeout=TIMEOUT) as response:
            if response.status_code != httpx.codes.OK:
                raise _SourceFailedError(f"HTTP {response.status_code}")
            log.info("Downloading %s (%.0f MB), this once.", file.name, file.size / 1e6)
            with _progress_bar() as bar:
                task = bar.add_task(file.name, total=file.size)
                for block in response.iter_bytes():
                    data += block
                    if len(data) > file.size:
                        raise _SourceFailedError(f"it sent more than the file's {file.size} bytes")
                    bar.advance(task, len(block))
    # The last three come from a proxy or certificate setting in the environment that httpx cannot use.
    except (httpx.HTTPError, httpx.InvalidURL, ImportError, OSError, ValueError) as error:
        raise _SourceFailedError(str(error) or type(error).__name__) from error
    if not file.matches(bytes(data)):
        raise _SourceFailedError(f"its {len(data)} bytes do not have the pinned SHA-256 digest")
    return bytes(data)


def _progress_bar() -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TransferSpeedColumn()
    return Progress(
        *columns, TimeRemainingColumn(), console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False
    )


def _keep(data: bytes, path: Path) -> Path:
    partial = path.with_name(path.name + ".partial")  # the lock makes this name ours
    try:
        with partial.open("wb") as out:
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
