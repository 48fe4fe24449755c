"""The replies that wait for a client whose protocol sends transcripts instead of our events."""

import asyncio
from functools import partial

from streamseg import Report

from ..admission.refusal import Refusal
from ..streams.connection import Connection, first_of
from ..streams.session import Session
from .codec import Codec

MAX_UNSENT = 8192
"""This leaves room for a client that sends over an hour of speech before it reads anything."""


class Outbox:
    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._unsent: asyncio.Queue[str] = asyncio.Queue()

    def follow(self, track: int, session: Session) -> None:
        if session.transcription:
            session.transcription.readers.append(partial(self._add_report, track))

    def add(self, text: str) -> None:
        self._unsent.put_nowait(text)

    def check_room(self) -> None:
        """Call this before more is taken from the client."""
        if self._unsent.qsize() > MAX_UNSENT:
            raise Refusal("unread", f"Over {MAX_UNSENT} replies have not been read.", "Read while you send.")

    async def send_all(self, connection: Connection, tracks: list[Session]) -> None:
        """Send replies until all tracks have ended and the client has had everything."""

        async def send() -> None:
            while True:
                await connection.send(await self._unsent.get())
                self._unsent.task_done()

        async def finish() -> None:
            for track in tracks:
                await track.finished.wait()
            for text in self._codec.encode_end(tracks[0].stream.received):
                self.add(text)
            await self._unsent.join()

        await first_of(send(), finish())

    def _add_report(self, track: int, report: Report) -> None:
        for text in self._codec.encode_report(track, report):
            self.add(text)
