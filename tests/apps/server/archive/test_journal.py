"""The writer, without a server."""

import contextlib
import sqlite3

import pytest

from streamseg import TurnEnded, TurnStarted, Word
from streamseg.apps.server.archive.database import Database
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
