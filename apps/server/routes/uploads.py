"""The work on an uploaded recording. It waits its turn once the whole body is there, so a slow sender holds none.

It is cancelled if the client leaves or the server stops.
"""

import contextlib
import os
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from starlette.datastructures import FormData
from starlette.requests import Request

from streamseg import AudioFormat, DeviceError, SettingsError, Source, SourceError, UnknownFormatError, VoiceError

from ..admission.refusal import Refusal
from ..service import DEVICE_FAILED, Service
from ..streams.connection import first_of
from .bodies import received_file, received_form

BYTES_PER_S = 4000
"""The guess for a recording that states no length, as a browser's does not: 32 kbit/s."""
_Result = TypeVar("_Result")
_Body = TypeVar("_Body")


async def work_on_upload(
    service: Service, request: Request, work: Callable[[Path], Awaitable[_Result]], format: AudioFormat | None = None
) -> _Result:
    """`format` describes a headerless file."""
    service.upload_queue.check_room()
    return await work_on_body(
        service, request, received_file, lambda path: in_turn(service, path, format, lambda: work(path))
    )


async def work_on_form(
    service: Service, request: Request, prepare: Callable[[FormData], Awaitable[Callable[[Path], Awaitable[_Result]]]]
) -> _Result:
    """`prepare` checks the form before any wait, and returns the work for the file in its part `file`."""

    async def work_on(body: tuple[FormData, Path]) -> _Result:
        form, path = body
        work = await prepare(form)
        return await in_turn(service, path, None, lambda: work(path))

    service.upload_queue.check_room()
    return await work_on_body(service, request, received_form, work_on)


async def work_on_body(
    service: Service,
    request: Request,
    received: Callable[[Service, Request], contextlib.AbstractAsyncContextManager[_Body]],
    work: Callable[[_Body], Coroutine[Any, Any, _Result]],
) -> _Result:
    """Receive the body, and do `work` on it for as long as somebody waits for the result."""
    results: list[_Result] = []

    async def receive_and_work() -> None:
        async with received(service, request) as body:
            results.append(await until_client_leaves(request, work(body)))

    service.check_running()
    with service.serving():
        try:
            await first_of(receive_and_work(), service.refuse_when_stopping())
        except OSError as error:
            raise Refusal("full", f"The server cannot keep a file: {error.strerror}.", "Try again later.") from None
    return results[0]


async def until_client_leaves(request: Request, work: Coroutine[Any, Any, _Result]) -> _Result:
    """The request's body must have been read."""
    results: list[_Result] = []

    async def keep_result() -> None:
        results.append(await work)

    await first_of(keep_result(), _refuse_when_gone(request))
    return results[0]


async def in_turn(
    service: Service, path: Path, format: AudioFormat | None, work: Callable[[], Awaitable[_Result]]
) -> _Result:
    try:
        async with service.probing:
            length_s = await _length_s(path, format)
        async with service.upload_queue.turn(length_s):
            return await work()
    except UnknownFormatError as error:
        raise Refusal.of("audio", error, "Send a media file, such as WAV, MP3 or MP4.") from None
    except SourceError as error:
        raise Refusal.of("audio", error) from None
    except VoiceError as error:
        raise Refusal.of("sample", error) from None
    except SettingsError as error:
        raise Refusal.of("query", error) from None
    except DeviceError:
        raise Refusal("stopping", *DEVICE_FAILED) from None


async def _length_s(path: Path, format: AudioFormat | None) -> float:
    """A file that cannot be opened counts as short, so that the work soon tells its client why."""
    try:
        async with Source(path, format=format) as source:
            return source.duration or path.stat().st_size / BYTES_PER_S
    except SourceError:
        return 0.0
    finally:
        os.lseek(int(path.name), 0, os.SEEK_SET)  # On macOS, all who open /dev/fd/N share one position.


async def _refuse_when_gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise Refusal("gone", "The client left before its answer was ready.")
