"""RTTM files, as people and their editors save them."""

import json
import re
import unicodedata
from pathlib import Path

import streamseg

from .scoring import Turn

MAX_FILE_BYTES = 256 << 20
MAX_SPEAKERS = 1000
_LAYOUT = "SPEAKER <file> 1 <start> <duration> <NA> <NA> <speaker> <NA> <NA>"
_OTHER_RECORDS = {
    *("SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
}
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_COMMENT = re.compile(r"(^\s*(;|#|//)|\s(;;|#\s)).*")
_BLANKS = {"<NA>", "NA", "N/A", "-"}
_MOST_SECONDS = 1e7


class RttmError(streamseg.StreamsegError):
    """An RTTM file cannot be read."""


def read_rttm(path: Path) -> list[Turn]:
    """The turns of a file. Of one that covers several recordings, those whose file id is the file's own name."""
    recordings: dict[str, list[Turn]] = {}
    first_lines = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1):
        try:
            record = _parse(line)
        except ValueError as error:
            raise RttmError(f"{path}, line {number}: {error}. A line reads: {_LAYOUT}") from error
        if record is not None:
            recording, turn = record
            if recording not in recordings:
                first_lines.append(number)
            recordings.setdefault(recording, []).append(turn)

    name = unicodedata.normalize("NFC", path.stem)
    if len(recordings) > 1 and name not in recordings:
        first, second, *_ = recordings
        raise RttmError(
            f"{path}, line {first_lines[1]}: the file id changes from {first[:80]!r} to {second[:80]!r}, and no line "
            f"has {name!r}. Give each recording an RTTM file of its own name."
        )
    turns = [turn for turn in recordings.get(name, next(iter(recordings.values()), [])) if turn.end > turn.start]
    if len({turn.speaker for turn in turns}) > MAX_SPEAKERS:
        raise RttmError(f"{path} names more than {MAX_SPEAKERS} speakers. Check that the eighth field is the speaker.")
    return turns


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RttmError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Check that it is an RTTM file.")
        data = path.read_bytes()
    except OSError as error:
        raise RttmError(f"Cannot read {path}: {error.strerror}.") from error
    text = data.decode(json.detect_encoding(data), "backslashreplace")  # legacy names need only stay distinct
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").rstrip("\x1a"))  # joined files hold several marks


def _parse(line: str) -> tuple[str, Turn] | None:
    """The file id and the turn of a SPEAKER line; None for a line that says nothing of turns."""
    fields = _COMMENT.sub("", line).split()
    if not fields or fields[0].upper() in _OTHER_RECORDS:
        return None
    if fields[0].upper() != "SPEAKER":
        raise ValueError(f"it starts with {fields[0][:40]!r}, not with SPEAKER or, as a comment, with ;;")
    if len(fields) < 8:
        raise ValueError(f"it has {len(fields)} fields, and the speaker is the eighth")
    # A file id or a name may hold spaces. The <NA> fields after each show how far it reaches.
    blank = fields.index("<NA>") if "<NA>" in fields else 0
    if 5 < blank < len(fields) - 4:
        fields[1 : blank - 3] = [" ".join(fields[1 : blank - 3])]
    start, duration = _seconds("start", fields[3]), _seconds("duration", fields[4])
    name = fields[7:]
    for _ in ("lookahead", "confidence"):
        if len(name) > 1 and (name[-1].upper() in _BLANKS or _NUMBER.fullmatch(name[-1])):
            name.pop()
    if "<NA>" in name:
        raise ValueError("it names no speaker in its eighth field" if name[0] == "<NA>" else "it has too many fields")
    return fields[1], Turn(" ".join(name), start, start + duration)


def _seconds(what: str, field: str) -> float:
    if not _NUMBER.fullmatch(field):
        raise ValueError(f"the {what} is {field[:40]!r}, not seconds with a decimal point, such as 12.5")
    if not 0 <= float(field) <= _MOST_SECONDS:
        raise ValueError(f"the {what} is {field[:40]}, not from 0 to {_MOST_SECONDS:.0f} seconds")
    return float(field)
