"""The formats of a meeting, by name and by suffix. This does no I/O."""

import csv
import io
import math
import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from streamseg.errors import SettingsError
from streamseg.formats.captions import UNKNOWN, SubRip, Subtitles, WebVtt, clock
from streamseg.formats.event_lines import rttm_line
from streamseg.formats.page import page
from streamseg.formats.segments import Segment, gap_text, gaps_summary, paragraphs, turns_with_text, with_gaps
from streamseg.formats.view import MeetingView
from streamseg.meeting.events import Caption, Gap
from streamseg.text import printable
from streamseg.transcript.cues import captions_of
from streamseg.transcript.text import width


class Format(NamedTuple):
    suffix: str
    media_type: str
    write: Callable[[MeetingView, str], str]
    """It takes the meeting and its title, such as the recording's stem."""


def format_of(path: str | os.PathLike[str]) -> str | None:
    """Return the format that a file's suffix stands for, or None if it has no suffix.

    Raises `SettingsError` for any other.
    """
    suffix = os.path.splitext(path)[1].lower()
    name = next((name for name, format in FORMATS.items() if format.suffix == suffix), None)
    if suffix and not name:
        suffixes = ", ".join(format.suffix for format in FORMATS.values())
        raise SettingsError(f"No format has the suffix of {path}.", f"Use one of {suffixes}, or name the format too.")
    return name


def _text(meeting: MeetingView, title: str) -> str:
    labels, talk_time = meeting.labels, meeting.talk_time
    segments = paragraphs(meeting.words) or [Segment(turn.start, turn.end, turn.speaker, "") for turn in meeting.turns]
    lines = []
    for row in with_gaps(segments, meeting.gaps):
        start, end = clock(row.start)[:-2], clock(row.end)[:-2]
        if isinstance(row, Gap):
            lines.append(f"{start} - {end}  {gap_text(row)}")
        else:
            name = labels[row.speaker] if row.speaker else UNKNOWN
            lines.append(f"{start}  {name}: {row.text}" if row.text else f"{start} - {end}  {name}")
    lines += [""] * bool(lines) + [f"Talk time in {meeting.duration:.1f} s:{'' if labels else ' none'}"]
    columns, total_s = max(map(width, labels.values()), default=0), sum(talk_time.values()) or 1.0
    for id, talk_s in sorted(talk_time.items(), key=lambda item: -item[1]):
        lines.append(f"  {labels[id]}{' ' * (columns - width(labels[id]))} {talk_s:8.1f} s  {talk_s / total_s:4.0%}")
    if meeting.gaps:
        lines += ["", f"{gaps_summary(meeting.gaps)}."]
    return "\n".join(lines) + "\n"


def _rttm(meeting: MeetingView, title: str) -> str:
    labels = {id: label.replace(" ", "_") for id, label in meeting.labels.items()}
    # In RTTM, <NA> means that there is no value.
    labels |= {id: f"<NA>_({id})" for id, label in labels.items() if label == "<NA>"}
    file_id = "_".join(printable(title).split()) or "meeting"
    return "".join(rttm_line(file_id, turn.start, turn.end, labels[turn.speaker]) for turn in meeting.turns)


def _csv(meeting: MeetingView, title: str) -> str:
    labels, file, columns = meeting.labels, io.StringIO(), 4 if meeting.words else 3
    file.write("\ufeff")  # Without this mark, Excel does not take the file for UTF-8.
    writer = csv.writer(file)
    writer.writerow(["start", "end", "speaker", "text"][:columns])
    for start, end, speaker, text in turns_with_text(meeting):
        writer.writerow(
            [f"{start:.3f}", f"{end:.3f}", _cell(labels[speaker] if speaker else ""), _cell(text)][:columns]
        )
    return file.getvalue()


def _cell(text: str) -> str:
    """A spreadsheet would run `=1+1`, and make a number of `007`, also after a semicolon where that parts columns."""
    for sign in "=+-@":
        text = text.replace(f";{sign}", f"; {sign}")
    return text if not text or (text[0].isalpha() and text.upper() not in ("TRUE", "FALSE")) else f"'{text}"


def _subtitles(kind: type[Subtitles], meeting: MeetingView, title: str) -> str:
    writer, labels = kind(), meeting.labels
    if captions := captions_of(meeting.words, labels.get):
        starts = [*(caption.start for caption in captions[1:]), math.inf]
        return writer.header + "".join(map(writer.render, captions, starts))
    names = (
        Caption(start=t.start, end=t.end, speaker=t.speaker, name=labels[t.speaker], text="") for t in meeting.turns
    )
    return writer.header + "".join(map(writer.block, names))


FORMATS = {
    "text": Format(".txt", "text/plain", _text),
    "json": Format(".json", "application/json", lambda meeting, _: meeting.to_json().decode()),
    "rttm": Format(".rttm", "text/plain", _rttm),
    "csv": Format(".csv", "text/csv", _csv),
    "vtt": Format(".vtt", "text/vtt", partial(_subtitles, WebVtt)),
    "srt": Format(".srt", "text/plain", partial(_subtitles, SubRip)),
    "html": Format(".html", "text/html", page),
}
"""This maps each format of `Meeting.render` to its `suffix` and `media_type`."""
