"""The other worker processes of this server, as one worker sees them.

The kernel spreads connections among the workers, and a stream runs where its first connection lands. The workers
share a private folder, with a Unix socket for each, and a symbolic link from each stream name to its worker.
"""

import asyncio
import os
from collections.abc import MutableSequence
from enum import IntEnum
from pathlib import Path

from websockets.asyncio.client import ClientConnection, unix_connect
from websockets.exceptions import WebSocketException

from ..admission.refusal import Refusal
from .card_turns import CardTurns

_UNREACHABLE = "A worker of the server does not answer.", "Try again later."
ANSWER_WAIT_S = 10.0


class Count(IntEnum):
    """These are counted across workers."""

    STREAMS = 0
    SUBSCRIBERS = 1
    SOURCES = 2
    SOURCES_DOWN = 3
    OVERLOADED = 4
    STREAMS_BEHIND = 5
    AT_CAPACITY = 6
    CAPTIONS_LATE = 7


class Peers:
    """Without a folder, this is a server of one process: every name is its own and there is nobody to ask."""

    def __init__(
        self,
        index: int = 0,
        folder: Path | None = None,
        counts: MutableSequence[int] | None = None,
        card_turns: CardTurns | None = None,
    ) -> None:
        self.index, self.card_turns = index, card_turns
        self._folder = folder
        self._counts = [0] * len(Count) if counts is None else counts
        self.others = [other for other in range(len(self._counts) // len(Count)) if other != index]

    def socket_path(self, index: int) -> str:
        return f"{self._folder}/{index}.socket"

    def set_count(self, what: Count, ours: int) -> None:
        self._counts[self.index * len(Count) + what] = ours

    def total(self, what: Count) -> int:
        return sum(self._counts[what :: len(Count)])

    def owner(self, name: str) -> int | None:
        """Return the other worker that has this name, if one has."""
        try:
            index = int(os.readlink(self._folder / name)) if self._folder else self.index
        except FileNotFoundError:
            return None
        return None if index == self.index else index

    def claim(self, name: str) -> bool:
        """Take a name, unless another worker has it."""
        while self._folder:
            try:
                os.symlink(str(self.index), self._folder / name)
                return True
            except FileExistsError:
                try:
                    return int(os.readlink(self._folder / name)) == self.index
                except FileNotFoundError:
                    continue  # The name was given up just now.
        return True

    def release(self, name: str) -> None:
        """Give up a name that this worker has claimed."""
        if self._folder:
            os.unlink(self._folder / name)

    async def link(self, index: int, path: str) -> ClientConnection:
        """Open a WebSocket to another worker, which serves it from its own streams alone."""
        try:
            return await unix_connect(
                self.socket_path(index),
                f"ws://localhost{path}",
                compression=None,
                ping_interval=None,
                max_size=None,
                open_timeout=ANSWER_WAIT_S,
            )
        except (OSError, WebSocketException):
            raise Refusal("stopping", *_UNREACHABLE) from None

    async def ask(self, path: str, question: bytes | None = None) -> list[bytes]:
        """The one message that each other worker has at `path`, or with which it answers `question` there."""

        async def ask_one(index: int) -> bytes:
            try:
                async with await self.link(index, path) as link, asyncio.timeout(ANSWER_WAIT_S):
                    if question:
                        await link.send(question)
                    return await link.recv(decode=False)
            except (OSError, WebSocketException):
                raise Refusal("stopping", *_UNREACHABLE) from None

        return await asyncio.gather(*map(ask_one, self.others))
