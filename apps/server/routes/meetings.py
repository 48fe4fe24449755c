"""`GET /v1/streams/{name}/meeting`, `POST /v1/diarize` and `POST /v1/export`."""

import asyncio
import tempfile
from pathlib import Path
from typing import IO

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from streamseg import FORMATS, Source, Word
from streamseg.transcript.words import RecognisedWord

from ..admission.refusal import Refusal
from ..protocols.query import checked_name, query_of, query_values
from ..service import Service
from ..streams.connection import Connection
from .bodies import received_file
from .conversion import convert
from .upload_pipeline import check_length, transcribe
from .upload_warnings import warnings_of
from .uploads import until_client_leaves, work_on_body, work_on_upload

MAX_MEETING_BYTES = 32 << 20
"""Ten hours with their words take about 10 MiB."""
_COUNTS = {"speakers": int, "min_speakers": int, "max_speakers": int}
_AUDIO = {"channel": int, "track": int, "split_channels": bool}


class _Kept(msgspec.Struct):
    """A worker's meeting of a name. Several may have one, and the newest run counts."""

    started: float
    run: str
    file: msgspec.Raw


async def stream_meeting(service: Service, request: Request) -> Response:
    name, format = checked_name(request.path_params["name"]), _format(request)

    async def respond() -> Response:
        with tempfile.TemporaryFile() as file:
            run = await _write_newest(service, name, file)
            file.seek(0)
            done = (
                asyncio.to_thread(file.read) if format == "json" else convert(service.conversions, file, format, name)
            )
            response = _response(await done, format)
        response.headers["Streamseg-Run"] = run
        return response

    return await until_client_leaves(request, respond())


async def _write_newest(service: Service, name: str, file: IO[bytes]) -> str:
    """Returns the meeting's run."""
    answers = [await _own_meeting(service, name), *await service.peers.ask(f"/meeting/{name}")]
    if not any(answers):
        raise Refusal("missing", f"No stream {name} is running or has lately ended. /v1/streams lists those that run.")
    kept = max((msgspec.json.decode(data, type=_Kept) for data in answers if data), key=lambda kept: kept.started)
    await asyncio.to_thread(file.writelines, [kept.file, b"\n"])  # JSON within JSON has lost its line end
    return kept.run


async def send_own_meeting(service: Service, connection: Connection) -> None:
    await connection.accept()
    await connection.send((await _own_meeting(service, connection.scope["path_params"]["name"])).decode())


async def _own_meeting(service: Service, name: str) -> bytes:
    if (record := service.records.find(name)) is None:
        return b""

    def encode() -> bytes:
        return msgspec.json.encode(_Kept(record.started, record.run, msgspec.Raw(recorder.meeting().to_json())))

    async with service.reading_records:
        recorder = record.recorder.copy()
        return await asyncio.to_thread(encode)


async def diarize(service: Service, request: Request) -> Response:
    format, query = _format(request), query_of(request.scope)
    counts, audio = query_values(query, _COUNTS), query_values(query, _AUDIO)
    warn = warnings_of(request).add
    captions = query_values(query, {"captions": bool}).get("captions")
    recogniser = service.recognition.recogniser(query.get("language")) if captions else None

    async def hear(path: Path) -> Response:
        source, words = Source(path, **audio), list[RecognisedWord]()
        if recogniser:
            meeting = await transcribe(service, source, recogniser, words.extend, warn, **counts)
            meeting.words = [Word(word.word.strip(), word.start, word.end, word.speaker) for word in words]
        else:
            meeting = await service.engine.diarize(
                source, **counts, on_audio=lambda start_s, _: check_length(source, start_s), on_warning=warn
            )
        return _response(await asyncio.to_thread(meeting.render, format, "upload"), format)

    return await work_on_upload(service, request, hear)


async def export(service: Service, request: Request) -> Response:
    """A meeting file in another format. With it, a client can save a meeting that the server no longer has."""
    format, title = _format(request), query_of(request.scope).get("title") or "meeting"

    async def respond(path: Path) -> Response:
        if path.stat().st_size > MAX_MEETING_BYTES:
            raise Refusal("size", f"The meeting is over {MAX_MEETING_BYTES >> 20} MiB. Use `streamseg export`.")
        with path.open("rb") as file:
            return _response(await convert(service.conversions, file, format, title), format)

    return await work_on_body(service, request, received_file, respond)


def _format(request: Request) -> str:
    if (format := query_of(request.scope).get("format") or "json") not in FORMATS:
        raise Refusal("query", f"format is {format[:32]!r}. Give one of {', '.join(FORMATS)}.")
    return format


def _response(content: bytes, format: str) -> Response:
    headers = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}
    return Response(content, headers=headers, media_type=FORMATS[format].media_type)
