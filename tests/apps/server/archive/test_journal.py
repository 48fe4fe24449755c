"""The writer, without a server."""

import contextlib
import os
import sqlite3

import pytest

from streamseg import Meeting, TurnEnded, TurnStarted, Word
from streamseg.apps.server.archive.database import DISK_RESERVE_BYTES, Database
from streamseg.apps.server.archive.journal import ENTRIES_PER_ROW, Entry, Journal, Opening, Update
from streamseg.apps.server.archive.meetings import Meetings

OPENING = Opening("room", "2027-01-01T09:00:00.000Z", False)


@pytest.fixture
def opened(path):
    database = Database(path, 10**9)
    (journal := Journal(database, 3600)).open()
    yield journal, Meetings(database, 3600)
    journal.close()


def test_a_write_takes_steps_in_proportion_to_its_streams(opened, monkeypatch):
    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 100)
        return connection

    connect, costs, entry = sqlite3.connect, [], Entry([TurnStarted(speaker="S1", start=0)], [Word("hello", 0, 1)])
    monkeypatch.setattr(sqlite3, "connect", counting)
    for count in (100, 400):
        steps = []
        opened[0].write([Update(f"{count}-{n}", 1.0, OPENING, entry, ["S1"]) for n in range(count)])
        costs.append(len(steps))
    assert 3 < costs[1] / costs[0] < 5


def test_entries_keep_their_meeting_and_their_order_when_they_are_gathered(opened, path):
    journal, meetings = opened
    said = {id: [f"{id}{at}" for at in range(2 * ENTRIES_PER_ROW + 3)] for id in "ab"}
    for at in range(len(said["a"])):
        entries = {id: Entry([], [Word(words[at], at, at + 0.5)]) for id, words in said.items()}
        journal.write([Update(id, at + 1, None if at else OPENING, entry) for id, entry in entries.items()])
    assert {id: [word.word for word in meetings.read(id).document.meeting().words] for id in said} == said
    with contextlib.closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("SELECT (SELECT count(*) FROM journal), count(*) FROM recent").fetchone()
    assert rows == (4, 6)


def test_a_long_recording_is_deleted_within_the_disks_reserve(opened, path, monkeypatch):
    _, meetings = opened
    for id, size in ("long", DISK_RESERVE_BYTES), ("later", DISK_RESERVE_BYTES // 2):
        meetings.add(id, Meeting(1), keep=True, sound=id.encode().ljust(size, b"."))
    meetings.add("small", Meeting(1), keep=True)
    meetings.delete("small")  # This empties the log.
    log_sizes = []
    monkeypatch.setattr(Database, "erase_log", lambda _: log_sizes.append(os.path.getsize(f"{path}-wal")))
    meetings.delete("long")
    assert 0 < log_sizes[0] < DISK_RESERVE_BYTES * 0.75
    assert [each.id for each in meetings.find(None, None, None, 9)] == ["later"]
    assert meetings.sound("later", 0, 6) == b"later."


def test_any_text_comes_back_from_the_journal_and_an_open_turn_ends_at_the_last_write(opened):
    journal, meetings = opened
    words = [Word(text, at, at + 0.5, "S1") for at, text in enumerate(["a\0b", "'; --", '\\"', "😀", "\u2028x"])]
    events = [TurnEnded(speaker="S1", start=0, end=2), TurnStarted(speaker="S1", start=3)]
    journal.write([Update("a", 3.0, OPENING, Entry(events, words[:2]), ["\0'"])])
    assert journal.write([Update("a", 6.0, None, Entry([], words[2:]), ended=True), Update("gone", 1.0)]) == ["gone"]
    assert meetings.read("a").summary.speakers == ["\0'"]
    before = meetings.read("a").document.meeting()
    meetings.compact("a")
    assert meetings.read("a").document.meeting() == before
    assert ([word.word for word in before.words], before.talk_time) == (["a\0b", "'; --", '\\"', "😀", "x"], {"S1": 5})
