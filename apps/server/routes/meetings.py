"""`/v1/meetings`, `GET /v1/streams/{name}/meeting` and `POST /v1/export`."""

import asyncio
import secrets
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from streamseg import FORMATS, Meeting, SettingsError

from ..admission.refusal import Refusal
from ..archive.edits import Edit, Id, Keep, Merge, Patch, Rename, Undo
from ..archive.meetings import Stored, checked
from ..protocols.query import checked_name, query_of, query_values
from ..service import Service
from .bodies import received_file
from .conversion import convert
from .live_meetings import catch_up, live_meeting, newest_id, read_meeting, tell_stream
from .uploads import until_client_leaves, work_on_body

MAX_MEETING_BYTES = 32 << 20
"""Ten hours with their words take about 10 MiB."""
MAX_PATCH_BYTES = 1 << 20
PAGE_MEETINGS = 50
MAX_PAGE_MEETINGS = 1000


async def meetings(service: Service, request: Request) -> Response:
    return await (_add if request.method == "POST" else _list)(service, request)


async def meeting(service: Service, request: Request) -> Response:
    respond = {"PATCH": _edit, "DELETE": _delete}.get(request.method, _read)
    return await respond(service, request, request.path_params["id"])


async def stream_meeting(service: Service, request: Request) -> Response:
    return await _read(service, request, await newest_id(service, checked_name(request.path_params["name"])))


async def export(service: Service, request: Request) -> Response:
    """A meeting file in another format. With it, a client can save a meeting that the server does not have."""
    format, title = format_of(request), query_of(request.scope).get("title") or "meeting"

    async def respond(path: Path) -> Response:
        _check_size(path)
        with path.open("rb") as file:
            return rendered(await convert(service.conversions, file, format, title), format)

    return await work_on_body(service, request, received_file, respond)


def format_of(request: Request) -> str:
    if (format := query_of(request.scope).get("format") or "json") not in FORMATS:
        raise Refusal("query", f"format is {format[:32]!r}.", f"Give one of {', '.join(FORMATS)}.")
    return format


def rendered(content: bytes, format: str, id: str | None = None) -> Response:
    headers = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}
    return Response(content, 200, headers | ({"Streamseg-Run": id} if id else {}), FORMATS[format].media_type)


def new_id() -> str:
    return secrets.token_hex(8)


async def _list(service: Service, request: Request) -> Response:
    query = query_of(request.scope)
    stream, words, before = (query.get(key, "").strip() for key in ("stream", "q", "before"))
    if not 1 <= (limit := query_values(query, {"limit": int}).get("limit", PAGE_MEETINGS)) <= MAX_PAGE_MEETINGS:
        raise Refusal("query", f"limit is {limit}.", f"Give 1 to {MAX_PAGE_MEETINGS}, and use before for more.")
    await catch_up(service)
    found = await asyncio.to_thread(
        service.archive.meetings.find, stream and checked_name(stream), words, before, limit
    )
    return rendered(msgspec.json.encode({"meetings": found}), "json")


async def _add(service: Service, request: Request) -> Response:
    archive, query = service.archive, query_of(request.scope)
    try:
        id = msgspec.convert(query.get("id") or new_id(), Id)
    except msgspec.ValidationError:
        raise Refusal("query", "id is not usable.", "Give 1 to 64 of A-Z, a-z, 0-9, _ and -.") from None

    def store(path: Path) -> Response:
        try:
            meeting = Meeting.from_json(path.read_bytes(), "The upload")
            meeting.title = meeting.title or Meeting().set_title(query.get("title")).title
        except SettingsError as error:
            raise Refusal.of("meeting", error) from None
        meeting.started = meeting.started or query.get("started") or None
        is_new = archive.meetings.add(id, meeting, keep=True)
        summary = msgspec.json.encode(archive.meetings.read(id).summary)
        return Response(summary, 201 if is_new else 200, media_type="application/json")

    async def respond(path: Path) -> Response:
        _check_size(path)
        return await archive.work(lambda: store(path))

    return await work_on_body(service, request, received_file, respond)


async def _read(service: Service, request: Request, id: str) -> Response:
    format_of(request)
    return await until_client_leaves(request, _respond(service, request, id))


async def _respond(service: Service, request: Request, id: str) -> Response:
    format, stored = format_of(request), await read_meeting(service, id)
    if query_values(query_of(request.scope), {"view": bool}).get("view"):
        return rendered(await service.archive.work(lambda: _view(stored)), "json", id)
    content = bytes(stored.document.file) + b"\n"
    if format != "json":
        with tempfile.TemporaryFile() as file:
            await asyncio.to_thread(file.write, content)
            title = stored.summary.stream or stored.summary.title or "upload"
            content = await convert(service.conversions, file, format, title)
    return rendered(content, format, id)


def _view(stored: Stored) -> bytes:
    """Return all that a page needs to show a meeting as its downloads do."""
    meeting = stored.document.meeting()
    paragraphs = [paragraph._asdict() for paragraph in meeting.paragraphs]
    view = {"summary": stored.summary, "meeting": stored.document.file, "labels": meeting.labels}
    return msgspec.json.encode(view | {"paragraphs": paragraphs})


async def _edit(service: Service, request: Request, id: str) -> Response:
    async def respond(path: Path) -> Response:
        if path.stat().st_size > MAX_PATCH_BYTES:
            raise Refusal("size", f"The edits are over {MAX_PATCH_BYTES >> 20} MiB.", "Send them in parts.")
        try:
            patch = msgspec.json.decode(path.read_bytes(), type=Patch)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            example = '{"edits": [{"op": "rename", "speaker": "S1", "name": "Ada"}]}'
            raise Refusal(
                "edit", f"The edits are not usable: {str(error)[:200]}.", f"Send JSON as {example}."
            ) from None
        patch = replace(patch, id=patch.id or new_id())
        can_undo = await edit_meeting(service, id, patch)
        response = await _respond(service, request, id)
        if can_undo:
            response.headers["Streamseg-Edit"] = patch.id
        return response

    format_of(request)
    return await work_on_body(service, request, received_file, respond)


async def edit_meeting(service: Service, id: str, patch: Patch) -> bool:
    """Apply the patch, and return whether it can be undone. A change that a running stream has received cannot be."""
    archive, live = service.archive, await live_meeting(service, id)
    relabels = [edit for edit in patch.edits if isinstance(edit, Rename | Merge)]
    if live and not live.in_archive and (len(relabels) < len(patch.edits) or not live.summary.running):
        raise archive.trouble or Refusal("conflict", "This stream is not stored.", "Only rename or merge its speakers.")
    repeated = live and live.in_archive and await asyncio.to_thread(archive.meetings.has_patch, id, patch.id)
    if live and live.summary.running and relabels and not repeated:
        document = (await read_meeting(service, id)).document
        rest: list[Edit | Keep | Undo] = [edit for edit in patch.edits if isinstance(edit, Keep | Undo)]
        for edit in await archive.work(lambda: checked(document.meeting(), patch)):
            if not isinstance(edit, Rename | Merge) or await tell_stream(service, id, edit) is not None:
                rest.append(edit)
        patch, live = replace(patch, edits=rest), await live_meeting(service, id)
    if live and not live.in_archive:
        return False
    return await archive.work(lambda: archive.meetings.edit(id, patch, live.document if live else None))


async def _delete(service: Service, request: Request, id: str) -> Response:
    await catch_up(service, id)
    await service.archive.delete(id)
    await catch_up(service, id)  # Another worker that runs the meeting finds it gone, and stops recording.
    return Response(status_code=204)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_MEETING_BYTES:
        raise Refusal("size", f"The meeting is over {MAX_MEETING_BYTES >> 20} MiB.", "Use `streamseg export`.")
