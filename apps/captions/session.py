"""One run of `streamseg captions`: a stream's events and a source's words go in, a format's text comes out."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, Protocol

from msgspec.structs import replace

from streamseg import Caption, Captioner, CaptionWriter, Event, Gap, Stream, StreamEnded, StreamWarning
from streamseg.transcript.words import Word, in_order

log = logging.getLogger("streamseg.captions")

HISTORY_S = 7 * 86_400.0
"""A file is read at full speed, so its words may be very far behind."""
_READ_AHEAD_WORDS = 10_000
_SLICE_WORDS = 200


class WordSource(Protocol):
    whole_utterances: bool
    """Whether each `read` ends where the speech does, so that its last cue need not wait for more."""

    async def follow(self, event: Event) -> None:
        """See the stream's next event. Waiting here holds a file back."""

    async def read(self) -> list[Word] | None:
        """The next words, or None after the last."""

    def stop(self) -> None:
        """Come to an end soon."""


class Session:
    """Runs until both the stream and the words have ended. Each caption is written and flushed once complete."""

    def __init__(self, stream: Stream, words: WordSource, format: CaptionWriter, file: BinaryIO) -> None:
        self.on_words: Callable[[list[Word]], None] | None = None
        self.on_caption: Callable[[Caption], Awaitable[None]] | None = None
        self._stream, self._words, self._format, self._file = stream, words, format, file
        # The audio's clock may race or stand still, so here the wall clock says when words have stopped.
        self._captioner = Captioner(hold_s=math.inf, history_s=HISTORY_S)
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="streamseg-captions")
        self._room, self._in_turn = asyncio.Event(), asyncio.Lock()
        self._cut_short_s = self._duration_s = math.inf
        self._written = self._after_the_end = 0

    def stop(self) -> None:
        """End the stream, and caption what it has heard."""
        self._stream.end("interrupted")
        self._words.stop()

    async def run(self) -> None:
        tasks = []
        try:
            await self._write(self._format.header)
            tasks = [asyncio.create_task(self._take_words()), asyncio.create_task(self._take_events())]
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            self._writer.shutdown(wait=False)
        if self._after_the_end:
            log.warning(
                "The audio ends at %.1f s, so what follows has no speaker (captions: %d). "
                "Are the words of this audio, with times in seconds?",
                self._duration_s,
                self._after_the_end,
            )

    async def _take_events(self) -> None:
        async for event in self._stream:
            if isinstance(event, StreamWarning):
                log.warning("%s", event.message)
            elif isinstance(event, Gap):
                log.warning("No audio from %.2f s to %.2f s (%s).", event.start, event.end, event.reason)
            elif isinstance(event, StreamEnded):
                self._duration_s = event.duration
                if event.reason != "end":
                    self._cut_short_s = event.duration
                    self._captioner.discard_from(event.duration)
                    self._words.stop()
            await self._emit(self._captioner.add_event(event))
            self._room.set()
            await self._words.follow(event)

    async def _take_words(self) -> None:
        last_s = 0.0
        while (words := await self._read()) is not None:
            if words := in_order(words, last_s):
                last_s = words[-1].start
            for first in range(0, len(words), _SLICE_WORDS):
                while self._captioner.waiting > _READ_AHEAD_WORDS:
                    self._room.clear()
                    await self._room.wait()
                heard = [word for word in words[first : first + _SLICE_WORDS] if word.start < self._cut_short_s]
                if self.on_words:
                    self.on_words(heard)
                await self._emit(self._captioner.add_words(heard))
            if self._words.whole_utterances:
                await self._emit(self._captioner.flush())
        await self._emit(self._captioner.flush())

    async def _read(self) -> list[Word] | None:
        reading = asyncio.create_task(self._words.read())
        try:
            await asyncio.wait([reading], timeout=Captioner.HOLD_S)
            if not reading.done():
                await self._emit(self._captioner.flush())
            return await reading
        finally:
            reading.cancel()

    async def _emit(self, captions: list[Caption]) -> None:
        text = ""
        starts = [*(caption.start for caption in captions), self._captioner.next_start]
        for caption, next_s in zip(captions, starts[1:], strict=True):
            stamped = replace(caption, stream=self._stream.name, run=self._stream.run, seq=self._written)
            text += self._format.render(stamped, next_s)
            self._written += 1
            self._after_the_end += caption.speaker is None and caption.start >= self._duration_s
        if not captions:
            return
        async with self._in_turn:  # both tasks emit
            await self._write(text)
            if self.on_caption:
                for caption in captions:
                    await self.on_caption(caption)

    async def _write(self, text: str) -> None:
        """On a thread, in order: a reader that is slow must not delay a hop."""

        def write() -> None:
            self._file.write(text.encode())
            self._file.flush()

        if text:
            await asyncio.get_running_loop().run_in_executor(self._writer, write)
