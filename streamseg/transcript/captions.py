"""A stream's events with its captions among them, for a program that plays a source itself."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from streamseg.engine.stream import Stream
from streamseg.errors import RecogniserError, StreamsegError
from streamseg.meeting.events import Event, Frames, StreamEnded, StreamWarning
from streamseg.transcript.captioning import TranscriptCaptioner
from streamseg.transcript.results import Report, Transcript
from streamseg.transcript.transcription import Transcription
from streamseg.transcript.words import RecognisedWord

UNREAD_EVENTS = 256
"""Beyond this many, further events wait in the stream's own queue."""

OnWords: TypeAlias = Callable[[list[RecognisedWord]], None]


class Captions:
    """A stream's events with its captions, drafts and the transcriber's warnings. `stream_ended` is still last.

    A failure of the recogniser is raised, except that a live stream goes on with a warning if it may pass.
    """

    def __init__(self, stream: Stream, transcription: Transcription, on_words: OnWords | None) -> None:
        self._stream, self._transcription, self._on_words = stream, transcription, on_words
        self._captioner, self._seq = TranscriptCaptioner(), 0
        self._unread: list[Event] = []
        self._failure: BaseException | None = None
        self._news, self._room, self._is_over = asyncio.Event(), asyncio.Event(), False
        transcription.readers.append(self._add_report)
        transcription.on_failure = self._fail

    async def __aiter__(self) -> AsyncIterator[Event]:
        async with aclosing(self.batches()) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    async def batches(self) -> AsyncGenerator[list[Event]]:
        """Yield the events in lists, each with as many as have come."""
        following = asyncio.create_task(self._follow())
        try:
            while self._unread or not self._is_over:
                if not self._unread:
                    self._news.clear()
                    await self._news.wait()
                    continue
                batch, self._unread = self._unread, []
                self._room.set()
                yield batch
            if self._failure:
                raise self._failure
        finally:
            following.cancel()
            self._transcription.close()

    def stop(self) -> None:
        """End the stream, and caption what is left of it, but no more than half a minute."""
        self._stream.end("interrupted")
        self._transcription.stop()

    async def _follow(self) -> None:
        transcription = self._transcription
        async for event in self._stream:
            self._seq = event.seq
            transcription.see(event)
            if isinstance(event, StreamEnded):
                transcription.finish(event.duration, partial(self._end, event))
                return
            self._add([event])
            while len(self._unread) > UNREAD_EVENTS:
                self._room.clear()
                await self._room.wait()
            if isinstance(event, Frames) and event.final:
                await transcription.room()
        self._end()

    def _add_report(self, report: Report) -> None:
        events: list[Event] = [report] if isinstance(report, StreamWarning) else []
        if isinstance(report, Transcript):
            events += self._captioner.add(report)
            if report.final and self._on_words:
                self._on_words(report.words)
        self._add([replace(event, stream=self._stream.name, run=self._stream.run, seq=self._seq) for event in events])

    def _add(self, events: list[Event]) -> None:
        self._unread += events
        self._news.set()

    def _fail(self, error: StreamsegError) -> None:
        if self._stream.live and isinstance(error, RecogniserError):
            self._transcription.warn_of(error)
        else:
            self._failure = error
            self._end()

    def _end(self, *last: Event) -> None:
        self._transcription.close()
        self._is_over = True
        self._add(list(last))
