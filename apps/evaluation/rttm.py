"""RTTM and UEM files, as people and their editors save them."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import streamseg
from streamseg import decode_text

from .scoring import Span, Turn

MAX_FILE_BYTES = 256 << 20
MAX_SPEAKERS = 1000
_LAYOUT = "SPEAKER <file> 1 <start> <duration> <NA> <NA> <speaker> <NA> <NA>"
_OTHER_RECORDS = {
    *("SPKR-INFO", "SEGMENT", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
}
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_COMMENT_LINE = (";", "#", "//")
_BLANKS = {"<NA>", "NA", "N/A", "-"}
_MOST_SECONDS = 1e7


class RttmError(streamseg.StreamsegError):
    """An RTTM or UEM file cannot be read."""


class Labels(NamedTuple):
    turns: list[Turn]
    skipped: list[Span]
    """These are the stretches of NOSCORE lines."""


class _Record(NamedTuple):
    speaker: str | None  # It is None for a NOSCORE line.
    start: float
    end: float
    has_confidence: bool = False


def read_labels(path: Path) -> Labels:
    """Return what a file says.

    If it covers several recordings, only the lines whose file id is the file's own name are read.
    """
    recordings: dict[str, list[_Record]] = {}
    first_lines = []
    for number, fields in _lines(path):
        try:
            parsed = _parse(_without_comment(fields, _ends_record))
        except ValueError as error:
            raise RttmError(f"{path}, line {number}: {error}.", f"A line reads: {_LAYOUT}") from error
        if parsed is not None:
            recording, record = file_key(parsed[0]), parsed[1]
            if recording not in recordings:
                first_lines.append(number)
            recordings.setdefault(recording, []).append(record)

    name = file_key(path.stem)
    if len(recordings) > 1 and name not in recordings:
        first, second, *_ = recordings
        raise RttmError(
            f"{path}, line {first_lines[1]}: the file id changes from {first[:80]!r} to {second[:80]!r}, and no line "
            f"has {name!r}.",
            "Give each recording an RTTM file of its own name.",
        )
    records = [each for each in recordings.get(name, next(iter(recordings.values()), [])) if each.end > each.start]
    # In `Bob 1 <NA>`, the 1 is part of the name unless other lines show that Bob has confidences.
    rated = {f"{each.speaker} {bound}": each.speaker for each in records if each.has_confidence for bound in "01"}
    turns = [
        Turn(speaker if has_confidence else rated.get(speaker) or speaker, start, end)
        for speaker, start, end, has_confidence in records
        if speaker is not None
    ]
    if len({turn.speaker for turn in turns}) > MAX_SPEAKERS:
        raise RttmError(
            f"{path} names more than {MAX_SPEAKERS} speakers.", "Check that the eighth field is the speaker."
        )
    return Labels(turns, [(each.start, each.end) for each in records if each.speaker is None])


def read_uem(path: Path) -> dict[str, list[Span]]:
    """Return the stretches to score, by the `file_key` of their recording."""
    regions: dict[str, list[Span]] = {}
    for number, fields in _lines(path):
        fields = _without_comment(fields, _ends_region)
        try:
            if len(fields) < 4:
                raise ValueError(f"it has {len(fields)} fields")
            start, end = _seconds("start", fields[-2]), _seconds("end", fields[-1])
            if end < start:
                raise ValueError("it ends before it starts")
        except ValueError as error:
            raise RttmError(f"{path}, line {number}: {error}.", "A line reads: <file> 1 <start> <end>") from error
        regions.setdefault(file_key(" ".join(fields[:-3])), []).append((start, end))
    return regions


def file_key(name: str) -> str:
    """Return a file id or a stem, in the form in which the two are compared."""
    return "_".join(unicodedata.normalize("NFC", name).split())


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that has any and is no comment."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1):
        if (fields := line.split()) and not fields[0].startswith(_COMMENT_LINE):
            yield number, fields


def _without_comment(fields: list[str], ends_line: Callable[[list[str], list[str]], bool]) -> list[str]:
    """A comment follows `#` or `;;`, which may also stand in a name or a file id, as in `Caller # 1`.

    `ends_line` gets the fields before such a mark, and those from it up to the next.
    """
    marks = [at for at, field in enumerate(fields) if field == "#" or field.startswith(";;")]
    for at, until in pairwise([*marks, len(fields)]):
        if ends_line(fields[:at], fields[at:until]):
            return fields[:at]
    return fields


def _ends_record(before: list[str], after: list[str]) -> bool:
    if before[0].upper() != "SPEAKER":
        return len(before) >= 5
    if len(before) < 8:
        return False
    if len(before) > 8 and before[-1].upper() in _BLANKS:
        return True
    is_numbered = after[0] == "#" and all(map(_NUMBER.fullmatch, after[1:]))
    return not is_numbered and _BLANKS.isdisjoint(after[-2:])


def _ends_region(before: list[str], after: list[str]) -> bool:
    return len(before) >= 4 and all(map(_NUMBER.fullmatch, before[-2:]))


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RttmError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB.", "Check that it holds labels.")
        data = path.read_bytes()
    except OSError as error:
        raise RttmError(f"Cannot read {path}: {error.strerror}.") from error
    text = decode_text(data, "backslashreplace")  # Legacy names need only stay distinct.
    # Files that were joined hold several byte-order marks.
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").rstrip("\x1a"))


def _parse(fields: list[str]) -> tuple[str, _Record] | None:
    """Return the file id and the record of a SPEAKER or NOSCORE line; None for other kinds."""
    if (kind := fields[0].upper()) in _OTHER_RECORDS:
        return None
    if kind not in ("SPEAKER", "NOSCORE"):
        raise ValueError(f"it starts with {fields[0][:40]!r}, not with SPEAKER or, as a comment, with ;;")
    if len(fields) < (8 if kind == "SPEAKER" else 5):
        raise ValueError(f"it has {len(fields)} fields, and the duration is the fifth and the speaker the eighth")
    # A file id or a name may hold spaces. The <NA> fields after each show how far it reaches.
    blank = fields.index("<NA>") if "<NA>" in fields else 0
    if blank > 5 and fields[blank + 1 : blank + 2] == ["<NA>"] and (kind == "NOSCORE" or blank + 2 < len(fields)):
        fields[1 : blank - 3] = [" ".join(fields[1 : blank - 3])]
    start, duration = _seconds("start", fields[3]), _seconds("duration", fields[4])
    if kind == "NOSCORE":
        return fields[1], _Record(None, start, start + duration)
    # The confidence and the lookahead may follow the name. A whole number there is taken as part of it.
    name, after = fields[7:], []
    for place in range(max(len(name) - 2, 1), len(name)):
        if name[place].upper() in _BLANKS or (_NUMBER.fullmatch(name[place]) and not name[place].isdigit()):
            name, after = name[:place], name[place:]
            break
    if "<NA>" in name:
        raise ValueError("it names no speaker in its eighth field" if name[0] == "<NA>" else "it has too many fields")
    return fields[1], _Record(" ".join(name), start, start + duration, bool(after and _NUMBER.fullmatch(after[0])))


def _seconds(what: str, field: str) -> float:
    if not _NUMBER.fullmatch(field):
        raise ValueError(f"the {what} is {field[:40]!r}, not seconds with a decimal point, such as 12.5")
    if not 0 <= float(field) <= _MOST_SECONDS:
        raise ValueError(f"the {what} is {field[:40]}, not from 0 to {_MOST_SECONDS:.0f} seconds")
    return float(field)
