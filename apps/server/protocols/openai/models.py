"""`GET /v1/models`, which clients call as they are set up."""

from pathlib import PurePath

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ...service import Service

_ALIASES = ("whisper-1", "gpt-4o-transcribe-diarize")
"""Clients look for these names. A request gets the server's one model, whichever it names."""


async def list_models(service: Service, request: Request) -> Response:
    """The server's model, without its folder, and then the aliases. The list is empty if it does not transcribe."""
    own = PurePath(service.settings.server_asr_model or "").name
    names = dict.fromkeys(filter(None, [own, *_ALIASES])) if service.recognition.available else {}
    models = [{"id": name, "object": "model", "created": 0, "owned_by": "streamseg"} for name in names]
    return JSONResponse({"object": "list", "data": models})
