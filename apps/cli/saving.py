"""`--save`: keeps a live stream's meeting file up to date."""

import argparse
import asyncio
import contextlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import streamseg

from ..captions.words import Word
from .results import check_targets, format_of_suffix

EVERY_S = 3.0

log = logging.getLogger("streamseg.save")


def add_save(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--save", metavar="PATH", help="keep the meeting in this file, for `streamseg export`")


class Saver:
    """Enter it outside the stream's own block, so that it sees the last events. Without a `path` it does nothing."""

    def __init__(self, path: str | None, inputs: Iterable[str | None]) -> None:
        self.recorder = streamseg.MeetingRecorder()
        self._path = None if path is None else Path(path)
        self._over = asyncio.Event()
        self._saving: asyncio.Task[None] | None = None
        if self._path:
            if path == "-" or format_of_suffix(path) not in (None, "json"):
                raise streamseg.SettingsError(
                    "--save writes JSON, which `streamseg export` converts. Name a .json file."
                )
            check_targets("--save", [self._path], inputs)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._saving:
            self._over.set()
            await self._saving
            if error := await self._save():
                if kind is None:
                    raise error
                log.error("%s", error)

    def add_words(self, words: Iterable[Word]) -> None:
        if self._path:
            self.recorder.add_words(streamseg.Word(text, start, end) for start, end, text in words)

    def follow(self, stream: streamseg.Stream, source: streamseg.Source) -> None:
        """Call it as soon as the stream has started. Its `on_event` is still called."""
        if self._path:
            before = stream.on_event

            def see(event: streamseg.Event) -> None:
                self.recorder.offset = source.offset  # a pipe tells it only with its first audio
                self.recorder.add(event)
                if before:
                    before(event)

            stream.on_event = see
            self._saving = asyncio.create_task(self._keep_saving(stream))

    async def _keep_saving(self, stream: streamseg.Stream) -> None:
        failing = False
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), EVERY_S)
                return
            error = await self._save()
            if error and not failing:
                stream.warn("save_failed", f"{error} The last whole copy is kept, and saving is tried again.")
            elif failing and not error:
                log.info("%s is up to date again.", self._path)
            failing = bool(error)

    async def _save(self) -> streamseg.StreamsegError | None:
        path, recorder = self._path, self.recorder.copy()
        assert path
        try:
            if recorder.decided:  # a source that fails at once must not cost an earlier meeting
                await asyncio.to_thread(lambda: recorder.meeting().save(path))
        except streamseg.StreamsegError as error:
            return error
        return None
