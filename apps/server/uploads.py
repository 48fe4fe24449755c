"""A request whose body is a file: its limits, its place among the uploads, and its refusals."""

import asyncio
import contextlib
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import IO, TypeVar

from starlette.requests import ClientDisconnect, Request

from streamseg import DeviceError, SettingsError, SourceError

from .connection import first_of
from .peers import Count
from .refusal import Refusal
from .service import DEVICE_FAILED, Service

MAX_UPLOAD_BYTES = 512 << 20
MAX_UPLOADS = 2
UPLOAD_WAIT_S = 900.0
"""For the whole body to arrive, or a trickle would keep its place for ever."""
_Result = TypeVar("_Result")


async def work_on_upload(service: Service, request: Request, work: Callable[[Path], Awaitable[_Result]]) -> _Result:
    """The body goes to a file without a name, so a decoder gets its bytes alone and may open nothing.

    `work` is cancelled if the client leaves or the server stops.
    """
    service.check_running()
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise Refusal("audio", "The body is a form. Send the file itself, as `curl --data-binary @FILE` does.")
    if (stated := request.headers.get("content-length", "")).isdecimal():
        _check_size(int(stated[:20]))
    if service.peers.total(Count.UPLOADS) >= MAX_UPLOADS:
        raise Refusal("full", f"The server takes {MAX_UPLOADS} uploads at a time. Try again later.")
    results: list[_Result] = []

    async def work_on(path: Path) -> None:
        try:
            results.append(await work(path))
        except (SourceError, SettingsError) as error:
            reason = str(error).replace(f"'{path}'", "The upload").partition(" For headerless")[0]
            raise Refusal("audio" if isinstance(error, SourceError) else "query", reason) from None
        except DeviceError:
            raise Refusal("stopping", DEVICE_FAILED) from None

    async def receive_and_work(file: IO[bytes]) -> None:
        await _receive(request, file, service.settings.idle_timeout)
        await first_of(work_on(Path(f"/dev/fd/{file.fileno()}")), _refuse_when_gone(request))

    with service.serving(), service.uploading():
        try:
            with tempfile.TemporaryFile() as file:
                await first_of(receive_and_work(file), service.refuse_when_stopping())
        except OSError as error:
            raise Refusal("full", f"The server cannot keep the upload: {error.strerror}. Try again later.") from None
    return results[0]


async def _receive(request: Request, file: IO[bytes], idle_s: float) -> None:
    try:
        async with asyncio.timeout(UPLOAD_WAIT_S), contextlib.aclosing(request.stream()) as chunks:
            while chunk := await asyncio.wait_for(anext(chunks), idle_s):
                _check_size(file.tell() + len(chunk))
                await asyncio.to_thread(file.write, chunk)
    except TimeoutError:
        limits = f"Send it within {UPLOAD_WAIT_S:g} s, without a pause of {idle_s:g} s."
        raise Refusal("idle", f"The upload is too slow. {limits}") from None
    except ClientDisconnect:
        raise Refusal("gone", "The client left during its upload.") from None
    await asyncio.to_thread(file.seek, 0)


async def _refuse_when_gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise Refusal("gone", "The client left before its answer was ready.")


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise Refusal("size", f"The upload is over {MAX_UPLOAD_BYTES >> 20} MiB. Send its sound alone, compressed.")
