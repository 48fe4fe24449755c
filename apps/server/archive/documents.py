"""The forms in which the archive holds a meeting: a journal while it runs, a document after that, and a summary."""

import sqlite3
import zlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Self

import msgspec

from streamseg import Frames, Meeting, MeetingRecorder, StreamEnded, Word, decode_event, join_words

from .search import terms_of


class Summary(msgspec.Struct, frozen=True):
    """A meeting as the list shows it."""

    id: str
    stream: str | None
    title: str | None
    started: str
    duration: float
    speakers: list[str]
    running: bool
    keep: bool = False
    expires: str | None = None
    audio: bool = False
    version: int = 0

    @classmethod
    def of(cls, row: sqlite3.Row) -> Self:
        fields = dict(row) | {"speakers": msgspec.json.decode(row["speakers"])}
        if row["expires"]:
            fields["expires"] = timestamp(datetime.fromtimestamp(row["expires"], UTC))
        return msgspec.convert(fields, cls, strict=False)


class Document(msgspec.Struct, frozen=True):
    """A meeting file, with the ids that were merged away, which later edits may still name."""

    file: msgspec.Raw
    merged: dict[str, str]

    @classmethod
    def of(cls, meeting: Meeting) -> Self:
        return cls(msgspec.Raw(meeting.to_json().rstrip()), meeting.merged)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return msgspec.json.decode(zlib.decompress(data), type=cls)

    def pack(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self), 3)

    def meeting(self) -> Meeting:
        meeting = Meeting.from_json(bytes(self.file))
        meeting.merged = dict(self.merged)
        return meeting


class _Entry(msgspec.Struct):
    events: list[msgspec.Raw]
    words: list[Word]


def replay_journal(entries: str, row: sqlite3.Row) -> Meeting:
    """The meeting of a JSON list of journal entries, each with the `events` and `words` of a few seconds."""
    recorder = MeetingRecorder()
    journal = msgspec.json.decode(entries, type=list[_Entry])
    for entry in journal:
        for event in entry.events:
            recorder.add(decode_event(bytes(event)))
    recorder.add(decided_until(row["duration"]))
    if not row["running"] and not recorder.ended:  # Its server was killed.
        recorder.add(StreamEnded(duration=row["duration"], reason="killed", talk_time={}))
    recorder.add_words(word for entry in journal for word in entry.words)
    recorder.started = row["started"]
    return recorder.meeting()


def decided_until(end: float) -> Frames:
    """This stands for all the frames up to `end`, of which a recorder needs only the time."""
    return Frames(start=end, end=end, step=0.0, final=True, speakers={})


def labels_of(meeting: Meeting) -> list[str]:
    return list(dict.fromkeys(meeting.labels.values()))


def searchable(words: Iterable[str], *names: str | None) -> set[str]:
    return terms_of("\n".join([join_words(words), *filter(None, names)]))


def timestamp(time: datetime) -> str:
    """Format a time so that it sorts as text."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
