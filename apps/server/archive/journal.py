"""Writes one worker's running meetings to the archive. All of it blocks, so use a thread."""

import contextlib
import os
import secrets
import time
from collections.abc import Sequence

import filelock
import msgspec

from streamseg import Event, Word

from ..admission.refusal import Refusal
from .database import Database
from .documents import searchable

ENTRIES_PER_ROW = 40
"""Entries are gathered into rows of about this many. In a long journal, each row costs two pages of writing."""
_END = "running = FALSE, expires = iif(keep, NULL, :now + lifetime)"

_WRITE = f"""
CREATE TEMP TABLE news AS SELECT json_extract(value, '$.id') AS id, json_extract(value, '$.duration') AS duration,
    json_extract(value, '$.opening') AS opening, json_extract(value, '$.entry') AS entry,
    json_extract(value, '$.speakers') AS speakers, json_extract(value, '$.ended') AS ended FROM json_each(:updates);
CREATE INDEX temp.news_by_id ON news (id);
INSERT INTO meetings (id, stream, started, keep, running, lifetime, writer)
    SELECT id, json_extract(opening, '$.stream'), json_extract(opening, '$.started'), json_extract(opening, '$.keep'),
    TRUE, :lifetime, :writer FROM news WHERE opening NOT NULL;
INSERT INTO recent (meeting, entry) SELECT number, entry FROM news CROSS JOIN meetings USING (id) WHERE entry NOT NULL;
UPDATE meetings SET (duration, speakers) = (
    SELECT news.duration, coalesce(news.speakers, meetings.speakers) FROM news WHERE news.id = meetings.id
) WHERE id IN (SELECT id FROM news);
UPDATE meetings SET {_END} WHERE id IN (SELECT id FROM news WHERE ended);
INSERT OR IGNORE INTO terms SELECT term.value, number FROM json_each(:terms) AS found
    CROSS JOIN meetings ON meetings.id = found.key CROSS JOIN json_each(found.value) AS term
"""
_IS_TIME_TO_GATHER = "SELECT max(number) >= ? * (SELECT count(*) FROM meetings WHERE writer NOT NULL) FROM recent"
_GATHER = """
INSERT INTO journal (meeting, entry)
    SELECT meeting, group_concat(entry) FROM (SELECT * FROM recent ORDER BY meeting, number) GROUP BY meeting
"""


class Entry(msgspec.Struct, gc=False):
    events: list[Event]
    words: list[Word]


class Opening(msgspec.Struct, gc=False):
    stream: str
    started: str
    keep: bool


class Update(msgspec.Struct, omit_defaults=True, gc=False):
    """An update holds what has happened in a meeting since the last one. The first has the meeting's `opening`."""

    id: str
    duration: float
    opening: Opening | None = None
    entry: Entry | None = None
    speakers: list[str] | None = None
    ended: bool = False


class Journal:
    """It holds a lock on a file beside the archive, by which other servers can tell when it has been killed."""

    def __init__(self, database: Database, lifetime_s: float) -> None:
        self._database, self._lifetime_s = database, lifetime_s
        self._writer = secrets.token_hex(8)
        self._lock = self._lock_of(self._writer)
        self.is_open = False

    def open(self) -> None:
        self._database.close()
        self._database.open()
        with self._database.writing() as connection:
            if not self._lock.is_locked:
                self._lock.acquire()
            connection.execute("INSERT INTO writers VALUES (?)", [self._writer])
        self.is_open = True

    def close(self) -> None:
        with contextlib.suppress(Refusal):
            self._retire(self._writer, self._lock)
        self._database.close()

    def write(self, updates: Sequence[Update], sounds: Sequence[tuple[str, int, bytes]] = ()) -> list[str]:
        """Store the updates, and chunks of sound by id and position. Returns the ids of meetings that were deleted.

        Each statement covers all meetings. One for each would wait for the interpreter's lock thousands of times.
        """
        values = {"writer": self._writer, "lifetime": self._lifetime_s, "now": time.time()}
        values["updates"] = msgspec.json.encode(updates).decode()
        terms = {update.id: found for update in updates if (found := _terms(update))}
        values["terms"] = msgspec.json.encode(terms).decode()
        with self._database.writing() as connection:
            for statement in _WRITE.split(";"):
                connection.execute(statement, values)
            if connection.execute(_IS_TIME_TO_GATHER, [ENTRIES_PER_ROW]).fetchone()[0]:
                connection.execute(_GATHER)
                connection.execute("DELETE FROM recent")
            connection.executemany("INSERT INTO sound SELECT number, ?2, ?3 FROM meetings WHERE id = ?1", sounds)
            return [id for (id,) in connection.execute("SELECT id FROM news WHERE id NOT IN (SELECT id FROM meetings)")]

    def adopt_orphans(self) -> None:
        """End the meetings of servers that have stopped or were killed, and take over their journals."""
        with self._database.reading() as connection:
            writers = connection.execute("SELECT writer FROM writers WHERE writer != ?", [self._writer]).fetchall()
        for (writer,) in writers:
            with contextlib.suppress(OSError):  # A server that still runs holds its lock.
                (lock := self._lock_of(writer)).acquire(blocking=False)
                self._retire(writer, lock)
        orphans = "writer NOT NULL AND writer NOT IN (SELECT writer FROM writers)"
        with self._database.writing() as connection:
            values = {"now": time.time(), "writer": self._writer}
            connection.execute(f"UPDATE meetings SET {_END} WHERE {orphans} AND running", values)
            connection.execute(f"UPDATE meetings SET writer = :writer WHERE {orphans}", values)

    def ended(self) -> list[str]:
        """The ids of our meetings that have ended and have no document yet."""
        with self._database.reading() as connection:
            rows = connection.execute("SELECT id FROM meetings WHERE writer = ? AND NOT running", [self._writer])
            return [id for (id,) in rows]

    def _lock_of(self, writer: str) -> filelock.BaseFileLock:
        return filelock.FileLock(f"{self._database.path.resolve()}-{writer}.lock", mode=0o600, thread_local=False)

    def _retire(self, writer: str, lock: filelock.BaseFileLock) -> None:
        try:
            with self._database.writing() as connection:
                connection.execute("DELETE FROM writers WHERE writer = ?", [writer])
        finally:
            lock.release()
            with contextlib.suppress(OSError):
                os.unlink(lock.lock_file)


def _terms(update: Update) -> set[str] | None:
    words = [word.word for word in update.entry.words] if update.entry else []
    names = [*(update.speakers or ()), update.opening.stream if update.opening else None]
    return searchable(words, *names) if words or any(names) else None
