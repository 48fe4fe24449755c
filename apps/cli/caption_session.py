"""One run of `streamseg captions`: a stream's events and its words go in, and a format's text comes out."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import BinaryIO

from msgspec.structs import replace

from streamseg import Caption, Captioner, Captions, CaptionWriter, Event, Stream, StreamEnded, Word, WordReader

from .options import trouble

log = logging.getLogger("streamseg.captions")

HISTORY_S = 7 * 86_400.0
"""A file is read at full speed, so its words may be very far behind."""
_READ_AHEAD_WORDS = 10_000
_SLICE_WORDS = 200


class CaptionOutput:
    """Writes and flushes each caption as soon as it is complete, and then hands it to `on_caption`."""

    def __init__(self, stream: Stream, format: CaptionWriter, file: BinaryIO) -> None:
        self.on_caption: Callable[[Caption], Awaitable[None]] | None = None
        self._stream, self._format, self._file = stream, format, file
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="streamseg-captions")
        self._in_turn, self._written = asyncio.Lock(), 0

    async def __aenter__(self) -> "CaptionOutput":
        await self._write(self._format.header)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._thread.shutdown(wait=False)

    async def add(self, captions: list[Caption], next_s: float = math.inf) -> None:
        """`next_s` is when the caption after these starts, if that is known."""
        if not captions:
            return
        text = ""
        for caption, after_s in zip(captions, [*(each.start for each in captions[1:]), next_s], strict=True):
            stamped = replace(caption, stream=self._stream.name, run=self._stream.run, seq=self._written)
            text += self._format.render(stamped, after_s)
            self._written += 1
        async with self._in_turn:
            await self._write(text)
            if self.on_caption:
                for caption in captions:
                    await self.on_caption(caption)

    async def _write(self, text: str) -> None:
        """It writes on a thread, because a reader that is slow must not delay a hop."""

        def write() -> None:
            self._file.write(text.encode())
            self._file.flush()

        if text:
            await asyncio.get_running_loop().run_in_executor(self._thread, write)


class TranscribedSession:
    """This session makes captions with our own transcriber."""

    def __init__(self, captions: Captions) -> None:
        self._captions, self.stop = captions, captions.stop

    async def run(self, output: CaptionOutput) -> None:
        async with aclosing(self._captions.batches()) as batches:
            async for events in batches:
                for event in events:
                    _log_trouble(event)
                await output.add([event for event in events if isinstance(event, Caption)])


class WordSession:
    """This session makes captions from another recogniser's words, until both the stream and the words have ended."""

    def __init__(self, stream: Stream, words: WordReader, on_words: Callable[[list[Word]], None]) -> None:
        self._stream, self._words, self._on_words = stream, words, on_words
        # The audio's clock may race or stand still, so here the wall clock says when words have stopped.
        self._captioner = Captioner(hold_s=math.inf, history_s=HISTORY_S)
        self._room = asyncio.Event()
        self._cut_short_s = self._duration_s = math.inf
        self._after_the_end = 0

    def stop(self) -> None:
        """End the stream, and caption the words of its audio so far."""
        self._stream.end("interrupted")
        self._words.stop()

    async def run(self, output: CaptionOutput) -> None:
        self._output = output
        tasks = [asyncio.create_task(self._take_words()), asyncio.create_task(self._take_events())]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        if self._after_the_end:
            log.warning(
                "The audio ends at %.1f s, so what follows has no speaker (captions: %d). "
                "Are the words of this audio, with times in seconds?",
                self._duration_s,
                self._after_the_end,
            )

    async def _take_events(self) -> None:
        async for event in self._stream:
            _log_trouble(event)
            if isinstance(event, StreamEnded):
                self._duration_s = event.duration
                if event.reason != "end":
                    self._cut_short_s = event.duration
                    self._captioner.discard_from(event.duration)
                    self._words.stop()
            await self._emit(self._captioner.add_event(event))
            self._room.set()

    async def _take_words(self) -> None:
        while (words := await self._read()) is not None:
            for first in range(0, len(words), _SLICE_WORDS):
                while self._captioner.waiting > _READ_AHEAD_WORDS:
                    self._room.clear()
                    await self._room.wait()
                spoken = [word for word in words[first : first + _SLICE_WORDS] if word.start < self._cut_short_s]
                self._on_words(spoken)
                await self._emit(self._captioner.add_words(spoken))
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
        self._after_the_end += sum(each.speaker is None and each.start >= self._duration_s for each in captions)
        await self._output.add(captions, self._captioner.next_start)


def _log_trouble(event: Event) -> None:
    if message := trouble(event):
        log.warning("%s", message)
