"""The error by which the server refuses a client."""

import re
from typing import Self

from streamseg import StreamsegError, VoiceConflictError

POLICY = 1008
TRY_LATER = 1013
RETRY_AFTER_S = 10
_STATUS = {
    "token": 401,
    "host": 403,
    "origin": 403,
    "voices": 403,
    "link": 403,
    "missing": 404,
    "idle": 408,
    "conflict": 409,
    "size": 413,
    "audio": 415,
    "sample": 422,
    "name_taken": 422,
    "known_as": 422,
    "store": 500,
    "recogniser": 500,
    "conversion": 500,
}
_QUOTED = re.compile(r"""(?<!\w)['"].*['"]""", re.DOTALL)


class Refusal(Exception):
    """The client is told the `reason` and then the `remedy`. `cause` is one word, for the status and the metrics."""

    def __init__(self, cause: str, reason: str, remedy: str = "", *, known_as: str | None = None) -> None:
        super().__init__(f"{reason} {remedy}" if remedy else reason)
        self.cause, self.reason, self.remedy = cause, reason, remedy
        self.known_as = known_as
        """The name that a refused voice has already, if any."""
        self.error: StreamsegError | None = None
        """The library's error that this passes on, if any."""

    @classmethod
    def of(cls, cause: str, error: StreamsegError, remedy: str | None = None) -> Self:
        """Pass on the library's `error`, with another `remedy` if its own is of no use to a client."""
        known_as = None
        if isinstance(error, VoiceConflictError):
            cause, known_as = "known_as" if error.known_as else "name_taken", error.known_as
        refusal = cls(cause, error.reason, error.remedy if remedy is None else remedy, known_as=known_as)
        refusal.error = error
        return refusal

    @property
    def code(self) -> int:
        """The WebSocket close code."""
        return TRY_LATER if self.cause in ("full", "overload", "stopping") else POLICY

    @property
    def status(self) -> int:
        """The HTTP status."""
        return 503 if self.code == TRY_LATER else _STATUS.get(self.cause, 400)

    @property
    def body(self) -> dict[str, str]:
        """The JSON of our own routes' errors."""
        return {"error": str(self)} | ({"known_as": self.known_as} if self.known_as else {})

    @property
    def headers(self) -> dict[str, str]:
        """Return the headers that HTTP requires with this status."""
        if self.code == TRY_LATER:
            return {"Retry-After": str(RETRY_AFTER_S)}
        return {"WWW-Authenticate": "Bearer"} if self.cause == "token" else {}

    @property
    def loggable(self) -> str:
        """The message without what it quotes from the client: a mistyped URL can put a secret in any field."""
        return _QUOTED.sub("...", str(self))
