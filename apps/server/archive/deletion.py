"""Deletes meetings from the archive's file. All of it blocks, so use a thread."""

import time

from .database import Database

ROWS_PER_STEP = 250
"""A step holds up the running meetings only briefly, and needs less room than the disk's reserve has."""
EXPIRED_AT_ONCE = 100
_LONG_TABLES = {"sound": "rowid", "journal": "rowid", "terms": "term"}


def delete_meeting(database: Database, id: str) -> None:
    """The meeting is marked as expired first, so that its deletion is finished even after a kill."""
    with database.writing() as connection:
        connection.execute("UPDATE meetings SET expires = 0 WHERE id = ?", [id])
    _delete_rows(database, id)
    database.erase_log()


def delete_expired(database: Database) -> bool:
    """Delete some of the meetings whose time is over. Returns whether there may be more."""
    with database.reading() as connection:
        values = [time.time(), EXPIRED_AT_ONCE]
        expired = connection.execute("SELECT id FROM meetings WHERE expires <= ? LIMIT ?", values).fetchall()
    for (id,) in expired:
        _delete_rows(database, id)
    if database.log_has_deleted_rows:
        database.erase_log()
    return len(expired) == EXPIRED_AT_ONCE


def _delete_rows(database: Database, id: str) -> None:
    """A meeting that someone has decided to keep before the first step is left alone."""
    number = None
    while True:
        with database.writing() as connection:
            if number is None:
                expired = "SELECT max(number) FROM meetings WHERE id = ? AND expires <= ?"
                if (number := connection.execute(expired, [id, time.time()]).fetchone()[0]) is None:
                    return
            database.log_has_deleted_rows = True
            steps = (connection.execute(_step(*each), [number]).rowcount for each in _LONG_TABLES.items())
            if ROWS_PER_STEP not in steps:
                connection.execute("DELETE FROM meetings WHERE number = ?", [number])
                return


def _step(table: str, key: str) -> str:
    some = f"SELECT {key} FROM {table} WHERE meeting = ?1 LIMIT {ROWS_PER_STEP}"
    return f"DELETE FROM {table} WHERE meeting = ?1 AND {key} IN ({some})"
