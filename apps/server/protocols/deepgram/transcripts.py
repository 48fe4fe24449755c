"""Words and a request's description as Deepgram writes them, live or not. No I/O."""

import uuid
from datetime import UTC, datetime
from statistics import fmean
from typing import Any

from streamseg import RecognisedWord, __version__, bare, join_words

from ..languages import languages_of
from .options import Options

MODEL_INFO = {"name": "streamseg", "version": __version__, "arch": "whisper"}
MODEL_UUID = str(uuid.uuid5(uuid.NAMESPACE_OID, f"streamseg {__version__}"))


def request_details(request_id: str, sha256: str, duration_s: float, channels: int) -> dict[str, Any]:
    return {
        "transaction_key": "deprecated",
        "request_id": request_id,
        "sha256": sha256,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "duration": round(duration_s, 3),
        "channels": channels,
        "models": [MODEL_UUID],
        "model_info": {MODEL_UUID: MODEL_INFO},
    }


def alternative(words: list[RecognisedWord], options: Options) -> dict[str, Any]:
    languages = languages_of(words) if options.multilingual else []
    return {
        "transcript": text_of(words, options),
        "confidence": round(fmean(word.confidence for word in words), 4) if words else 0.0,
        "words": [_word(word, options) for word in words],
        **({"languages": languages} if languages else {}),  # Clients take the first without looking for one.
    }


def text_of(words: list[RecognisedWord], options: Options) -> str:
    if options.punctuate:
        return join_words(word.word for word in words)
    return join_words(" " * word.word.startswith(" ") + bare(word.word) for word in words)


def speaker_fields(word: RecognisedWord) -> dict[str, Any]:
    """Our S1 is Deepgram's 0. `speaker_name` is our own addition."""
    number = int(word.speaker.removeprefix("S")) - 1 if word.speaker else 0
    return {"speaker": number, "speaker_name": word.name} if word.name else {"speaker": number}


def _word(word: RecognisedWord, options: Options) -> dict[str, Any]:
    return {
        "word": bare(word.word),
        "start": round(word.start, 3),
        "end": round(word.end, 3),
        "confidence": round(word.confidence, 4),
        **({"punctuated_word": word.word.strip()} if options.punctuate else {}),
        **({"language": word.language} if options.multilingual and word.language else {}),
        **(speaker_fields(word) | {"speaker_confidence": round(word.speaker_confidence, 4)} if options.diarize else {}),
    }
