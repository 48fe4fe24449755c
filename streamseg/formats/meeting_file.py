"""The meeting file: one JSON object, which every later release must open. See docs/reference/formats.md."""

import os
from pathlib import Path
from typing import Annotated

import msgspec

from streamseg.errors import SettingsError
from streamseg.text import decode_text, printable_json
from streamseg.transcript.words import Seconds, SpeakerId, Word

FORMAT = "streamseg-meeting"
VERSION = 1
MAX_FILE_BYTES = 256 << 20
"""Ten hours with their words take about 10 MiB."""

_WHERE_FROM = "`streamseg diarize --format json` and --save write one."


class Turn(msgspec.Struct, frozen=True, gc=False):
    """One speaker's stretch of speech, in seconds. `speaker` is an id, such as S1."""

    speaker: SpeakerId
    start: Seconds
    end: Seconds

    def __post_init__(self) -> None:
        if self.end < self.start:
            raise SettingsError(f"The turn ends at {self.end:g} s, before it starts at {self.start:g} s")


class Gap(msgspec.Struct, frozen=True, gc=False):
    """A `gap` event as the file holds it."""

    start: Seconds
    end: Seconds
    reason: str = "missing"

    def __post_init__(self) -> None:
        if self.end < self.start:
            raise SettingsError(f"The gap ends at {self.end:g} s, before it starts at {self.start:g} s")


class Speaker(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(max_length=1000)] | None = None
    talk_time: float = 0.0


class _Header(msgspec.Struct, frozen=True):
    format: object = None
    version: int = 0


class Contents(msgspec.Struct, frozen=True, omit_defaults=True):
    format: str
    version: int
    duration: Seconds
    speakers: dict[SpeakerId, Speaker]
    turns: list[Turn]
    words: list[Word] = []
    gaps: list[Gap] = []
    # These two are text. Earlier releases left both keys to the user, so a value of any other type must open too.
    started: object = None
    title: object = None


def encode(document: object) -> bytes:
    return printable_json(msgspec.json.encode(document)) + b"\n"


def read(path: str | os.PathLike[str]) -> bytes:
    """Return a file's bytes, or enough of them for `decode` to refuse."""
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.", "Name a meeting file.") from None


def decode(data: bytes, name: str) -> tuple[Contents, bytes]:
    """Return what a file holds, and its text as plain UTF-8. `name` begins the errors."""
    if len(data) > MAX_FILE_BYTES:
        raise SettingsError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB, so it is no meeting file.", _WHERE_FROM)
    if not data:
        raise SettingsError(f"{name} is empty.", _WHERE_FROM)
    try:
        text = decode_text(data).encode()
        header = msgspec.json.decode(text, type=_Header, strict=False)
    except UnicodeError:
        raise SettingsError(f"{name} is not UTF-8 text.", "Name a meeting file, saved as UTF-8.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise SettingsError(f"{name} is damaged or is no meeting file ({error}).", _WHERE_FROM) from None
    if header.format != FORMAT:
        raise SettingsError(f'{name} is no meeting file: its "format" is not "{FORMAT}".', _WHERE_FROM)
    if header.version > VERSION:
        raise SettingsError(f"{name} has version {header.version}, from a newer streamseg.", "Upgrade to open it.")
    try:
        return msgspec.json.decode(text, type=Contents, strict=False), text
    except (msgspec.DecodeError, RecursionError) as error:
        raise SettingsError(f"{name} is damaged: {error}.", "Correct that place.") from None
