"""`--save`: keeps a live stream's meeting file up to date."""

import argparse
import asyncio
import contextlib
import itertools
import logging
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import streamseg

from .targets import check_targets, json_target

EVERY_S = 3.0

log = logging.getLogger("streamseg.save")


def add_save(parser: argparse.ArgumentParser) -> None:
    help = "keep the meeting in this file, for `streamseg export`; an earlier meeting there gets a numbered name"
    parser.add_argument("--save", metavar="PATH", help=help)


class MeetingFile:
    """The file of one meeting, which is written again and again. It never replaces another meeting."""

    def __init__(self, path: str, inputs: Iterable[str | None], settings: streamseg.Settings) -> None:
        self.path = json_target("--save", path)
        self._written: bytes | None = None
        check_targets("--save", [self.path], inputs, settings, overwrite=True)
        if self._holds_something():
            try:
                streamseg.Meeting.load(self.path)
            except streamseg.SettingsError as error:
                raise streamseg.SettingsError(f"--save takes only the place of a meeting. {error}") from None

    def write(self, data: bytes) -> None:
        try:
            if self._holds_something():
                self._make_room()
        except OSError as error:
            raise streamseg.StreamsegError(f"Cannot write {self.path}: {error.strerror}.") from None
        streamseg.write_file(self.path, data)
        self._written = data

    def _holds_something(self) -> bool:
        return os.path.isfile(self.path) and os.path.getsize(self.path) > 0

    def _make_room(self) -> None:
        if self._written is None:
            earlier = self.path.resolve() if self.path.is_symlink() else self.path
            log.info("The earlier meeting in %s is now %s.", self.path, earlier.rename(_numbered(earlier)))
        elif self.path.read_bytes() != self._written:
            taken, self.path = self.path, _numbered(self.path)
            log.warning("Another program has changed %s, so this meeting goes on in %s.", taken, self.path)


def _numbered(path: Path) -> Path:
    """Return the first free one of `meeting-1.json`, `meeting-2.json` and so on."""
    paths = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
    return next(each for each in paths if not os.path.lexists(each))


class Saver:
    """Enter it outside the stream's own block, so that it sees the last events. Without a `path` it does nothing."""

    def __init__(self, path: str | None, inputs: Iterable[str | None], settings: streamseg.Settings) -> None:
        self.recorder = streamseg.MeetingRecorder()
        self._file = None if path is None else MeetingFile(path, inputs, settings)
        self._over = asyncio.Event()
        self._saving: asyncio.Task[None] | None = None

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

    def add_words(self, words: Iterable[streamseg.Word]) -> None:
        if self._file:
            self.recorder.add_words(words)

    def follow(self, stream: streamseg.Stream, source: streamseg.Source) -> None:
        """Call it as soon as the stream has started. Its `on_event` is still called."""
        if self._file:
            before = stream.on_event
            self.recorder.started = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

            def see(event: streamseg.Event) -> None:
                self.recorder.offset = source.offset  # A pipe has an offset only once its first audio has come.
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
                log.info("The saved meeting is up to date again.")
            failing = bool(error)

    async def _save(self) -> streamseg.StreamsegError | None:
        file, recorder = self._file, self.recorder.copy()
        assert file
        try:
            if recorder.decided:  # A source that fails at once leaves an earlier meeting where it is.
                await asyncio.to_thread(lambda: file.write(recorder.meeting().to_json()))
        except streamseg.StreamsegError as error:
            return error
        return None
