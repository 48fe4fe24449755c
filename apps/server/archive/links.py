"""The keys of the audiences' links, one for a stream's name. All of it blocks, so use a thread."""

import secrets

from .database import Database


class Links:
    def __init__(self, database: Database) -> None:
        self._database = database

    def key_of(self, stream: str) -> str | None:
        with self._database.reading() as connection:
            return next(
                (key for (key,) in connection.execute("SELECT key FROM links WHERE stream = ?", [stream])), None
            )

    def make(self, stream: str) -> str:
        """The stream's key, which stays the same until it is withdrawn."""
        while not (key := self.key_of(stream)):
            with self._database.writing() as connection:
                connection.execute("INSERT OR IGNORE INTO links VALUES (?, ?)", [stream, secrets.token_urlsafe(18)])
        return key

    def withdraw(self, stream: str) -> None:
        with self._database.writing() as connection:
            connection.execute("DELETE FROM links WHERE stream = ?", [stream])
