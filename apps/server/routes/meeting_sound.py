"""`GET /v1/meetings/{id}/audio`, and `POST /v1/meetings/{id}/remember`, which learns a voice from that sound."""

import asyncio
import re
from collections.abc import AsyncIterator
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from streamseg import SettingsError, check_speaker_name

from ..admission.refusal import Refusal
from ..archive.edits import Patch, Rename
from ..protocols.query import query_of, query_values
from ..service import Service
from .bodies import as_file, received_file
from .live_meetings import Remember, catch_up, read_meeting, tell_stream
from .meetings import edit_meeting, new_id
from .uploads import in_turn, work_on_body

READ_BYTES = 1 << 20
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})|bytes=-([0-9]{1,18})")


async def audio(service: Service, request: Request) -> Response:
    id, meetings = request.path_params["id"], service.archive.meetings
    await catch_up(service, id)
    size = await asyncio.to_thread(meetings.sound_size, id)
    start, end, status, headers = 0, size, 200, {"Accept-Ranges": "bytes"}
    if asked := _RANGE.fullmatch(request.headers.get("range", "")):  # HTTP lets a server ignore any other form.
        first, last, tail = asked.groups()
        start, end = max(size - int(tail), 0) if tail else int(first), min(int(last) + 1, size) if last else size
        if start >= end:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{size}"
    headers["Content-Length"] = str(end - start)

    async def chunks() -> AsyncIterator[bytes]:
        for at in range(start, end, READ_BYTES) if request.method == "GET" else ():
            yield await asyncio.to_thread(meetings.sound, id, at, min(at + READ_BYTES, end))

    return StreamingResponse(chunks(), status, headers, "audio/ogg")


async def remember(service: Service, request: Request) -> Response:
    """A running stream knows the voice. After the end it is learnt from the body, or else from the recorded sound."""
    service.guard.check_voices(request.scope)
    id, query, archive = request.path_params["id"], query_of(request.scope), service.archive
    replace = query_values(query, {"replace": bool}).get("replace", False)
    summary, document = await read_meeting(service, id)
    meeting = await archive.work(document.meeting)
    try:
        name, speaker = check_speaker_name(query.get("name", "")), meeting.ids_of(query.get("speaker", ""))[0]
    except SettingsError as error:
        raise Refusal.of("query", error) from None
    if summary.running:
        if refusal := await tell_stream(service, id, Remember(speaker, name, replace)):
            raise refusal
        return JSONResponse({"name": name, "speech": meeting.talk_time[speaker]})

    async def enrol(path: Path) -> float:
        enroll = service.engine.enroll
        return await in_turn(
            service, path, None, lambda: enroll(name, path, meeting=meeting, speaker=speaker, replace=replace)
        )

    async def from_body_or_archive(path: Path) -> float:
        if path.stat().st_size:
            return await enrol(path)
        size = await asyncio.to_thread(archive.meetings.sound_size, id)
        async with as_file(await asyncio.to_thread(archive.meetings.sound, id, 0, size)) as recorded:
            return await enrol(recorded)

    speech_s = await work_on_body(service, request, received_file, from_body_or_archive)
    await edit_meeting(service, id, Patch([Rename(speaker, name)], new_id()))
    return JSONResponse({"name": name, "speech": speech_s})
