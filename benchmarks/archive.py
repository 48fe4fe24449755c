"""What the archive costs: `python -m benchmarks.archive requests|streams|sound`.

`requests` fills an archive with meetings of an hour, each with 9,000 made-up words in a Zipf distribution, and times
requests to a server on it. Twenty are added as uploads are, and the rest are copies of those, made in SQL.
`streams` gives the archive the events of many streams at a GPU's hop, as fast as it takes them, and has it write as
often as a server does. It reports the CPU time for one hop of one stream, and the bytes written.
`sound` takes the CPU time of recording speech as Opus.
"""

import argparse
import asyncio
import contextlib
import random
import secrets
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import httpx
import numpy as np
import psutil

import streamseg
from streamseg import Event, Frames, Meeting, StreamEnded, Turn, TurnEnded, TurnStarted, Word
from streamseg.apps.server.archive.archive import WRITE_EVERY_S, Archive
from streamseg.apps.server.archive.sound import RATE, OpusEncoder
from streamseg.apps.server.process.daemon import listening

ORIGINALS = 20
ENDED = 10
HOP_S = 0.1
HOPS_PER_TURN = 30
SPEECH = Path(__file__).parent.parent / "tests/speech/meeting.opus"


def made_up_word(rank: int) -> str:
    digits = (int(digit, 32) for digit in np.base_repr(rank, 32))
    return "".join("bdklmnrs"[digit % 8] + "aeio"[digit // 8] for digit in digits)


def an_hour(seed: int) -> Meeting:
    ranks = np.random.default_rng(seed).zipf(1.25, 9000) % 50_000
    turns = [Turn(f"S{1 + start // 4 % 5}", start, start + 3.8) for start in range(0, 3600, 4)]
    words = [
        Word(made_up_word(rank), round(at * 0.4, 3), round(at * 0.4 + 0.2, 3), turns[at // 10].speaker)
        for at, rank in enumerate(ranks.tolist())
    ]
    return Meeting(3600, turns, {"S1": f"Chair{seed}"}, words)


def copy_meetings(path: Path, count: int) -> None:
    copies = f"""
        PRAGMA cache_size = -400000; PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF;
        WITH RECURSIVE each (n) AS (SELECT {ORIGINALS + 1} UNION ALL SELECT n + 1 FROM each WHERE n < {count})
        INSERT INTO meetings (number, id, stream, started, duration, speakers, running, keep, lifetime)
        SELECT n, 'm' || n, 'room' || (n % 50), strftime('%Y-%m-%dT%H:%M:%fZ', 1.6e9 + n * 3600, 'unixepoch'), duration,
            speakers, 0, 1, 0 FROM each JOIN meetings ON number = 1 + n % {ORIGINALS};
        CREATE TEMP TABLE copies AS SELECT number, 1 + number % {ORIGINALS} AS source FROM meetings
            WHERE stream NOT NULL;
        CREATE INDEX temp.by_source ON copies (source, number);
        CREATE TEMP TABLE originals AS SELECT * FROM terms ORDER BY term;
        INSERT INTO documents SELECT number, NULL, original FROM copies JOIN documents ON meeting = source;
        INSERT INTO terms SELECT term, number FROM originals CROSS JOIN copies ON meeting = source;
    """
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(copies)


async def requests(path: Path, count: int) -> None:
    settings = streamseg.load_settings(meetings=path, port=0, embedder="none", device="cpu")
    if not path.exists():
        async with (archive := Archive(settings)).running():
            for seed in range(ORIGINALS):
                archive.meetings.add(f"m{seed + 1}", an_hour(seed), keep=True)
        copy_meetings(path, count)
    print(
        f"{count} meetings, {path.stat().st_size / 1e9:.2f} GB\n\n| Request | Found | Wall | CPU |\n|---|---|---|---|"
    )
    common, rare = made_up_word(1), max((word.word for word in an_hour(3).words), key=len)
    queries = ["", f"before=m{count // 2}", "stream=room7", f"q={common}", f"q={rare}", "q=chair7", "q=absent"]
    queries += [f"q={made_up_word(40)[:3]}", f"q={' '.join(map(made_up_word, range(40, 44)))}"]
    queries += [f"q={' '.join(made_up_word(rank)[:3] for rank in range(32, 40))}"]
    assign = {"edits": [{"op": "assign", "start": 12, "end": 14.5, "speaker": "S2"}]}
    calls: list[tuple[str, str, Any]] = [("GET", f"/v1/meetings?{query}", None) for query in queries]
    calls += [("GET", f"/v1/meetings/m1{query}", None) for query in ("", "?view=1", "?format=srt")]
    calls += [("PATCH", "/v1/meetings/m2?view=1", assign)]
    async with listening(settings) as service, httpx.AsyncClient(trust_env=False, timeout=60) as http:
        for method, address, body in calls:
            times = []
            for _ in range(5):
                wall, cpu = time.perf_counter(), time.process_time()
                reply = await http.request(method, f"http://127.0.0.1:{service.settings.port}{address}", json=body)
                times.append((time.perf_counter() - wall, time.process_time() - cpu))
            found = len(reply.raise_for_status().json()["meetings"]) if "/m1" not in address and not body else ""
            wall_s, cpu_s = map(statistics.median, zip(*times, strict=True))
            print(f"| {method} {address} | {found} | {wall_s * 1000:.0f} ms | {cpu_s * 1000:.0f} ms |")


def events_of(hop: int) -> list[Event]:
    """Return final and provisional frames, and every three seconds a change of speaker."""
    at, speaker = round(hop * HOP_S, 3), f"S{hop // HOPS_PER_TURN % 4 + 1}"
    common: dict[str, Any] = {"stream": "room1234", "run": "0123456789abcdef", "seq": hop + 1}
    frames = [Frames(start=at, end=at, step=0.017, final=final, speakers={}, **common) for final in (True, False)]
    turns = {
        0: TurnStarted(speaker=speaker, start=at, **common),
        28: TurnEnded(speaker=speaker, start=round(max(at - 2.8, 0), 3), end=at, **common),
    }
    return [*frames, *filter(None, [turns.get(hop % HOPS_PER_TURN)])]


def spent() -> np.ndarray:
    """The CPU seconds of this thread and of all, and the bytes that the process has written."""
    return np.array([time.thread_time(), time.process_time(), psutil.Process().io_counters().write_chars])


async def streams(path: Path, count: int, minutes: float, *, keep: bool) -> None:
    hops, hops_per_write = round(minutes * 60 / HOP_S), round(WRITE_EVERY_S / HOP_S)
    events = [events_of(hop) for hop in range(hops + HOPS_PER_TURN)]
    state = SimpleNamespace(names={}, talk_time=dict.fromkeys(["S1", "S2", "S3", "S4"], 1.0))
    runs: list[Any] = [SimpleNamespace(run=secrets.token_hex(8), name=f"room{n}", state=state) for n in range(count)]
    costs = {part: np.zeros(3) for part in ("Taking the events", "Writing", "Ending and deleting")}
    async with (archive := Archive(streamseg.Settings(meetings=str(path)))).running():
        records = [archive.start(run, stored=True, keep=keep, sound=False) for run in runs]
        for first in range(0, hops, hops_per_write):
            calls = [
                (record.add, event)
                for hop in range(first, first + hops_per_write)
                for number, record in enumerate(records)
                for event in events[hop + number % HOPS_PER_TURN]
            ]
            before = spent()
            for add, event in calls:
                add(event)
            costs["Taking the events"] += (taken := spent()) - before
            await archive.write()
            costs["Writing"] += spent() - taken
        size, sample = path.stat().st_size, random.Random(0).sample(records, ENDED)
        before = spent()
        for record in sample:  # Meetings end one by one among those that go on.
            record.add(StreamEnded(duration=record.duration, reason="end", talk_time={}))
            await archive.catch_up()
            await archive.tidy()
            await archive.delete(record.id)
        costs["Ending and deleting"] = (spent() - before) * count / ENDED
    stream_hours = count * minutes / 60
    print(f"{count} streams of {minutes:g} minutes. Each grows by {size / stream_hours / 1e6:.2f} MB an hour.\n")
    print("| | A hop, on the loop | A hop, on all threads | Written in a stream-hour |\n|---|---|---|---|")
    for part, (loop_s, all_s, written) in (costs | {"In all": sum(costs.values(), np.zeros(3))}).items():
        loop_us, all_us = (seconds / hops / count * 1e6 for seconds in (loop_s, all_s))
        print(f"| {part} | {loop_us:.2f} µs | {all_us:.2f} µs | {written / stream_hours / 1e6:.2f} MB |")


async def sound() -> None:
    async with streamseg.Source(SPEECH) as source:
        audio = np.concatenate([chunk async for chunk in source if isinstance(chunk, np.ndarray)])
    encoder, began, audio_s = OpusEncoder(), time.process_time(), len(audio) / RATE
    for start in range(0, len(audio), RATE):
        encoder.add([(start / RATE, audio[start : start + RATE])])
    encoder.close()
    share, hour_bytes = (time.process_time() - began) / audio_s, len(encoder.data) / audio_s * 3600
    print(f"A recorded stream takes {share:.2%} of a core, and {hour_bytes / 1e6:.1f} MB an hour.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["requests", "streams", "sound"])
    parser.add_argument("--meetings", type=int, default=10_000)
    parser.add_argument("--archive", type=Path, help="keep the archive of `requests` here, and use it again")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=20.0)
    parser.add_argument("--keep", action="store_true", help="keep the meetings of `streams`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "meetings.db")
        if args.part == "requests":
            asyncio.run(requests(args.archive or path, args.meetings))
        elif args.part == "streams":
            asyncio.run(streams(path, args.streams, args.minutes, keep=args.keep))
        else:
            asyncio.run(sound())


if __name__ == "__main__":
    main()
