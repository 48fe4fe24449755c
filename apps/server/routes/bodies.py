"""Receives a request's body, a file or a form with one, within its limits.

A file is kept without a name, so a decoder gets its bytes alone and may open nothing.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path, PosixPath
from typing import IO

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from ..admission.refusal import Refusal
from ..admission.upload_space import Claim
from ..service import Service

MAX_UPLOAD_BYTES = 512 << 20
UPLOAD_WAIT_S = 900.0
"""The whole body must arrive in this time, or a very slow sender would keep its space for ever."""
MAX_FIELDS = 64
MAX_FIELD_BYTES = 4 << 20
"""A field can hold ten seconds of 48 kHz 24-bit stereo in base64."""


@contextlib.asynccontextmanager
async def received_file(service: Service, request: Request) -> AsyncIterator[Path]:
    if _is_form(request):
        raise Refusal("audio", "The body is a form.", "Send the file itself, as `curl --data-binary @FILE` does.")
    with service.uploads.claim() as claim, tempfile.TemporaryFile() as file:
        async with contextlib.aclosing(_chunks(request, service.settings.idle_timeout, claim)) as chunks:
            async for chunk in chunks:
                await asyncio.to_thread(file.write, chunk)
        yield await _path_of(file)


@contextlib.asynccontextmanager
async def received_form(service: Service, request: Request) -> AsyncIterator[tuple[FormData, Path]]:
    """The form, and the file in its part `file`."""
    if not _is_form(request):
        raise Refusal("form", "The body is not a form.", "Send multipart/form-data, as `curl -F file=@FILE` does.")
    with service.uploads.claim() as claim:
        try:
            async with contextlib.aclosing(_chunks(request, service.settings.idle_timeout, claim)) as chunks:
                form = await _FormParser(request, chunks, claim).parse()
        except (MultiPartException, ValueError) as error:
            limits = f"Send one file, and up to {MAX_FIELDS} fields of {MAX_FIELD_BYTES >> 20} MiB."
            raise Refusal("form", f"The form cannot be read: {str(error).rstrip('.')}.", limits) from None
        try:
            if not isinstance(upload := form.get("file"), UploadFile):
                raise Refusal(
                    "form", "The form has no file.", "Send it in the part `file`, as `curl -F file=@FILE` does."
                )
            yield form, await _path_of(upload.file)
        finally:
            await form.close()


@contextlib.asynccontextmanager
async def as_file(data: bytes) -> AsyncIterator[Path]:
    """Use this for a file that came inside a form's field."""
    with tempfile.TemporaryFile() as file:
        await asyncio.to_thread(file.write, data)
        yield await _path_of(file)


class _UploadPath(PosixPath):
    """A `Source` calls the file by this label, because its path means nothing to a client."""

    label = "The upload"


class _FormParser(MultiPartParser):
    """A form's fields stay in memory while its upload waits, so they are counted."""

    spool_max_size = 1 << 16

    def __init__(self, request: Request, chunks: AsyncGenerator[bytes, None], claim: Claim) -> None:
        super().__init__(request.headers, chunks, max_files=1, max_fields=MAX_FIELDS, max_part_size=MAX_FIELD_BYTES)
        self._claim = claim

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._current_part.file is None:
            self._claim.add(memory=end - start)
        super().on_part_data(data, start, end)


async def _chunks(request: Request, idle_s: float, claim: Claim) -> AsyncGenerator[bytes, None]:
    if (stated := request.headers.get("content-length", "")).isdecimal():
        _check_size(int(stated[:20]))
    clock = asyncio.get_running_loop().time
    deadline = clock() + UPLOAD_WAIT_S
    try:
        async with contextlib.aclosing(request.stream()) as chunks:
            while chunk := await asyncio.wait_for(anext(chunks), min(idle_s, deadline - clock())):
                _check_size(claim.disk + len(chunk))
                claim.add(disk=len(chunk))
                yield chunk
    except TimeoutError:
        limits = f"Send it within {UPLOAD_WAIT_S:g} s, without a pause of {idle_s:g} s."
        raise Refusal("idle", "The upload is too slow.", limits) from None
    except ClientDisconnect:
        raise Refusal("gone", "The client left during its upload.") from None


async def _path_of(file: IO[bytes]) -> Path:
    def flushed() -> int:
        descriptor = file.fileno()  # This moves a form's small file from memory to the disk.
        file.seek(0)
        return descriptor

    return _UploadPath(f"/dev/fd/{await asyncio.to_thread(flushed)}")


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise Refusal("size", f"The upload is over {MAX_UPLOAD_BYTES >> 20} MiB.", "Send its sound alone, compressed.")
