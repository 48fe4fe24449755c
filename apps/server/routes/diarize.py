"""`POST /v1/diarize`: an uploaded recording's meeting, which may be stored, and may report its progress."""

import asyncio
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from streamseg import Loss, Meeting, SettingsError, Source, StreamWarning

from ..admission.refusal import Refusal
from ..archive.documents import timestamp
from ..archive.sound import RATE, SoundRecorder
from ..protocols.query import query_of, query_values
from ..service import Service
from ..streams.connection import peer_of
from .bodies import received_file
from .meetings import format_of, new_id, rendered
from .upload_pipeline import check_length, transcribe
from .upload_warnings import warnings_of
from .uploads import in_turn, work_on_body

REPORT_EVERY_S = 0.5
_COUNTS = {"speakers": int, "min_speakers": int, "max_speakers": int}
_AUDIO = {"channel": int, "track": int, "split_channels": bool}
_SWITCHES = dict.fromkeys(("captions", "keep", "record", "progress"), bool)


class _Result(NamedTuple):
    content: bytes
    id: str | None


async def diarize(service: Service, request: Request) -> Response:
    upload = _Upload(service, request)
    service.upload_queue.check_room()
    work = work_on_body(service, request, received_file, upload.work)
    if not upload.switches.get("progress"):
        content, id = await work
        return rendered(content, upload.format, id)
    task, received = asyncio.create_task(work), asyncio.create_task(upload.received.wait())
    try:
        await asyncio.wait([task, received], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        task.cancel()
        raise
    finally:
        received.cancel()
    if not upload.received.is_set():
        await task  # This raises why the body was refused.
    return _Reports(_reports(service, request, upload, task), media_type="application/x-ndjson")


class _Upload:
    """The work on one recording. `stage` and `done`, its share of that stage, say how far it has come."""

    def __init__(self, service: Service, request: Request) -> None:
        query = query_of(request.scope)
        self.format, self.switches = format_of(request), query_values(query, _SWITCHES)
        if self.switches.get("progress") and self.format != "json":
            raise Refusal("query", "progress=1 ends with the meeting file.", "Leave out format.")
        self._counts, self._audio = query_values(query, _COUNTS), query_values(query, _AUDIO)
        self._service, self._warn = service, warnings_of(request).add
        self._hints = None
        if self.switches.get("captions"):
            self._hints = service.recognition.hints(query.get("language"), query.get("vocabulary"))
        try:
            self._title = Meeting().set_title(query.get("title")).title
        except SettingsError as error:
            raise Refusal.of("query", error) from None
        self.received = asyncio.Event()
        self.stage = "waiting"
        self.done: float | None = None

    async def work(self, path: Path) -> _Result:
        self.received.set()
        return await in_turn(self._service, path, None, lambda: self._process(path))

    async def _process(self, path: Path) -> _Result:
        meeting, id = await self._diarize(Source(path, **self._audio)), None
        meeting.title = self._title
        if self.switches.get("keep") or self.switches.get("record"):
            id = await self._store(meeting, path)
        return _Result(await asyncio.to_thread(meeting.render, self.format, "upload"), id)

    async def _diarize(self, source: Source) -> Meeting:
        def on_audio(start_s: float, samples: np.ndarray) -> None:
            check_length(source, start_s)
            self._report("diarizing", start_s + len(samples) / RATE, source.duration)

        self._report("diarizing", 0.0, None)
        if self._hints is not None:
            watching: dict[str, Any] = {"on_audio": on_audio, "on_progress": partial(self._report, "transcribing")}
            return await transcribe(self._service, source, self._hints, None, self._warn, **self._counts | watching)
        return await self._service.engine.diarize(source, **self._counts, on_audio=on_audio, on_warning=self._warn)

    async def _store(self, meeting: Meeting, path: Path) -> str | None:
        """The client gets its result even if there is no room to store it."""
        archive, id, keep = self._service.archive, new_id(), self.switches.get("keep", False)
        meeting.started = timestamp(datetime.now(UTC))
        self._report("storing", 0.0, None)
        sound = await self._encode(path, meeting.duration) if self.switches.get("record") else b""
        try:
            await archive.work(lambda: archive.meetings.add(id, meeting, keep=keep, sound=sound))
        except Refusal as refusal:
            self._warn(StreamWarning(code="archive_full", message=f"The meeting was not stored. {refusal}"))
            return None
        return id

    async def _encode(self, path: Path, duration_s: float) -> bytes:
        """The recording is read a second time, because diarizing may be far faster than encoding."""
        sound = SoundRecorder(lambda message: self._warn(StreamWarning(code="sound_lost", message=message)))
        try:
            async with Source(path, **self._audio) as source:
                position = 0
                async for chunk in source:
                    if isinstance(chunk, Loss):
                        position += chunk.samples
                    elif isinstance(chunk, np.ndarray):
                        await sound.room()
                        sound.add(source.offset + position / RATE, chunk.mean(axis=1) if chunk.ndim > 1 else chunk)
                        position += len(chunk)
                        self._report("storing", position / RATE, duration_s)
        finally:
            sound.end()
        await sound.task
        return bytes(sound.data)

    def _report(self, stage: str, done_s: float, total_s: float | None) -> None:
        self.stage, self.done = stage, round(min(done_s / total_s, 1.0), 3) if total_s else None


class _Reports(StreamingResponse):
    """The work itself sees its client leave, so this does not listen for that too."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.stream_response(send)


async def _reports(
    service: Service, request: Request, upload: _Upload, task: asyncio.Task[_Result]
) -> AsyncGenerator[bytes, None]:
    def line(stage: str, **fields: object) -> bytes:
        return msgspec.json.encode({"stage": stage, **fields}) + b"\n"

    try:
        with service.serving():
            while not task.done():
                yield line(upload.stage, done=upload.done)
                await asyncio.wait([task], timeout=REPORT_EVERY_S)
            try:
                content, id = task.result()
            except Refusal as refusal:
                service.count_refusal(refusal, peer_of(request.scope))
                yield line("failed", status=refusal.status, cause=refusal.cause, error=str(refusal))
            else:
                yield line("done", id=id, warnings=warnings_of(request).codes, meeting=msgspec.Raw(content.rstrip()))
    finally:
        task.cancel()
