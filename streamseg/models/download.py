"""Fetch a model into a folder. A file gets its name only once it is whole and has the pinned digest."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

from rich import progress
from rich.console import Console

from streamseg.models import hub
from streamseg.models.catalogue import MODELS, MissingModelError, ModelFile, file_names, find_published
from streamseg.text import printable, redact

log = logging.getLogger(__name__)

RETRY_WAIT_S = 1.0
_MOST_FAILURES = 5
"""A download is given up after this many connections in a row that got no further than an earlier one."""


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
    """Return the file's bytes. `hf_hub_download` cannot be used, as it needs headers that only Hugging Face sends."""
    log.info("Downloading %s (%.0f MB), this once.", file.name, file.size / 1e6)
    data, furthest, failures = bytearray(), 0, 0
    with _progress_bar(file) as show:
        while True:
            try:
                hub.while_busy(lambda: _fetch_rest(file, data, show), timeout_s)
                break
            except hub.HubError as error:
                if error.status:
                    raise
                furthest, failures = max(furthest, len(data)), 0 if len(data) > furthest else failures + 1
                if failures == _MOST_FAILURES:
                    raise hub.HubError(f"the connection keeps breaking: {error}") from error
                time.sleep(RETRY_WAIT_S)
    if len(data) > file.size:
        raise hub.HubError(f"it sent more than the file's {file.size} bytes")
    if not file.matches(whole := bytes(data)):
        raise hub.HubError(f"its {len(data)} bytes do not have the pinned SHA-256 digest")
    return whole


def _fetch_rest(file: ModelFile, data: bytearray, show: Callable[[int], None]) -> None:
    """Append what `data` lacks, or fill it afresh if the server cannot resume. Stop if it outgrows the file."""
    from huggingface_hub import constants, get_session

    headers = hub.token_header(file.hub) | {"Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={len(data)}-"} if 0 < len(data) < file.size else {}
    timeout_s = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with hub.client(file.hub), get_session().stream("GET", file.url, headers=headers, timeout=timeout_s) as response:
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            data.clear()
        for block in response.iter_bytes():
            data += block
            show(len(data))
            if len(data) > file.size:
                return


@contextlib.contextmanager
def _progress_bar(file: ModelFile) -> Iterator[Callable[[int], None]]:
    """Yield a function that shows how many bytes have come, if standard error is a terminal."""
    columns = progress.TextColumn(file.name), progress.BarColumn(), progress.DownloadColumn()
    is_shown = sys.stderr is not None and sys.stderr.isatty()
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False, disable=not is_shown) as bar:
        task = bar.add_task("", total=file.size)
        yield lambda count: bar.update(task, completed=count)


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
