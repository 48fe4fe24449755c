"""A request whose body is a file, or a form with one: its limits, its place among the uploads, and its refusals.

A file is kept without a name, so a decoder gets its bytes alone and may open nothing. The work on it is cancelled if
the client leaves or the server stops.
"""

import asyncio
import contextlib
import re
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import IO, TypeVar

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from streamseg import DeviceError, SettingsError, SourceError, VoiceError

from .connection import first_of
from .peers import Count
from .refusal import Refusal
from .service import DEVICE_FAILED, Service

MAX_UPLOAD_BYTES = 512 << 20
MAX_UPLOADS = 2
UPLOAD_WAIT_S = 900.0
"""For the whole body to arrive, or a trickle would keep its place for ever."""
MAX_FIELDS = 64
MAX_FIELD_BYTES = 4 << 20
"""Ten seconds of 48 kHz 24-bit stereo, in base64."""
_NAMELESS_PATH = re.compile(r"'/dev/fd/\d+'")
_Result = TypeVar("_Result")
_Body = TypeVar("_Body")


async def work_on_upload(service: Service, request: Request, work: Callable[[Path], Awaitable[_Result]]) -> _Result:
    if _is_form(request):
        raise Refusal("audio", "The body is a form. Send the file itself, as `curl --data-binary @FILE` does.")
    return await _work_on(service, request, _received_file, work)


async def work_on_form(
    service: Service, request: Request, work: Callable[[FormData, Path], Awaitable[_Result]]
) -> _Result:
    """`work` gets the form and the file in its part `file`."""
    if not _is_form(request):
        raise Refusal("form", "The body is not a form. Send multipart/form-data, as `curl -F file=@FILE` does.")
    return await _work_on(service, request, _received_form, lambda body: work(*body))


@contextlib.asynccontextmanager
async def as_file(data: bytes) -> AsyncIterator[Path]:
    """For a file that came inside a field."""
    with tempfile.TemporaryFile() as file:
        await asyncio.to_thread(file.write, data)
        yield await _path_of(file)


async def _work_on(
    service: Service,
    request: Request,
    received: Callable[[Request, AsyncGenerator[bytes, None]], contextlib.AbstractAsyncContextManager[_Body]],
    work: Callable[[_Body], Awaitable[_Result]],
) -> _Result:
    service.check_running()
    if (stated := request.headers.get("content-length", "")).isdecimal():
        _check_size(int(stated[:20]))
    if service.peers.total(Count.UPLOADS) >= MAX_UPLOADS:
        raise Refusal("full", f"The server takes {MAX_UPLOADS} uploads at a time. Try again later.")
    results: list[_Result] = []

    async def work_on(body: _Body) -> None:
        try:
            results.append(await work(body))
        except SourceError as error:
            raise Refusal("audio", _reason(error)) from None
        except VoiceError as error:
            raise Refusal("sample", _reason(error)) from None
        except SettingsError as error:
            raise Refusal("query", _reason(error)) from None
        except DeviceError:
            raise Refusal("stopping", DEVICE_FAILED) from None

    async def receive_and_work() -> None:
        async with (
            contextlib.aclosing(_chunks(request, service.settings.idle_timeout)) as chunks,
            received(request, chunks) as body,
        ):
            await first_of(work_on(body), _refuse_when_gone(request))

    with service.serving(), service.uploading():
        try:
            await first_of(receive_and_work(), service.refuse_when_stopping())
        except OSError as error:
            raise Refusal("full", f"The server cannot keep the upload: {error.strerror}. Try again later.") from None
    return results[0]


@contextlib.asynccontextmanager
async def _received_file(request: Request, chunks: AsyncGenerator[bytes, None]) -> AsyncIterator[Path]:
    with tempfile.TemporaryFile() as file:
        async for chunk in chunks:
            await asyncio.to_thread(file.write, chunk)
        yield await _path_of(file)


@contextlib.asynccontextmanager
async def _received_form(request: Request, chunks: AsyncGenerator[bytes, None]) -> AsyncIterator[tuple[FormData, Path]]:
    parser = MultiPartParser(request.headers, chunks, max_files=1, max_fields=MAX_FIELDS, max_part_size=MAX_FIELD_BYTES)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        limits = f"Send one file, and up to {MAX_FIELDS} fields of {MAX_FIELD_BYTES >> 20} MiB."
        raise Refusal("form", f"The form cannot be read: {str(error).rstrip('.')}. {limits}") from None
    try:
        if not isinstance(upload := form.get("file"), UploadFile):
            raise Refusal("form", "The form has no file. Send it in the part `file`, as `curl -F file=@FILE` does.")
        yield form, await _path_of(upload.file)
    finally:
        await form.close()


async def _chunks(request: Request, idle_s: float) -> AsyncGenerator[bytes, None]:
    clock, size = asyncio.get_running_loop().time, 0
    deadline = clock() + UPLOAD_WAIT_S
    try:
        async with contextlib.aclosing(request.stream()) as chunks:
            while chunk := await asyncio.wait_for(anext(chunks), min(idle_s, deadline - clock())):
                _check_size(size := size + len(chunk))
                yield chunk
    except TimeoutError:
        limits = f"Send it within {UPLOAD_WAIT_S:g} s, without a pause of {idle_s:g} s."
        raise Refusal("idle", f"The upload is too slow. {limits}") from None
    except ClientDisconnect:
        raise Refusal("gone", "The client left during its upload.") from None


async def _path_of(file: IO[bytes]) -> Path:
    def flushed() -> int:
        descriptor = file.fileno()  # this moves a form's small file from memory to the disk
        file.seek(0)
        return descriptor

    return Path(f"/dev/fd/{await asyncio.to_thread(flushed)}")


async def _refuse_when_gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise Refusal("gone", "The client left before its answer was ready.")


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


def _reason(error: Exception) -> str:
    """Without the server's own path, and without advice about the command line's flags."""
    return _NAMELESS_PATH.sub("The upload", str(error)).partition(" For headerless")[0]


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise Refusal("size", f"The upload is over {MAX_UPLOAD_BYTES >> 20} MiB. Send its sound alone, compressed.")
