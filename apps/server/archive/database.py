"""The archive's file: its tables, its version, its transactions and its size. All of it blocks, so use a thread."""

import contextlib
import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from streamseg import SettingsError

from ..admission.refusal import Refusal

VERSION = 1
APPLICATION_ID = int.from_bytes(b"SSEG")
DISK_RESERVE_BYTES = 32 << 20
"""The disk counts as full with less than this free, because SQLite needs room even to delete."""
LOCK_WAIT_S = 30.0
_OF_A_MEETING = "meeting INTEGER NOT NULL REFERENCES meetings ON DELETE CASCADE"
_TABLES = f"""
CREATE TABLE IF NOT EXISTS meetings (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    stream TEXT,
    title TEXT,
    started TEXT NOT NULL,               -- UTC in ISO 8601, to the millisecond.
    duration REAL NOT NULL DEFAULT 0,
    speakers TEXT NOT NULL DEFAULT '[]', -- A JSON list of labels.
    running INTEGER NOT NULL,
    keep INTEGER NOT NULL,
    lifetime REAL NOT NULL,              -- The seconds for which it stays after its end, without `keep`.
    expires REAL,                        -- Unix time.
    version INTEGER NOT NULL DEFAULT 0,  -- This counts its edits.
    writer TEXT                          -- Whoever has yet to turn its journal into a document.
);
CREATE INDEX IF NOT EXISTS meetings_by_start ON meetings (started);
CREATE INDEX IF NOT EXISTS meetings_by_stream ON meetings (stream, started);
CREATE INDEX IF NOT EXISTS meetings_by_expiry ON meetings (expires) WHERE expires NOT NULL;
CREATE INDEX IF NOT EXISTS meetings_by_writer ON meetings (writer, running) WHERE writer NOT NULL;
CREATE TABLE IF NOT EXISTS writers (writer TEXT PRIMARY KEY);
-- A journal's newest entries are in `recent`. Its older ones are in `journal`, many to a row with commas between.
CREATE TABLE IF NOT EXISTS recent (number INTEGER PRIMARY KEY, {_OF_A_MEETING}, entry TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS recent_by_meeting ON recent (meeting);
CREATE TABLE IF NOT EXISTS journal (number INTEGER PRIMARY KEY, {_OF_A_MEETING}, entry TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS journal_by_meeting ON journal (meeting);
CREATE TABLE IF NOT EXISTS documents ({_OF_A_MEETING} PRIMARY KEY, edited BLOB, original BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS edits (
    number INTEGER PRIMARY KEY, {_OF_A_MEETING}, id TEXT NOT NULL, edits TEXT NOT NULL, UNIQUE (meeting, id)
);
CREATE TABLE IF NOT EXISTS sound ({_OF_A_MEETING}, position INTEGER NOT NULL, data BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS sound_by_position ON sound (meeting, position);
CREATE TABLE IF NOT EXISTS terms (term TEXT NOT NULL, {_OF_A_MEETING}, PRIMARY KEY (term, meeting)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS terms_by_meeting ON terms (meeting);
CREATE TABLE IF NOT EXISTS links (stream TEXT PRIMARY KEY, key TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
"""
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_OTHER_PATH = "Give --meetings another path."
_DISK_FULL = "full", "The archive's disk is full.", "Make room on it. Even deleting a meeting needs a few megabytes."


class Database:
    """Each transaction has a connection of its own, so any thread may use it. A failure raises a `Refusal`."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        self.path, self._most_bytes = path, most_bytes
        self.log_has_deleted_rows = False
        """This says whether `erase_log` is due. It stays true if another process was using the log."""
        self._open: sqlite3.Connection | None = None  # While it lasts, SQLite keeps its log between transactions.

    def open(self) -> None:
        """Make the file if there is none. Raises `SettingsError` for a path that can never be an archive."""
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if not self.path.exists():  # Closing a file that SQLite has open would give up its locks.
                self.path.touch(0o600)
            if not os.access(self.path, os.W_OK) or not os.access(self.path.parent, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            with contextlib.ExitStack() as stack:
                connection = stack.enter_context(contextlib.closing(self._connect()))
                self._prepare(connection)
                self._open = connection
                stack.pop_all()
        except (OSError, sqlite3.Error) as error:
            if _is_lack_of_room(error):
                raise Refusal(*_DISK_FULL) from None
            cause = getattr(error, "strerror", None) or error
            raise SettingsError(f"Cannot use {self.path} as the archive of meetings: {cause}.", _OTHER_PATH) from None

    def close(self) -> None:
        if self._open:
            self._open.close()
            self._open = None

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as connection:
            connection.execute("BEGIN")
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All that is written in the block is stored, or none of it."""
        with self._connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def erase_log(self) -> None:
        """Erase SQLite's log, which keeps the earlier pages of deleted rows after they are overwritten in the file."""
        self.log_has_deleted_rows = True
        with self._connection() as connection:
            self.log_has_deleted_rows = bool(connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()["busy"])

    def check_room(self, more_bytes: int = 0) -> None:
        with self.reading() as connection:
            (size,) = connection.execute(_SIZE).fetchone()
            free = shutil.disk_usage(self.path.parent).free
        if size + more_bytes >= self._most_bytes:
            full = f"The archive is full: max_archive_bytes is {self._most_bytes}."
            raise Refusal("full", full, "Delete meetings, or raise that.")
        if free < DISK_RESERVE_BYTES + 2 * more_bytes:  # A write goes to the log first, and then to the file.
            raise Refusal("full", "The archive's disk is full.", "Delete meetings, or make room on it.")

    def _prepare(self, connection: sqlite3.Connection) -> None:
        marks = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application, version, tables = connection.execute(marks).fetchone()
        if application != APPLICATION_ID and tables:
            raise SettingsError(f"{self.path} is another program's database.", _OTHER_PATH)
        if version > VERSION:
            raise SettingsError(f"{self.path} has version {version}, from a newer streamseg.", "Upgrade to open it.")
        if not tables:
            self.path.chmod(0o600)
            connection.executescript(f"PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE; {_TABLES} COMMIT;")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(marks).fetchone()  # Only a connection that has read keeps the log open.

    def _connect(self) -> sqlite3.Connection:
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        connection = sqlite3.connect(address, LOCK_WAIT_S, isolation_level=None, check_same_thread=False, uri=True)
        connection.row_factory = sqlite3.Row
        return connection

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if not self._open:
            raise Refusal(*_DISK_FULL)
        try:
            with contextlib.closing(self._connect()) as connection:
                connection.executescript(
                    "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY"
                )
                yield connection
        except (OSError, sqlite3.Error) as error:
            if _is_lack_of_room(error):
                raise Refusal(*_DISK_FULL) from None
            raise Refusal("store", f"The archive cannot be used: {error}.", "Check its file and its disk.") from None


def _is_lack_of_room(error: OSError | sqlite3.Error) -> bool:
    """SQLite reports a quota or a limit on a file's size as a failed write."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
