"""`/v1/voices` and `/v1/identify`. Voiceprints are biometric data, so no answer holds one.

Workers share the store's file, so any of them can answer.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from streamseg import Identity, SettingsError, Source, VoiceError, Voices, check_speaker_name

from ..admission.refusal import Refusal
from ..protocols.query import query_of, query_values
from ..service import Service
from .bodies import received_file
from .upload_warnings import warnings_of
from .uploads import work_on_body, work_on_upload

_AUDIO = {"channel": int, "track": int}
MAX_RENAMING_BYTES = 4096


class _Renaming(msgspec.Struct):
    name: str


async def identify(service: Service, request: Request) -> Response:
    service.guard.check_voices(request.scope)
    audio = query_values(query_of(request.scope), _AUDIO)

    async def identify_file(path: Path) -> Identity:
        with _store_errors():
            return await service.engine.identify(Source(path, **audio), on_warning=warnings_of(request).add)

    return JSONResponse((await work_on_upload(service, request, identify_file)).to_dict())


async def answer(service: Service, request: Request) -> Response:
    """The name may be in the query instead of the path, where a browser cannot put `..`."""
    service.guard.check_voices(request.scope)
    if request.method in ("GET", "HEAD"):
        return JSONResponse(await _known(service))
    name = request.path_params.get("name") or query_of(request.scope).get("name", "")
    return await {"PUT": _enrol, "PATCH": _rename, "DELETE": _forget}[request.method](service, request, name)


async def _enrol(service: Service, request: Request, name: str) -> Response:
    query = query_of(request.scope)
    audio, options = query_values(query, _AUDIO), query_values(query, {"add": bool, "replace": bool})
    name = _checked(name)

    async def enrol(path: Path) -> float:
        await _known(service)  # A damaged store is the server's fault, not the sample's.
        return await service.engine.enroll(name, Source(path, **audio), on_warning=warnings_of(request).add, **options)

    speech_s = await work_on_upload(service, request, enrol)
    return JSONResponse({"name": name, "speech": speech_s})


async def _rename(service: Service, request: Request, name: str) -> Response:
    async def rename(path: Path) -> Response:
        try:
            with path.open("rb") as file:
                new = _checked(msgspec.json.decode(file.read(MAX_RENAMING_BYTES), type=_Renaming).name)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise Refusal("name", "The body is not usable.", 'Send JSON such as {"name": "Ada"}.') from None
        return await _change(service, name, lambda store: store.rename(name, new))

    return await work_on_body(service, request, received_file, rename)


async def _forget(service: Service, request: Request, name: str) -> Response:
    return await _change(service, name, lambda store: store.remove(name))


async def _change(service: Service, name: str, change: Callable[[Voices], None]) -> Response:
    try:
        await asyncio.to_thread(lambda: change(Voices(service.settings.voices)))
    except VoiceError as error:
        if name in [voice["name"] for voice in await _known(service)]:
            raise Refusal.of("store", error) from None
        raise Refusal("missing", f"No voice named {name[:200]!r} is known.", "/v1/voices lists them.") from None
    return Response(status_code=204)


async def _known(service: Service) -> list[dict[str, object]]:
    """Return the voices as `streamseg voices --json` lists them."""
    with _store_errors():
        voices = await asyncio.to_thread(lambda: list(Voices(service.settings.voices)))
    return [voice._asdict() for voice in sorted(voices, key=lambda voice: voice.name.casefold())]


def _checked(name: str) -> str:
    try:
        return check_speaker_name(name)
    except SettingsError as error:
        raise Refusal.of("name", error) from None


@contextlib.contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except VoiceError as error:
        raise Refusal.of("store", error) from None
