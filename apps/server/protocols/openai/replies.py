"""A transcript in each of OpenAI's formats, whole or as events, and an error. No I/O."""

import math
import zlib
from statistics import fmean
from typing import Any, TypeAlias

from starlette.responses import JSONResponse, PlainTextResponse, Response

from streamseg import FORMATS, Meeting, RecognisedWord, Word, join_words

from ...admission.refusal import Refusal
from .form import Options
from .segments import Segment, Segments

Message: TypeAlias = dict[str, Any]
_LEAST_CONFIDENCE = 1e-9


def whole(segments: Segments, duration_s: float, language: str | None, options: Options) -> Response:
    if options.format == "text":
        return PlainTextResponse(segments.text + "\n")
    if options.format in ("srt", "vtt"):
        return Response(_meeting(segments).render(options.format, ""), media_type=FORMATS[options.format].media_type)
    reply: Message = {"text": segments.text, "usage": {"type": "duration", "seconds": math.ceil(duration_s)}}
    if options.format != "json":
        reply |= {"task": "transcribe", "duration": duration_s}
    if options.format == "diarized_json":
        reply["segments"] = list(map(_diarized, segments.all))
    elif options.format == "verbose_json":
        reply |= {"language": language or "unknown", "segments": list(map(_verbose, segments.all))}
        if "word" in options.granularities:
            reply["words"] = [
                {"word": word.word.strip(), "start": word.start, "end": word.end, "speaker": segment.speaker}
                for segment in segments.all
                for word in segment.words
            ]
    return JSONResponse(reply)


def events_for(word: RecognisedWord, segments: Segments, options: Options) -> list[Message]:
    """Add `word` to `segments`. The deltas add up to the whole text, and a segment follows its last delta."""
    last = segments.all[-1] if segments.all else None
    before = last.words[-1].word.strip() if last else ""
    segments.add(word)
    delta = {"type": "transcript.text.delta", "delta": join_words([before, word.word])[len(before) :]}
    if options.format != "diarized_json":
        return [delta]
    closed = [_diarized(last)] if last and last is not segments.all[-1] else []
    return [*closed, delta | {"segment_id": segments.all[-1].id}]


def last_events(segments: Segments, options: Options) -> list[Message]:
    closed = segments.all[-1:] if options.format == "diarized_json" else []
    return [*map(_diarized, closed), {"type": "transcript.text.done", "text": segments.text}]


def error(refusal: Refusal) -> Message:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if refusal.cause == "token" else refusal.cause
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": code}}


def error_response(refusal: Refusal) -> Response:
    return JSONResponse(error(refusal), 400 if refusal.cause in ("audio", "sample") else refusal.status)


def _diarized(segment: Segment) -> Message:
    return {"type": "transcript.text.segment", "id": segment.id, **_said(segment)}


def _verbose(segment: Segment) -> Message:
    """Clients require all of Whisper's fields. Those that we do not have are zero or empty."""
    data = segment.text.encode()
    return {
        "id": segment.number,
        **_said(segment),
        "avg_logprob": round(fmean(math.log(max(word.confidence, _LEAST_CONFIDENCE)) for word in segment.words), 4),
        "compression_ratio": round(len(data) / len(zlib.compress(data)), 4),
        "no_speech_prob": 0.0,
        "seek": 0,
        "temperature": 0.0,
        "tokens": [],
    }


def _said(segment: Segment) -> Message:
    start_s, end_s = segment.words[0].start, segment.words[-1].end
    return {"start": start_s, "end": end_s, "text": segment.text, "speaker": segment.speaker}


def _meeting(segments: Segments) -> Meeting:
    return Meeting(
        words=[
            Word(word.word, word.start, word.end, segment.speaker) for segment in segments.all for word in segment.words
        ]
    )
