"""Requests to a model hub through `huggingface_hub`'s client, with time limits and short causes of failure."""

import contextlib
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import filelock

from streamseg.models.catalogue import HUGGING_FACE, hub_address
from streamseg.retry import retry_delays

log = logging.getLogger(__name__)

CONNECT_S = 5.0
ANSWER_S = 20.0
"""This says how long a hub may stay silent or busy before a model that is needed is given up."""
_BUSY = {408, 429, 500, 502, 503, 504}
_Result = TypeVar("_Result")

# The library reads this as it loads. Without it, it asks the hub what to report about this machine.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


class HubError(Exception):
    """A hub did not yield a file, and the message is a clause that says why.

    `status` is None unless the hub answered with an error.
    """

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


class UnreachableError(HubError):
    """No other file of the same hub is worth asking for."""


def token_header(hub: str) -> dict[str, str]:
    """Return `HF_TOKEN` or the saved login, for Hugging Face alone.

    The client drops it at a redirect to another host.
    """
    from huggingface_hub import get_token

    token = get_token() if hub == HUGGING_FACE else None
    return {"Authorization": f"Bearer {token}"} if token else {}


def probe(hub: str, path: str, timeout_s: float, *, any_answer: bool = False) -> None:
    """Return once the hub offers the file, or with `any_answer` refuses it.

    The library alone would wait a minute for a hub that cannot be reached.
    """
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise UnreachableError("HF_HUB_OFFLINE is set")
    from huggingface_hub import get_session

    answers: queue.SimpleQueue[HubError | None] = queue.SimpleQueue()

    def ask() -> None:
        try:
            with _short_causes(hub):
                headers = token_header(hub) | {"Range": "bytes=0-0"}
                timeout = (CONNECT_S, timeout_s, timeout_s, timeout_s)
                with get_session().stream("GET", f"{hub_address(hub)}/{path}", headers=headers, timeout=timeout) as got:
                    got.raise_for_status()
            answers.put(None)
        except HubError as error:
            answers.put(error)

    def ask_in_time() -> None:
        threading.Thread(target=ask, daemon=True).start()  # No timeout covers the look-up of a name.
        try:
            error = answers.get(timeout=max(0.0, began + timeout_s - time.monotonic()))
        except queue.Empty:
            raise UnreachableError(f"{_host(hub)} did not answer in {timeout_s:g} s") from None
        if error and not (any_answer and error.status):
            timed_out = not error.status and time.monotonic() - began >= CONNECT_S
            raise UnreachableError(str(error)) if timed_out else error

    began = time.monotonic()
    while_busy(ask_in_time, timeout_s)


def while_busy(request: Callable[[], _Result], timeout_s: float) -> _Result:
    """Repeat a request for as long as the hub says that it is busy, up to `timeout_s`."""
    deadline, delays = time.monotonic() + timeout_s, retry_delays(0.25, 4)
    while True:
        try:
            return request()
        except HubError as error:
            delay_s = next(delays)
            if error.status not in _BUSY or time.monotonic() + delay_s >= deadline:
                raise
            time.sleep(delay_s)


@contextlib.contextmanager
def client(hub: str) -> Iterator[None]:
    """Use the library without its warnings, which tell of every retry and quote a mirror's password."""
    from huggingface_hub import logging as hub_logging

    before = hub_logging.get_verbosity()
    if "HF_HUB_VERBOSITY" not in os.environ:
        hub_logging.set_verbosity(logging.ERROR)
    try:
        with _short_causes(hub):
            yield
    finally:
        hub_logging.set_verbosity(before)


@contextlib.contextmanager
def _short_causes(hub: str) -> Iterator[None]:
    try:
        yield
    except HubError:
        raise
    except Exception as error:  # Which HTTP library's errors these are depends on its version.
        answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if answer is not None:
            hint = "; check HF_TOKEN" if answer.status_code == 401 and token_header(hub) else ""
            raise HubError(f"{_host(hub)} answered HTTP {answer.status_code}{hint}", answer.status_code) from error
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:200] or type(error).__name__
        raise HubError(f"{_host(hub)}: {cause}") from error


@contextlib.contextmanager
def turn_to_download(model: str, folder: Path) -> Iterator[None]:
    """Processes that start together take turns, so that the later ones find the model there."""
    lock = filelock.FileLock(folder / f"{model}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info("Waiting for another process to download the %s model.", model)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _host(hub: str) -> str:
    try:
        return urlsplit(hub_address(hub)).hostname or hub
    except ValueError:
        return hub
