"""What the archive keeps, for how long, and through what."""

import contextlib
import hashlib
import shutil
import sqlite3
import stat
import subprocess
import time
from datetime import datetime
from types import SimpleNamespace

import httpx
import psutil
import pytest
import soundfile

from streamseg import Meeting, SettingsError, StreamEnded, Word
from streamseg.apps.server.archive import archive, database, deletion
from streamseg.apps.server.archive.record import Record
from streamseg.apps.server.streams import configured_sources
from tests.support.meetings import TURNS, eventually, hold_meeting, ids, listed, patch, speak, transcript
from tests.support.scripted_pipeline import voices
from tests.support.server import daemon, flac, of_type, serving, tones, until

SAID = ["S1: Good mornings", "S2: Café zebracorn."]


def count(path, rows):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


async def is_full(server, full=True):
    health = await server.get("/healthz")
    return health.status_code == 200 and health.json()["archive_full"] is full


async def test_every_run_is_a_meeting_that_outlasts_the_server(path):
    async with serving() as server:
        first = await hold_meeting(server)
        (empty, *_) = await server.stream("room", b"")
        assert (await server.get("/v1/streams/room/meeting")).headers["Streamseg-Run"] == first
        client, running = await speak(server, "hall", "keep=1")
        assert [(each["id"], each["running"]) for each in await listed(server)] == [
            (running, True),
            (empty["run"], False),
            (first, False),
        ]
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.glob(f"{path.name}*")} == {0o600}
    async with serving() as server:
        assert [await transcript(server, id) for id in (first, running)] == [SAID, SAID]
        (summary,) = await listed(server, "stream=hall")
        assert summary == {
            "id": running,
            "stream": "hall",
            "title": None,
            "started": summary["started"],
            "duration": 6,
            "speakers": ["S1", "S2"],
            "running": False,
            "keep": True,
            "expires": None,
            "audio": False,
            "version": 0,
        }
        started = datetime.fromisoformat(summary["started"]) - datetime.fromisoformat(client.events[0]["time"])
        assert abs(started.total_seconds()) < 1
        assert (await server.get(f"/v1/meetings/{running}")).json()["started"] == summary["started"]
    assert list(path.parent.glob(f"{path.name}*")) == [path]


@pytest.mark.slow
async def test_a_later_merge_and_revision_reach_the_stored_meeting(server, path):
    client, id = await speak(server, query="revise=1")
    await client.send({"type": "merge", "speaker": "S2", "into": "S1"}, {"type": "name", "speaker": "S1", "name": "Bo"})
    (revised,) = of_type(await client.finish(), "revised")
    await until(lambda: count(path, "documents"))
    meeting = (await server.get(f"/v1/meetings/{id}")).json()
    assert [turn["end"] for turn in meeting["turns"]] == [round(turn["end"], 3) for turn in revised["turns"]]
    assert await transcript(server, id) == ["Bo: Good mornings Café zebracorn."]
    assert count(path, "journal") == count(path, "recent") == 0


@pytest.mark.slow
async def test_workers_share_the_archive_and_a_kill_leaves_what_was_said(tmp_path, path):
    async with daemon(tmp_path, "--workers", "2", "--embedder", "none") as server:
        client, id = await speak(server, query="record=1")
        for name in ("Al", "Bea", "Cy", "Di", "Ed", "Ada"):  # Some of these land on the other worker.
            await patch(server, id, {"op": "rename", "speaker": "S1", "name": name})
            assert (await client.read("speaker_named"))["name"] == name
            assert await ids(server, f"q={name}") == [id]
        await until(lambda: count(path, "sound"))
        async with serving() as other:
            assert [each["running"] for each in await listed(other)] == [True]
        for process in [*psutil.Process(server.process.pid).children(), server.process]:
            process.kill()
    async with serving() as server:
        await eventually(lambda: _has_ended(server))
        assert await transcript(server, id) == ["Ada: Good mornings", SAID[1]]
        assert (await server.get(f"/v1/meetings/{id}/audio")).content.startswith(b"OggS")


async def _has_ended(server):
    (summary,) = await listed(server)
    return summary["expires"] and not summary["running"]


async def test_a_meeting_goes_an_hour_after_its_end_unless_it_is_kept(path, monkeypatch):
    async with serving(keep_meetings=2) as server:
        for_two_days = await hold_meeting(server)
    async with serving() as server:
        plain, kept, kept_later = [await hold_meeting(server, query=query) for query in ("", "keep=1", "")]
        await patch(server, kept_later, {"op": "keep", "keep": True})
        _, running = await speak(server)
        (expires,) = (each["expires"] for each in await listed(server) if each["id"] == plain)
        assert datetime.fromisoformat(expires).timestamp() == pytest.approx(time.time() + 3600, abs=300)
        for hours, left in ((1.1, [running, kept_later, kept, for_two_days]), (49, [running, kept_later, kept])):
            monkeypatch.setattr(deletion, "time", SimpleNamespace(time=lambda hours=hours: time.time() + hours * 3600))
            await until(lambda left=left: count(path, "meetings") == len(left))
            assert await ids(server) == left


@pytest.mark.parametrize("running", [True, False])
async def test_deleting_removes_the_words_and_the_sound_from_the_disk(server, path, running):
    other = await hold_meeting(server, "hall", words={"harmless": 1})
    client, id = await speak(server, query="record=1")
    await until(lambda: count(path, "sound") and count(path, "terms WHERE term = 'zebracorn'"))
    if not running:
        await client.finish()
        await until(lambda: count(path, "documents") == 2)
    sound = (await server.get(f"/v1/meetings/{id}/audio")).content[:60]
    assert (await server.request("DELETE", f"/v1/meetings/{id}")).status_code == 204
    if running:
        assert (await client.finish())[-1]["duration"] == 6
    assert (await server.get(f"/v1/meetings/{id}")).status_code == 404
    assert await ids(server) == [other]
    data = subprocess.check_output(["cat", *path.parent.glob(f"{path.name}*")])
    assert [text in data for text in (b"harmless", b"zebracorn", sound)] == [True, False, False]


async def test_deepgrams_and_openais_requests_are_never_stored(recogniser, path):
    async with serving(server_asr_model="scripted", keep_meetings=30) as server:
        client = await server.connect("/v1/listen?encoding=linear16&sample_rate=16000&keep=1&record=1")
        await client.play(tones(*TURNS))
        await client.read("Results")
        (session,) = server.service.streams.values()
        renamed = await patch(server, session.stream.run, {"op": "rename", "speaker": "S1", "name": "Ada"})
        assert renamed.json()["speakers"]["S1"]["name"] == "Ada"
        await client.finish()
        assert (await server.request("POST", "/v1/listen?keep=1", flac(*TURNS))).status_code == 200
        form = httpx.Request("POST", "http://localhost", files={"file": flac(*TURNS)}, data={"keep": "1"})
        reply = await server.request("POST", "/v1/audio/transcriptions?keep=1", form.read(), **form.headers)
        assert "W1" in reply.text
        assert (await listed(server), count(path, "sqlite_sequence")) == ([], 0)


async def test_a_full_archive_stops_no_stream_drops_nothing_and_recovers(caplog):
    def large(seed):
        words = [Word(hashlib.sha256(bytes([seed]) + b"%d" % n).hexdigest(), n, n) for n in range(2200)]
        return Meeting(5000, words=words).to_json()

    async with serving(max_archive_bytes=1_000_000) as server:
        kept = await hold_meeting(server, "hall", "keep=1")
        ballast = [(await server.request("POST", "/v1/meetings", large(seed))) for seed in range(4)]
        assert [reply.status_code for reply in ballast] == [201, 201, 201, 503]
        await eventually(lambda: is_full(server))
        client, id = await speak(server)
        await eventually(lambda: _is_warned(client))
        assert await transcript(server, id) == SAID
        await client.finish()
        upload = await server.request("POST", "/v1/diarize?keep=1", flac(*TURNS))
        assert (len(upload.json()["turns"]), upload.headers["Streamseg-Warnings"]) == (2, "archive_full")
        assert await ids(server) == [*(reply.json()["id"] for reply in ballast[2::-1]), kept]
        await server.request("DELETE", f"/v1/meetings/{ballast[0].json()['id']}")
        await eventually(lambda: is_full(server, False))
    async with serving() as server:
        assert [await transcript(server, each) for each in (kept, id)] == [SAID, SAID]
    assert "max_archive_bytes is 1000000" in caplog.text


async def _is_warned(client):
    await client.play(bytes(16_000))
    await client.read()
    return [event for event in of_type(client.events, "warning") if event["code"] == "archive_full"]


async def test_a_meeting_that_waits_too_long_for_a_full_disk_keeps_its_beginning(server, path, monkeypatch):
    client, id = await speak(server)
    assert await transcript(server, id) == SAID
    with monkeypatch.context() as full:
        full.setattr(database, "DISK_RESERVE_BYTES", shutil.disk_usage(path).total)
        full.setattr(archive, "MOST_WAITING", 0)
        await eventually(lambda: is_full(server))
        await client.send({"type": "name", "speaker": "S1", "name": "Ada"})
        await client.finish()
        await eventually(lambda: _has_ended(server))
    assert await transcript(server, id) == SAID


async def test_later_streams_do_not_push_out_a_kept_meeting_that_waits_for_room(server, path, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(database, "DISK_RESERVE_BYTES", shutil.disk_usage(path).total)
        full.setattr(archive, "MOST_WAITING", 2)
        await eventually(lambda: is_full(server))
        kept, _, newest = [await hold_meeting(server, query=query) for query in ("keep=1", "", "")]
        for _ in range(2):
            await server.stream("room", b"", "keep=1")
        assert await ids(server) == []
    assert await ids(server) == [newest, kept]
    assert await transcript(server, kept) == SAID


async def test_a_file_that_is_no_archive_of_this_version_is_refused_and_left_alone(tmp_path, path):
    async with serving():
        pass
    (tmp_path / "notes").write_text("Some notes that are long enough to have a header. " * 20)
    for file, statement in ((path, "PRAGMA user_version = 2"), (tmp_path / "other", "CREATE TABLE other (x)")):
        with contextlib.closing(sqlite3.connect(file)) as connection:
            connection.execute(statement)
    causes = {path: "newer streamseg", tmp_path / "other": "another program's", tmp_path / "notes": "not a database"}
    for file, cause in (causes | {tmp_path: "Give --meetings another path"}).items():
        before = file.is_file() and file.read_bytes()
        with pytest.raises(SettingsError, match=cause):
            async with serving(meetings=file):
                pass
        assert (file.is_file() and file.read_bytes()) == before


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["SILENCE_S", "LONGEST_RUN_S"])
async def test_a_standing_source_starts_new_meetings_and_loses_no_audio_between_them(tmp_path, monkeypatch, limit):
    soundfile.write(tmp_path / "a.wav", voices((1, 0.2, 0.8), (2, 2.6, 3.2), seconds=3.4), 16000)
    monkeypatch.setattr(configured_sources, limit, 0.6)
    ended, add = [], Record.add

    def note_ends(record, event):
        ended.extend([event] if isinstance(event, StreamEnded) else [])
        add(record, event)

    monkeypatch.setattr(Record, "add", note_ends)
    source = {"name": "lobby", "source": str(tmp_path / "a.wav"), "keep": True, "record": True, "latency": 0.3}
    async with serving(sources=[source]) as server:
        await until(lambda: ended and ended[-1].reason == "end")
        assert sum(event.duration for event in ended) == pytest.approx(3.4)
        assert {event.reason for event in ended[:-1]} == {"new_meeting"}
        with_speech = [event.run for event in ended[:-1] if event.talk_time] + [ended[-1].run]
        await eventually(lambda: _lists(server, with_speech[::-1]))
        assert {(each["keep"], each["audio"]) for each in await listed(server) if each["speakers"]} == {(True, True)}


async def _lists(server, expected):
    return await ids(server) == expected


async def test_the_list_has_pages_and_finds_words_and_names(server):
    async def add(started, text, name="Zoë Quinn"):
        words = [Word(word, at, at + 1, "S1") for at, word in enumerate(text.split())]
        file = Meeting(9, names={"S1": name}, words=words, started=started).to_json()
        return (await server.request("POST", "/v1/meetings?title=Minutes", file)).json()["id"]

    old = await add("2020-01-01T10:00:00+01:00", "The budget, at 100%")
    tied = {await add("2021-01-01", "预算 会 议 明天", "李雷"), await add("2021-01-01", "Straße BUDGETS")}
    _, live = await speak(server)
    everything = await ids(server)
    assert (everything[0], set(everything[1:3]), everything[3:]) == (live, tied, [old])
    assert [await ids(server, f"limit=1&before={id}") for id in everything] == [[id] for id in everything[1:]] + [[]]
    assert await ids(server, "before=2020-01-01T10:30:00+01:00") == [old]
    await eventually(lambda: ids(server, "q=zebracorn"))
    found = {"cafe MORNING": 1, "room": 1, "budget": 2, "budget 100": 1, "zoe": 2, "strasse": 1, "minutes": 3}
    found |= {"会议": 1, "议明天": 1, "雷": 1, "天明": 0, "bu": 0, "budget zebracorn": 0, '%25"*': 0}
    assert {query: len(await ids(server, f"q={query}")) for query in found} == found
    for query in ("limit=0", "limit=many", "before=yesterday", "stream=a/b"):
        assert (await server.get(f"/v1/meetings?{query}")).status_code == 400
    again = await server.request("POST", f"/v1/meetings?id={old}", Meeting(1).to_json())
    assert (again.status_code, again.json()["duration"]) == (200, 9)
