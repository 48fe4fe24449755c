"""`/v1/voices`: the known voices. Voiceprints are biometric data, so no answer holds one.

Workers share the store's file, so any of them can answer.
"""

import asyncio
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from streamseg import SettingsError, Source, VoiceError, Voices, check_speaker_name

from ..admission.refusal import Refusal
from ..protocols.query import query_of, query_values
from ..service import Service
from .upload_warnings import warnings_of
from .uploads import work_on_upload

_AUDIO = {"channel": int, "track": int}


async def list_voices(service: Service, request: Request) -> Response:
    service.guard.check_voices(request.scope)
    return JSONResponse(await _known(service))


async def change_voice(service: Service, request: Request) -> Response:
    service.guard.check_voices(request.scope)
    change = _enrol if request.method == "PUT" else _forget
    return await change(service, request, request.path_params["name"])


async def _enrol(service: Service, request: Request, name: str) -> Response:
    query = query_of(request.scope)
    audio, options = query_values(query, _AUDIO), query_values(query, {"add": bool, "replace": bool})
    try:
        name = check_speaker_name(name)
    except SettingsError as error:
        raise Refusal.of("name", error) from None

    async def enrol(path: Path) -> float:
        await _known(service)  # a damaged store is the server's fault, not the sample's
        return await service.engine.enroll(name, Source(path, **audio), on_warning=warnings_of(request).add, **options)

    speech_s = await work_on_upload(service, request, enrol)
    return JSONResponse({"name": name, "speech": speech_s})


async def _forget(service: Service, request: Request, name: str) -> Response:
    try:
        await asyncio.to_thread(lambda: Voices(service.settings.voices).remove(name))
    except VoiceError as error:
        if name in [voice["name"] for voice in await _known(service)]:
            raise Refusal.of("store", error) from None
        raise Refusal("missing", f"No voice named {name[:200]!r} is known. /v1/voices lists them.") from None
    return Response(status_code=204)


async def _known(service: Service) -> list[dict[str, object]]:
    """As `streamseg voices --json` lists them."""
    try:
        voices = await asyncio.to_thread(lambda: list(Voices(service.settings.voices)))
    except VoiceError as error:
        raise Refusal.of("store", error) from None
    return [voice._asdict() for voice in sorted(voices, key=lambda voice: voice.name.casefold())]
