"""`GET /v1/streams/{name}/meeting` and `POST /v1/diarize`."""

import asyncio
import contextlib
import tempfile
from pathlib import Path
from typing import IO

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from streamseg import (
    DeviceError,
    Meeting,
    SettingsError,
    Source,
    SourceError,
    StreamWarning,
    Turn,
    Word,
)

from ..export.formats import FORMATS, render
from ..export.page import POLICY
from .connection import Connection, first_of
from .peers import Count
from .query import checked_name, query_of, query_values
from .refusal import Refusal
from .service import DEVICE_FAILED, Service

MAX_UPLOAD_BYTES = 512 << 20
MAX_UPLOAD_S = 4 * 3600.0
"""Of audio."""
MAX_UPLOADS = 2
UPLOAD_WAIT_S = 900.0
"""For the whole body to arrive, or a trickle would keep its place for ever."""
_COUNTS = {"speakers": int, "min_speakers": int, "max_speakers": int}
_AUDIO = {"channel": int, "track": int, "split_channels": bool}


class _Kept(msgspec.Struct):
    """A worker's meeting of a name. Several may have one, and the newest run counts."""

    started: float
    duration: float
    turns: list[Turn]
    names: dict[str, str]
    words: list[Word]


async def stream_meeting(service: Service, request: Request) -> Response:
    name, format = checked_name(request.path_params["name"]), _format(request)
    answers = [await _own_meeting(service, name), *await service.peers.ask(f"/meeting/{name}")]
    if not any(answers):
        raise Refusal("missing", f"No stream {name} is running or has lately ended. /v1/streams lists those that run.")

    def newest() -> Response:
        kept = max((msgspec.json.decode(data, type=_Kept) for data in answers if data), key=lambda kept: kept.started)
        return _response(Meeting(kept.duration, kept.turns, kept.names, kept.words), format, name)

    async with service.exporting:
        return await asyncio.to_thread(newest)


async def send_own_meeting(service: Service, connection: Connection) -> None:
    await connection.accept()
    await connection.send((await _own_meeting(service, connection.scope["path_params"]["name"])).decode())


async def _own_meeting(service: Service, name: str) -> bytes:
    if (record := service.records.find(name)) is None:
        return b""

    def encode() -> bytes:
        meeting = recorder.meeting()
        return msgspec.json.encode(_Kept(record.started, meeting.duration, meeting.turns, meeting.names, meeting.words))

    async with service.exporting:
        recorder = record.recorder.copy()
        return await asyncio.to_thread(encode)


async def diarize(service: Service, request: Request) -> Response:
    """The body goes to a file without a name. The decoder gets its bytes alone, and may open nothing."""
    service.check_running()
    format, query = _format(request), query_of(request.scope)
    counts, audio = query_values(query, _COUNTS), query_values(query, _AUDIO)
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise Refusal("audio", "The body is a form. Send the file itself, as `curl --data-binary @FILE` does.")
    if (stated := request.headers.get("content-length", "")).isdecimal():
        _check_size(int(stated[:20]))
    if service.peers.total(Count.UPLOADS) >= MAX_UPLOADS:
        raise Refusal("full", f"The server takes {MAX_UPLOADS} uploads at a time. Try again later.")
    warnings: list[StreamWarning] = []
    meeting = Meeting()

    async def hear(file: IO[bytes]) -> None:
        nonlocal meeting
        await _receive(request, file, service.settings.idle_timeout)
        path = Path(f"/dev/fd/{file.fileno()}")

        def check_length(start_s: float, _: object) -> None:
            if max(start_s, source.duration or 0) > MAX_UPLOAD_S:
                raise Refusal("size", f"The recording is over {MAX_UPLOAD_S / 3600:g} hours long. Send it in parts.")

        async def work() -> None:
            nonlocal meeting
            meeting = await service.engine.diarize(source, **counts, on_audio=check_length, on_warning=warnings.append)

        try:
            source = Source(path, **audio)
            await first_of(work(), _refuse_when_gone(request))
        except (SourceError, SettingsError) as error:
            reason = str(error).replace(f"'{path}'", "The upload").partition(" For headerless")[0]
            raise Refusal("audio" if isinstance(error, SourceError) else "query", reason) from None
        except DeviceError:
            raise Refusal("stopping", DEVICE_FAILED) from None

    with service.serving(), service.uploading():
        try:
            with tempfile.TemporaryFile() as file:
                await first_of(hear(file), service.refuse_when_stopping())
        except OSError as error:
            raise Refusal("full", f"The server cannot keep the upload: {error.strerror}. Try again later.") from None
        async with service.exporting:
            response = await asyncio.to_thread(_response, meeting, format, "upload")
    if warnings:
        response.headers["Streamseg-Warnings"] = ", ".join(dict.fromkeys(warning.code for warning in warnings))
    return response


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
    raise Refusal("gone", "The client left before its meeting was ready.")


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise Refusal("size", f"The upload is over {MAX_UPLOAD_BYTES >> 20} MiB. Send its sound alone, compressed.")


def _format(request: Request) -> str:
    if (format := query_of(request.scope).get("format") or "json") not in FORMATS:
        raise Refusal("query", f"format is {format[:32]!r}. Give one of {', '.join(FORMATS)}.")
    return format


def _response(meeting: Meeting, format: str, title: str) -> Response:
    headers = {"Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'"}
    return Response(render(meeting, format, title), headers=headers, media_type=FORMATS[format].media_type)
