"""Another recogniser's words, from a file or live from a pipe."""

import asyncio
import contextlib
import logging
import os
import stat
import threading
from collections.abc import Iterator
from itertools import chain

from streamseg.errors import SettingsError
from streamseg.formats.transcripts.parser import MAX_VALUE_CHARACTERS, Found, TranscriptParser
from streamseg.transcript.words import Word, in_order

log = logging.getLogger("streamseg.captions")

_BLOCK_BYTES = 1 << 16
_FILE_BLOCK_BYTES = MAX_VALUE_CHARACTERS // 2  # A file comes in one block, so that all its tokens can be joined.
_UNREAD_BLOCKS = 16
_LAST_WORDS_S = 0.5  # Ctrl-C reaches the recogniser too, which may still write what it has.


def read_words(path: str | os.PathLike[str]) -> list[Word]:
    """Return the words in a file that another recogniser wrote, in order. Raises `SettingsError` if it is broken."""
    words = []
    for found in chain.from_iterable(_parse(os.fspath(path), _FILE_BLOCK_BYTES)):
        if isinstance(found, SettingsError):
            raise found
        words.append(found)
    return in_order(words)


class WordReader:
    """A file is read and checked whole by `open`. A pipe is read as it comes, and a broken line there is skipped."""

    def __init__(self, path: str) -> None:
        self.broken_lines = 0
        self._any_words, self._last_s = False, 0.0
        self._path = path
        self._batches: asyncio.Queue[list[Found] | SettingsError | None] = asyncio.Queue()
        self._room = threading.Semaphore(_UNREAD_BLOCKS)

    async def open(self) -> None:
        try:
            mode = os.stat(0 if self._path == "-" else self._path).st_mode
        except OSError as error:
            raise _unreadable(self._path, error) from None
        if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            self._batches.put_nowait([*await asyncio.to_thread(read_words, self._path)])
            self._batches.put_nowait(None)
        else:  # The thread is a daemon, because nothing can interrupt a read of a quiet pipe.
            loop = asyncio.get_running_loop()
            threading.Thread(target=self._read_pipe, args=[loop], name="streamseg-words", daemon=True).start()

    async def read(self) -> list[Word] | None:
        """Return the next words, with rising times, or None after the last."""
        words: list[Word] = []
        while not words:
            batch = await self._batches.get()
            self._room.release()
            if batch is None:
                if not self._any_words:
                    log.warning("%s holds no words. Did the recogniser write them there?", _name_of(self._path))
                return None
            if isinstance(batch, SettingsError):
                raise batch
            for found in batch:
                if isinstance(found, Word):
                    words.append(found)
                else:
                    self.broken_lines += 1
                    log.warning("Skipped %s", found)
        words = in_order(words, self._last_s)
        self._any_words, self._last_s = True, words[-1].start
        return words

    async def read_all(self) -> list[Word]:
        """Open it, and read to the end."""
        await self.open()
        words: list[Word] = []
        while more := await self.read():
            words += more
        return in_order(words)

    def stop(self) -> None:
        asyncio.get_running_loop().call_later(_LAST_WORDS_S, self._batches.put_nowait, None)

    def _read_pipe(self, loop: asyncio.AbstractEventLoop) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            try:
                for batch in _parse(self._path, _BLOCK_BYTES):
                    self._room.acquire()
                    loop.call_soon_threadsafe(self._batches.put_nowait, batch)
            except SettingsError as error:
                loop.call_soon_threadsafe(self._batches.put_nowait, error)
            loop.call_soon_threadsafe(self._batches.put_nowait, None)


def _name_of(path: str) -> str:
    return "stdin" if path == "-" else path


def _parse(path: str, block_bytes: int) -> Iterator[list[Found]]:
    parser = TranscriptParser(_name_of(path))
    try:
        with open(os.dup(0) if path == "-" else os.path.expanduser(path), "rb", buffering=0) as file:
            while data := file.read(block_bytes):
                yield parser.feed(data)
    except OSError as error:
        raise _unreadable(path, error) from None
    yield parser.feed(b"")


def _unreadable(path: str, error: OSError) -> SettingsError:
    reason = f"The words in {_name_of(path)} cannot be read: {error.strerror}."
    return SettingsError(reason, "Name a file, a pipe, or - for stdin.")
