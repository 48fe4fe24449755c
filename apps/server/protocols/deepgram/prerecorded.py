"""The POST: the body is a media file, and the reply has its words."""

import asyncio
import contextlib
import hashlib
import uuid
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from streamseg import RecognisedWord, SettingsError, Source, SourceError

from ...admission.refusal import Refusal
from ...routes.upload_pipeline import transcribe
from ...routes.upload_warnings import warnings_of
from ...routes.uploads import work_on_upload
from ...service import Service
from ..languages import languages_of
from ..query import query_of
from .options import Options, read_options
from .paragraphs import paragraphs, utterances
from .transcripts import alternative, request_details


async def listen(service: Service, request: Request) -> Response:
    options = read_options(query_of(request.scope))
    hints = service.recognition.hints(options.language, options.vocabulary)
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Refusal(
            "query", "This server fetches no URL.", "Send the file itself as the body, as transcribe_file does."
        )

    async def respond(path: Path) -> Response:
        channels: list[list[RecognisedWord]] = []
        duration_s, warn = 0.0, warnings_of(request).add
        for source in await _sources(path, options):
            channels.append([])
            duration_s = (await transcribe(service, source, hints, channels[-1].extend, warn)).duration
        return await asyncio.to_thread(_response, path, duration_s, channels, options)

    return await work_on_upload(service, request, respond, options.format)


async def _sources(path: Path, options: Options) -> list[Source]:
    if not options.multichannel:
        return [Source(path, format=options.format)]
    count = 1
    while await _has_channel(path, options, count + 1):
        count += 1
    return [Source(path, format=options.format, channel=index + 1) for index in range(count)]


async def _has_channel(path: Path, options: Options, channel: int) -> bool:
    """Return whether the main track has the channel.

    Split channels would count those of all tracks, without a warning.
    """
    with contextlib.suppress(SourceError, SettingsError):
        async with Source(path, format=options.format, channel=channel) as source:
            async for chunk in source:
                if isinstance(chunk, np.ndarray) and len(chunk):
                    return True
    return False


def _response(path: Path, duration_s: float, channels: list[list[RecognisedWord]], options: Options) -> Response:
    with path.open("rb") as file:
        sha256, request_id = hashlib.file_digest(file, "sha256").hexdigest(), str(uuid.uuid4())
    results: dict[str, Any] = {"channels": [_channel(words, options) for words in channels]}
    if options.utterance_split_s is not None:
        results["utterances"] = utterances(channels, options.utterance_split_s, options)
    reply = {"metadata": request_details(request_id, sha256, duration_s, len(channels)), "results": results}
    return Response(msgspec.json.encode(reply), headers={"dg-request-id": request_id}, media_type="application/json")


def _channel(words: list[RecognisedWord], options: Options) -> dict[str, Any]:
    best = alternative(words, options) | ({"paragraphs": paragraphs(words, options)} if options.paragraphs else {})
    languages = languages_of(words) if options.language == "auto" else []
    return {"alternatives": [best]} | ({"detected_language": languages[0]} if languages else {})
