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

from streamseg import SettingsError, Source, SourceError
from streamseg.transcript.words import RecognisedWord

from ...admission.refusal import Refusal
from ...routes.upload_pipeline import transcribe
from ...routes.upload_warnings import warnings_of
from ...routes.uploads import work_on_upload
from ...service import Service
from ..query import query_of
from .options import Options, read_options
from .transcripts import alternative, request_details, speaker_fields


async def listen(service: Service, request: Request) -> Response:
    options = read_options(query_of(request.scope))
    recogniser = service.recognition.recogniser(options.language)
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Refusal("query", "This server fetches no URL. Send the file itself as the body, as transcribe_file does.")

    async def hear(path: Path) -> Response:
        channels: list[list[RecognisedWord]] = []
        duration_s, warn = 0.0, warnings_of(request).add
        for source in await _sources(path, options):
            channels.append([])
            duration_s = (await transcribe(service, source, recogniser, channels[-1].extend, warn)).duration
        return await asyncio.to_thread(_response, path, duration_s, channels, recogniser.language, options)

    return await work_on_upload(service, request, hear, options.format)


async def _sources(path: Path, options: Options) -> list[Source]:
    if not options.multichannel:
        return [Source(path, format=options.format)]
    count = 1
    while await _has_channel(path, options, count + 1):
        count += 1
    return [Source(path, format=options.format, channel=index + 1) for index in range(count)]


async def _has_channel(path: Path, options: Options, channel: int) -> bool:
    """Of the main track. Split channels would count those of all tracks, and give no warning of the others."""
    with contextlib.suppress(SourceError, SettingsError):
        async with Source(path, format=options.format, channel=channel) as source:
            async for piece in source:
                if isinstance(piece, np.ndarray) and len(piece):
                    return True
    return False


def _response(
    path: Path, duration_s: float, channels: list[list[RecognisedWord]], language: str | None, options: Options
) -> Response:
    with path.open("rb") as file:
        sha256, request_id = hashlib.file_digest(file, "sha256").hexdigest(), str(uuid.uuid4())
    detected = {"detected_language": language} if options.language == "auto" and language else {}
    results = {"channels": [{"alternatives": [alternative(words, options)], **detected} for words in channels]}
    if (split_s := options.utterance_split_s) is not None:
        utterances = [
            _utterance(part, channel, options)
            for channel, words in enumerate(channels)
            for part in _parts(words, split_s, by_speaker=options.diarize)
        ]
        results["utterances"] = sorted(utterances, key=lambda utterance: utterance["start"])
    reply = {"metadata": request_details(request_id, sha256, duration_s, len(channels)), "results": results}
    return Response(msgspec.json.encode(reply), headers={"dg-request-id": request_id}, media_type="application/json")


def _parts(words: list[RecognisedWord], split_s: float, *, by_speaker: bool) -> list[list[RecognisedWord]]:
    parts: list[list[RecognisedWord]] = []
    for last, word in zip([None, *words], words, strict=False):
        if last is None or word.start - last.end > split_s or (by_speaker and word.speaker != last.speaker):
            parts.append([])
        parts[-1].append(word)
    return parts


def _utterance(words: list[RecognisedWord], channel: int, options: Options) -> dict[str, Any]:
    return {
        "id": str(uuid.uuid4()),
        "start": round(words[0].start, 3),
        "end": round(words[-1].end, 3),
        "channel": channel,
        **alternative(words, options),
        **(speaker_fields(words[0]) if options.diarize else {}),
    }
