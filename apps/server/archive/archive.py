"""One worker's side of the archive: it writes its running meetings every few seconds, and answers for them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from streamseg import Settings, Stream

from ..admission.refusal import Refusal
from .database import Database
from .deletion import delete_expired
from .documents import Document, Summary, labels_of
from .journal import Journal, Update
from .links import Links
from .meetings import Meetings
from .record import Record

LIFETIME_S = 3600.0
"""A meeting stays this long after its end, unless it is kept."""
WRITE_EVERY_S = 2.0
TIDY_EVERY_S = 5.0
MOST_WAITING = 200
"""While the archive is full, this many meetings that have ended wait in memory for as long as they would be stored.

The first to go are those in which nobody spoke, then those without `keep`, and then the oldest.
"""
_Result = TypeVar("_Result")
logger = logging.getLogger("streamseg.server")


class LiveMeeting(msgspec.Struct, frozen=True):
    """A meeting from a worker's memory. The archive lacks it if it is never stored, or if there was no room."""

    summary: Summary
    document: Document
    in_archive: bool


class Archive:
    """`meetings` and `links` block. The loop does no more than collect what the writer's thread then stores."""

    def __init__(self, settings: Settings) -> None:
        path = Path(settings.meetings or platformdirs.user_data_path("streamseg") / "meetings.db")
        self._lifetime_s = lifetime_s = max(LIFETIME_S, (settings.keep_meetings or 0) * 86_400)
        self._database = database = Database(path, settings.max_archive_bytes)
        self.meetings, self.links = Meetings(database, lifetime_s), Links(database)
        self.trouble: Refusal | None = None
        """If nothing can be stored now, this gives the reason."""
        self._journal = Journal(database, lifetime_s)
        self._records: dict[str, Record] = {}
        self._urgent: dict[str, Record] = {}  # These have started or ended since they were last written.
        self._abandoned: list[Update] = []
        self._damaged: set[str] = set()
        self._writing, self._working = asyncio.Lock(), asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="streamseg-archive")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the archive.

        Leave this only after the streams have ended. A path that cannot be an archive raises `SettingsError`.
        """
        tasks = []
        try:
            await self._write([])
            with contextlib.suppress(Refusal):
                await self._on_thread(self._journal.adopt_orphans)
            tasks = [asyncio.create_task(self._keep_writing()), asyncio.create_task(self._keep_tidy())]
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for record in self._records.values():
                if record.sound:
                    record.sound.end()
            await _sound_finished(self._records.values())
            if self._records:
                await self.write()
            await self._on_thread(self._journal.close)
            self._thread.shutdown(wait=False)

    def start(self, stream: Stream, *, stored: bool, keep: bool, sound: bool) -> Record:
        record = self._records[stream.run] = Record(stream, self._ended, stored=stored, keep=keep, sound=sound)
        if stored:
            self._urgent[record.id] = record
        return record

    async def catch_up(self, id: str | None = None) -> None:
        """Write the meeting `id`, and all that have started or ended, so that a request finds them."""
        records = [*self._urgent.values(), *filter(None, [self.record(id)])]
        if records:
            await _sound_finished(record for record in records if record.ended_at is not None)
            await self._write(records)

    async def write(self) -> None:
        """Write what has happened in all meetings since the last time."""
        await self._write(self._records.values())

    async def tidy(self) -> None:
        """Delete the meetings that have expired, end those of killed servers, and turn journals into documents."""
        while await asyncio.to_thread(delete_expired, self._database):
            pass
        await asyncio.to_thread(self._journal.adopt_orphans)
        for id in set(await asyncio.to_thread(self._journal.ended)) - self._damaged:
            try:
                await self.work(partial(self.meetings.compact, id))
            except Refusal:
                raise
            except Exception:  # One meeting must not stop the others from expiring.
                logger.exception("The journal of the meeting %s cannot be read", id)
                self._damaged.add(id)

    async def live(self, record: Record) -> LiveMeeting:
        recorder, in_archive = record.recorder(), record.in_archive

        def make() -> LiveMeeting:
            meeting = recorder.meeting()
            labels, running = labels_of(meeting), not recorder.ended
            summary = Summary(record.id, record.name, None, record.started, meeting.duration, labels, running)
            return LiveMeeting(summary, Document.of(meeting), in_archive)

        return await self.work(make)

    async def delete(self, id: str) -> None:
        await self.catch_up(id)
        async with self._writing:
            if record := self.record(id):
                self._forget(record)
        if not record or record.in_archive:
            await asyncio.to_thread(self.meetings.delete, id)

    def record(self, id: str | None) -> Record | None:
        return self._records.get(id or "")

    def newest_of(self, stream: str) -> Record | None:
        """The stream's last meeting in memory, unless that is an empty one which has ended."""
        named = (record for record in reversed(self._records.values()) if record.name == stream)
        return next((record for record in named if record.ended_at is None or record.duration), None)

    async def work(self, job: Callable[[], _Result]) -> _Result:
        """Do a job on a whole meeting, on a thread. Many at once would crowd the loop out of the interpreter."""
        async with self._working:
            return await asyncio.to_thread(job)

    def _ended(self, record: Record) -> None:
        if record.stored:
            self._urgent[record.id] = record
        else:
            self._forget(record)

    def _forget(self, record: Record) -> None:
        record.stop_storing()
        self._records.pop(record.id, None)
        self._urgent.pop(record.id, None)

    async def _on_thread(self, job: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, job)

    async def _keep_writing(self) -> None:
        while True:
            await asyncio.sleep(WRITE_EVERY_S)
            try:
                await self.write()
            except Exception as error:  # Writing must be tried again, and the fault must show in `/healthz`.
                if not self.trouble:
                    logger.exception("Meetings are not being stored")
                self.trouble = Refusal("store", f"The archive cannot be written: {error}")

    async def _write(self, records: Iterable[Record]) -> None:
        """It is never cut short, or what has been stored would be stored again."""
        await asyncio.shield(self._write_in_turn(set(records)))

    async def _write_in_turn(self, records: set[Record]) -> None:
        async with self._writing:
            trouble = None
            try:
                await self._on_thread(self._prepare)
                await self._store([record for record in records if record.stored])
            except Refusal as refusal:
                trouble = refusal
                for record in records:
                    if record.stored:
                        record.not_written(refusal.reason)
                self._abandon_overdue()
            if trouble and not self.trouble:
                logger.warning("Meetings are not being stored. %s", trouble)
            elif self.trouble and not trouble:
                logger.info("Meetings are being stored again.")
            self.trouble = trouble

    def _prepare(self) -> None:
        if not self._journal.is_open:  # The disk may have been full when the server started.
            self._journal.open()
        if self._abandoned:  # Their ends are written even to a full archive, so that they expire.
            self._journal.write(self._abandoned)
            self._abandoned = []
        self._database.check_room()

    async def _store(self, records: list[Record]) -> None:
        if not records:
            return
        updates = [record.update() for record in records]
        sounds = [sound for record in records if record.sound and (sound := record.unwritten_sound())]
        deleted = set(await self._on_thread(partial(self._journal.write, updates, sounds)))
        sound_bytes = {id: len(data) for id, _, data in sounds}
        for record, update in zip(records, updates, strict=True):
            record.written(update, sound_bytes.get(record.id, 0))
            if update.ended or record.id in deleted:
                self._forget(record)
            elif update.opening and record.ended_at is None:
                del self._urgent[record.id]

    def _abandon_overdue(self) -> None:
        def worth(record: Record) -> tuple[bool, bool, float]:
            return record.has_speech, record.keep, record.ended_at or 0.0

        waiting = (record for record in self._urgent.values() if record.ended_at is not None)
        for place, record in enumerate(sorted(waiting, key=worth, reverse=True)):
            is_expired = not record.keep and (record.ended_at or 0.0) < time.monotonic() - self._lifetime_s
            if place >= MOST_WAITING or is_expired:
                logger.warning("The meeting %s of the stream %s was not stored to its end.", record.id, record.name)
                if record.in_archive:
                    self._abandoned.append(Update(record.id, record.written_duration, ended=True))
                self._forget(record)

    async def _keep_tidy(self) -> None:
        while True:
            with contextlib.suppress(Refusal):  # The writer reports it.
                await self.tidy()
            await asyncio.sleep(TIDY_EVERY_S)


async def _sound_finished(records: Iterable[Record]) -> None:
    if tasks := [record.sound.task for record in records if record.sound]:
        await asyncio.wait(tasks)
