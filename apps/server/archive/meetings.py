"""Lists, reads, adds, edits and deletes the archive's meetings. All of it blocks, so use a thread."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from streamseg import Meeting, SettingsError

from ..admission.refusal import Refusal
from . import search
from .database import Database
from .deletion import delete_meeting
from .documents import Document, Summary, labels_of, replay_journal, searchable, timestamp
from .edits import Edit, Keep, Patch, Undo, apply, replay

MAX_PATCHES = 10_000
"""A meeting takes this many requests to edit it."""
LISTED_TITLE_CHARACTERS = 500
SOUND_CHUNK_BYTES = 32 << 10
_JOURNAL_TABLES = "journal", "recent"
_ROWS = "SELECT *, EXISTS (SELECT 1 FROM sound WHERE meeting = number) AS audio FROM meetings"


class Stored(NamedTuple):
    summary: Summary
    document: Document


class _Versions(NamedTuple):
    """A meeting as one transaction saw it. `edited` is None if it has to be made from the other two."""

    row: sqlite3.Row
    original: Document
    log: dict[str, list[Edit]]
    edited: Document | None

    def meeting(self) -> Meeting:
        meeting = (self.edited or self.original).meeting()
        if not self.edited:
            replay(meeting, self.log)
        return meeting


class Meetings:
    """Where a method takes `live`, that is the meeting from its worker's memory, which is ahead of the journal."""

    def __init__(self, database: Database, lifetime_s: float) -> None:
        self._database, self._lifetime_s = database, lifetime_s

    def find(self, stream: str | None, query: str | None, before: str | None, limit: int) -> list[Summary]:
        """The newest meetings first. `before` is a meeting's id, or a time."""
        with self._database.reading() as connection:
            conditions = search.conditions(connection, query) if query else []
            if stream:
                conditions.append(("stream = ?", [stream]))
            if before:
                last = connection.execute("SELECT started, id FROM meetings WHERE id = ?", [before]).fetchone()
                conditions.append(("(started, id) < (?, ?)", list(last or [_time_before(before), ""])))
            where = " AND ".join(condition for condition, _ in conditions) or "TRUE"
            values = [value for _, values in conditions for value in values]
            newest = f"SELECT number FROM meetings WHERE {where} ORDER BY started DESC, id DESC LIMIT ?"
            rows = connection.execute(
                f"{_ROWS} WHERE number IN ({newest}) ORDER BY started DESC, id DESC", [*values, limit]
            )
            return [Summary.of(row) for row in rows]

    def newest_of(self, stream: str) -> str | None:
        """The id of a stream's last meeting. A connection that sent no audio does not hide the one before it."""
        newest = "SELECT id FROM meetings WHERE stream = ? ORDER BY duration > 0 DESC, started DESC LIMIT 1"
        with self._database.reading() as connection:
            return next((id for (id,) in connection.execute(newest, [stream])), None)

    def read(self, id: str, live: Document | None = None) -> Stored:
        versions = self._versions(id, live)
        unedited = None if any(versions.log.values()) else versions.original
        return Stored(Summary.of(versions.row), versions.edited or unedited or Document.of(versions.meeting()))

    def add(self, id: str, meeting: Meeting, *, keep: bool, sound: bytes = b"") -> bool:
        """Store a whole meeting, unless the id has one already. Returns whether it was new."""
        document, terms = Document.of(meeting).pack(), _terms(meeting, None)
        started = _time(meeting.started or "") or timestamp(datetime.now(UTC))
        self._database.check_room(len(document) + len(sound))
        with self._database.writing() as connection:
            added = connection.execute(
                "INSERT OR IGNORE INTO meetings (id, started, running, keep, lifetime) VALUES (?, ?, FALSE, ?, ?)",
                [id, started, keep, self._lifetime_s],
            )
            if not added.rowcount:
                return False
            row = _row(connection, id)
            _describe(connection, row, meeting, terms)
            _set_keep(connection, row, keep)
            connection.execute("INSERT INTO documents VALUES (?, NULL, ?)", [row["number"], document])
            chunks = [(at, sound[at : at + SOUND_CHUNK_BYTES]) for at in range(0, len(sound), SOUND_CHUNK_BYTES)]
            connection.executemany("INSERT INTO sound VALUES (?, ?, ?)", [(row["number"], *chunk) for chunk in chunks])
        return True

    def has_patch(self, id: str, patch_id: str) -> bool:
        with self._database.reading() as connection:
            values = [_row(connection, id)["number"], patch_id]
            return bool(connection.execute("SELECT 1 FROM edits WHERE meeting = ? AND id = ?", values).fetchone())

    def edit(self, id: str, patch: Patch, live: Document | None = None) -> bool:
        """Make all of the edits or none. Returns whether there is anything to undo under the patch's id."""
        while patch.id not in (versions := self._versions(id, live)).log:
            if len(versions.log) >= MAX_PATCHES:
                raise Refusal("size", f"The meeting has had {MAX_PATCHES} edits.", "Download it, and add that file.")
            meeting, log = _patched(versions, patch)
            if any(not isinstance(edit, Keep) for edit in patch.edits):
                self._database.check_room()
            row, terms = versions.row, _terms(meeting, versions.row["stream"])
            edited = None if row["writer"] else Document.of(meeting).pack()
            with self._if_unchanged(row) as connection:
                if connection:
                    _describe(connection, row, meeting, terms)
                    connection.execute("UPDATE meetings SET version = version + 1 WHERE id = ?", [id])
                    connection.execute("UPDATE documents SET edited = ? WHERE meeting = ?", [edited, row["number"]])
                    connection.executemany(
                        "INSERT INTO edits (meeting, id, edits) VALUES (?, ?, ?) "
                        "ON CONFLICT (meeting, id) DO UPDATE SET edits = excluded.edits",
                        [(row["number"], key, msgspec.json.encode(edits).decode()) for key, edits in log.items()],
                    )
                    for keep in (edit.keep for edit in patch.edits if isinstance(edit, Keep)):
                        _set_keep(connection, row, keep)
                    return bool(log[patch.id])
        return bool(versions.log[patch.id])

    def compact(self, id: str) -> None:
        """Turn the journal of a meeting that has ended into its document. If an edit intervenes, call it again."""
        versions = self._versions(id, None)
        row, meeting = versions.row, versions.meeting()
        terms = _terms(meeting, row["stream"])
        documents = [Document.of(meeting).pack() if any(versions.log.values()) else None, versions.original.pack()]
        with self._if_unchanged(row) as connection:
            if connection and row["writer"]:
                for table in _JOURNAL_TABLES:
                    connection.execute(f"DELETE FROM {table} WHERE meeting = ?", [row["number"]])
                connection.execute("INSERT INTO documents VALUES (?, ?, ?)", [row["number"], *documents])
                connection.execute("UPDATE meetings SET writer = NULL WHERE id = ?", [id])
                _describe(connection, _row(connection, id), meeting, terms)

    def delete(self, id: str) -> None:
        with self._database.reading() as connection:
            _row(connection, id)
        delete_meeting(self._database, id)

    def sound_size(self, id: str) -> int:
        last = "SELECT position + length(data) FROM sound WHERE meeting = ? ORDER BY position DESC LIMIT 1"
        with self._database.reading() as connection:
            for (size,) in connection.execute(last, [_row(connection, id)["number"]]):
                return int(size)
        raise Refusal("missing", "The meeting's sound was not recorded.", "Start a stream or an upload with record=1.")

    def sound(self, id: str, start: int, end: int) -> bytes:
        """A range of the bytes of the meeting's Ogg file."""
        with self._database.reading() as connection:
            first = "SELECT max(position) FROM sound WHERE meeting = :number AND position <= :start"
            chunks = connection.execute(
                "SELECT position, data FROM sound "
                f"WHERE meeting = :number AND position >= ({first}) AND position < :end ORDER BY position",
                {"number": _row(connection, id)["number"], "start": start, "end": end},
            )
            return b"".join(data[max(start - position, 0) : end - position] for position, data in chunks)

    def _versions(self, id: str, live: Document | None) -> _Versions:
        with self._database.reading() as connection:
            row = _row(connection, id)
            values = [row["number"]]
            edits = connection.execute("SELECT id, edits FROM edits WHERE meeting = ? ORDER BY number", values)
            log = {key: msgspec.json.decode(text, type=list[Edit]) for key, text in edits}
            for edited, original in connection.execute(
                "SELECT edited, original FROM documents WHERE meeting = ?", values
            ):
                return _Versions(row, Document.unpack(original), log, edited and Document.unpack(edited))
            if live:
                return _Versions(row, live, log, None)
            # One row for all entries, because each row hands the interpreter's lock back and forth.
            entries = "SELECT group_concat(entry) FROM (SELECT entry FROM {} WHERE meeting = ? ORDER BY number)"
            parts = [connection.execute(entries.format(table), values).fetchone()[0] for table in _JOURNAL_TABLES]
        return _Versions(row, Document.of(replay_journal(f"[{','.join(filter(None, parts))}]", row)), log, None)

    @contextlib.contextmanager
    def _if_unchanged(self, row: sqlite3.Row) -> Iterator[sqlite3.Connection | None]:
        """A transaction, or None if another has edited or compacted the meeting since `row` was read.

        The slow work is done before it, because the journals of all running streams wait for a transaction.
        """
        with self._database.writing() as connection:
            now = _row(connection, row["id"])
            yield connection if all(now[key] == row[key] for key in ("number", "version", "writer")) else None


def missing(id: str) -> Refusal:
    return Refusal("missing", f"There is no meeting {id[:64]!r}.", "It may have expired. /v1/meetings lists them.")


def _row(connection: sqlite3.Connection, id: str) -> sqlite3.Row:
    row: sqlite3.Row | None = connection.execute(f"{_ROWS} WHERE id = ?", [id]).fetchone()
    if row is None:
        raise missing(id)
    return row


def _patched(versions: _Versions, patch: Patch) -> tuple[Meeting, dict[str, list[Edit]]]:
    """The meeting after the patch, and the lines of its log that change. An edit that is undone becomes empty."""
    log: dict[str, list[Edit]] = {edit.edit: [] for edit in patch.edits if isinstance(edit, Undo)}
    if unknown := log.keys() - versions.log.keys():
        raise Refusal("conflict", f"The meeting has no edit {min(unknown)[:64]!r} to undo.")
    meeting = versions.original.meeting() if log else versions.meeting()
    unfit = replay(meeting, versions.log | log) if log else set()
    if unfit and unfit - replay(versions.original.meeting(), versions.log):
        raise Refusal("conflict", "A later edit builds on that one.", "Undo the later one first.")
    return meeting, log | {patch.id: checked(meeting, patch)}


def checked(meeting: Meeting, patch: Patch) -> list[Edit]:
    """Make the patch's edits, and return them as `apply` does."""
    try:
        return [made for edit in patch.edits if not isinstance(edit, Keep | Undo) for made in apply(meeting, edit)]
    except SettingsError as error:
        raise Refusal.of("conflict", error) from None


def _terms(meeting: Meeting, stream: str | None) -> set[str]:
    return searchable((word.word for word in meeting.words), *meeting.names.values(), meeting.title, stream)


def _describe(connection: sqlite3.Connection, row: sqlite3.Row, meeting: Meeting, terms: set[str]) -> None:
    """Bring the list and the search up to date. A journal may be ahead of `meeting`, so its terms stay."""
    title = meeting.title and meeting.title[:LISTED_TITLE_CHARACTERS]
    connection.execute(
        "UPDATE meetings SET title = ?, duration = max(duration, ?), speakers = ? WHERE number = ?",
        [title, meeting.duration, msgspec.json.encode(labels_of(meeting)).decode(), row["number"]],
    )
    search.add_terms(connection, row["number"], terms, replace=not row["writer"])


def _set_keep(connection: sqlite3.Connection, row: sqlite3.Row, keep: bool) -> None:
    connection.execute(
        "UPDATE meetings SET keep = :keep, expires = iif(:keep OR running, NULL, :now + lifetime) WHERE id = :id",
        {"keep": keep, "now": time.time(), "id": row["id"]},
    )


def _time(text: str) -> str | None:
    """An ISO 8601 time as the archive writes it. One without a zone is in UTC."""
    try:
        given = datetime.fromisoformat(text)
        return timestamp(given if given.tzinfo else given.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        return None


def _time_before(text: str) -> str:
    """A plus sign that was typed into a query arrives as a space."""
    if found := _time(text) or _time("+".join(text.rsplit(" ", 1))):
        return found
    raise Refusal("query", f"before is {text[:64]!r}.", "Give a meeting's id, or a time such as 2027-01-31T09:00Z.")
