"""What a request's query asks for. Keys that only tune Deepgram's own recognisers are ignored, as is `model`."""

import re
from dataclasses import replace
from typing import NamedTuple

from starlette.datastructures import QueryParams

from streamseg import AudioFormat, SettingsError

from ...admission.refusal import Refusal
from ..query import query_values

_HEADERLESS = {"linear16": "s16le", "linear32": "f32le", "mulaw": "mulaw", "alaw": "alaw"}
_ENCODED = ("opus", "ogg-opus", "flac")
_SWITCHES = ("detect_language", "diarize", "interim_results", "multichannel", "utterances", "vad_events")
_PUNCTUATING = ("paragraphs", "punctuate", "smart_format")
_BOOST = re.compile(r":\s*([+-]?[\d.]+)$")
_KINDS = {
    **dict.fromkeys((*_SWITCHES, *_PUNCTUATING), bool),
    **dict.fromkeys(("channels", "sample_rate", "utterance_end_ms"), int),
    "utt_split": float,
}
_REFUSED = {  # It would do harm to ignore these.
    "callback": "This server calls no URL. Leave callback out, and read the reply.",
    "redact": "This server cannot redact. Leave redact out.",
}
_ENDPOINTING_MS = 10
_UTTERANCE_SPLIT_S = 0.8


class Options(NamedTuple):
    encoding: str
    format: AudioFormat | None
    """This is None unless the query describes headerless audio in full."""
    channels: int | None
    multichannel: bool
    language: str | None
    multilingual: bool
    """This says whether each word is to give its language."""
    vocabulary: str | None
    diarize: bool
    punctuate: bool
    paragraphs: bool
    interim: bool
    speech_started: bool
    endpointing_s: float | None
    utterance_end_s: float | None
    utterance_split_s: float | None
    """This is None unless utterances are wanted."""


def read_options(query: QueryParams) -> Options:
    for key, reason in _REFUSED.items():
        if any(value.lower() not in ("", "false") for value in query.getlist(key)):
            raise Refusal("query", reason)
    given = query_values(query, _KINDS)
    if (endpointing := query.get("endpointing", "").lower()) not in ("true", "false"):
        given |= query_values(query, {"endpointing": int})
    for key, value in given.items():
        if not 0 <= value < 1e9:
            raise Refusal("query", f"{key} is {query[key][:32]!r}.", "Give a number from 0 to a billion.")
    encoding, language = query.get("encoding", "").lower(), query.get("language")
    return Options(
        encoding=encoding,
        format=_format(encoding, given.get("sample_rate"), given.get("channels", 1)),
        channels=given.get("channels"),
        multichannel=given.get("multichannel", False),
        language="auto" if given.get("detect_language") or language == "multi" else language,
        multilingual=language == "multi",
        vocabulary=vocabulary_of([*query.getlist("keyterm"), *_keywords(query)]),
        diarize=bool(given.get("diarize") or query.get("diarize_model")),
        punctuate=any(map(given.get, _PUNCTUATING)),
        paragraphs=bool(given.get("paragraphs") or given.get("smart_format")),
        interim=given.get("interim_results", False),
        speech_started=given.get("vad_events", False),
        endpointing_s=None if endpointing == "false" else given.get("endpointing", _ENDPOINTING_MS) / 1000,
        utterance_end_s=given.get("utterance_end_ms", 0) / 1000 or None,
        utterance_split_s=given.get("utt_split", _UTTERANCE_SPLIT_S) if given.get("utterances") else None,
    )


def live_format(options: Options) -> AudioFormat:
    """A file says what it holds. A live stream can do so only in a container."""
    if options.format:
        return options.format
    if options.encoding in _HEADERLESS:
        raise Refusal("query", f"The encoding {options.encoding} needs sample_rate.", "Give it, such as 16000.")
    if options.encoding not in ("", *_ENCODED):
        remedy = f"Give one of {', '.join([*_HEADERLESS, *_ENCODED])}, or none for WebM, Ogg, fragmented MP4 or WAV."
        raise Refusal("query", f"encoding is {options.encoding[:32]!r}.", remedy)
    return AudioFormat("container")


def vocabulary_of(terms: list[str]) -> str | None:
    return ", ".join(filter(None, map(str.strip, terms))) or None


def _keywords(query: QueryParams) -> list[str]:
    """The keywords without their boosts. A negative boost asks that a word is not recognised, so it is left out."""
    keywords = map(_BOOST.split, query.getlist("keywords"))
    return [word for word, *boost in keywords if not (boost and boost[0].startswith("-"))]


def _format(encoding: str, rate: int | None, channels: int) -> AudioFormat | None:
    if encoding not in _HEADERLESS or rate is None:
        return None
    try:
        format = AudioFormat(_HEADERLESS[encoding], rate)
    except SettingsError as error:
        raise Refusal("query", f"sample_rate is {rate}.", error.remedy) from None
    try:
        return replace(format, channels=channels)
    except SettingsError as error:
        raise Refusal.of("query", error) from None
