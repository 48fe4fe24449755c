"""What a request's form asks for. Fields that only tune OpenAI's own recognisers are ignored, as is `model`."""

import binascii
from typing import NamedTuple

from starlette.datastructures import FormData

from streamseg import SettingsError, check_speaker_name

from ...admission.refusal import Refusal

FORMATS = ("json", "text", "diarized_json", "verbose_json", "srt", "vtt")
MAX_KNOWN_SPEAKERS = 4
_PROMPT_CHARACTERS = 800
"""OpenAI reads the last 224 tokens of a prompt, so clients send the whole transcript so far. This is about as much."""


class Options(NamedTuple):
    format: str
    stream: bool
    language: str | None
    vocabulary: str | None
    granularities: list[str]
    known: dict[str, bytes]
    """This holds a media file for each name."""


def read_options(form: FormData) -> Options:
    if (format := _one(form, "response_format") or "json") not in FORMATS:
        raise Refusal("query", f"response_format is {format[:32]!r}.", f"Give one of {', '.join(FORMATS)}.")
    if (stream := _one(form, "stream").lower()) not in ("", "true", "false"):
        raise Refusal("query", f"stream is {stream[:32]!r}.", "Give true or false.")
    language = _one(form, "language") or ",".join(_all(form, "languages")) or None
    prompt = _one(form, "prompt").strip()[-_PROMPT_CHARACTERS:]
    vocabulary = ", ".join(filter(None, [*_all(form, "keywords"), prompt])) or None
    return Options(format, stream == "true", language, vocabulary, _all(form, "timestamp_granularities"), _known(form))


def _known(form: FormData) -> dict[str, bytes]:
    names, references = _all(form, "known_speaker_names"), _all(form, "known_speaker_references")
    if len(names) != len(references):
        counts = f"There are {len(names)} known_speaker_names and {len(references)} known_speaker_references."
        raise Refusal("query", counts, "Give one data URL, as text, for each name.")
    if len(names) > MAX_KNOWN_SPEAKERS:
        raise Refusal("query", f"There are {len(names)} known speakers.", f"Give at most {MAX_KNOWN_SPEAKERS}.")
    try:
        known = {check_speaker_name(name): _data(url) for name, url in zip(names, references, strict=True)}
    except SettingsError as error:
        raise Refusal.of("name", error) from None
    if len(known) < len(names):
        raise Refusal("name", "A name is in known_speaker_names twice.", "Give each once.")
    return known


def _data(url: str) -> bytes:
    head, _, data = url.partition(",")
    if not (head.lower().startswith("data:") and head.lower().endswith(";base64")):
        remedy = "This server fetches nothing: give data:audio/wav;base64,..."
        raise Refusal("query", "One of known_speaker_references is not a base64 data URL.", remedy)
    try:
        return binascii.a2b_base64(data)
    except ValueError:
        raise Refusal(
            "query", "One of known_speaker_references has damaged base64.", "Encode the file again."
        ) from None


def _all(form: FormData, key: str) -> list[str]:
    """The texts of a list, whose key clients write with brackets or without."""
    return [value for value in (*form.getlist(f"{key}[]"), *form.getlist(key)) if isinstance(value, str)]


def _one(form: FormData, key: str) -> str:
    return ["", *_all(form, key)][-1]
