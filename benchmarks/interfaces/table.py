"""The time of everything that users call: each command, route and Python call, and each kind of live client.

    python -m benchmarks.interfaces --device cuda --jobs 8 --asr-model base --talk meeting.flac

Each row starts afresh in a process of its own. Its start-up is the time until it has dealt with half a second of audio.
The other cells are seconds beyond that, so a command's start-up is subtracted. Rows that transcribe need `--asr-model`.
On a CPU, give short `--lengths` and few `--streams`.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import soundfile

from benchmarks.audio import joined
from benchmarks.interfaces import clients
from benchmarks.interfaces.inputs import FIRST_S, FORMATS, Input, make_inputs
from benchmarks.interfaces.rows import ROWS, Refused
from streamseg import VoiceError
from tests.support import STREAMSEG, recording

SHORT_S = 5


@contextlib.contextmanager
def own_folder(voices):
    """A place for one row's files, with its own archive and its own copy of the known `voices`."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ |= {"XDG_DATA_HOME": folder, "STREAMSEG_VOICES": f"{folder}/voices.json"}
        Path("voices.json").write_bytes(voices)
        yield


def time_row(name, folder, lengths, voices):
    row, began = ROWS[name], time.perf_counter()

    def timed(given):
        started = time.perf_counter()
        try:
            work(given)
        except (Refused, VoiceError):
            if not (row.too_short and given.seconds < SHORT_S):
                raise
        return time.perf_counter() - started

    with own_folder(voices), row.start() as work:
        timed(first := Input(folder, FIRST_S, "wav"))
        start_s, each_s = time.perf_counter() - began, timed(first) if row.starts_each_time else 0
        cells = [
            f"{max(timed(Input(folder, seconds, format)) - each_s, 0):.2f}"
            if format == "wav" or row.every_format
            else ""
            for seconds in lengths
            for format in FORMATS
        ]
    return [f"{each_s or start_s:.2f}", *cells]


def time_client(name, talk, seconds, streams, voices):
    with own_folder(voices):
        streams, cpu_ms, lag_ms, lost = clients.measure(name, talk, seconds, streams)
    return [str(streams), f"{cpu_ms:.2f} ms", f"{lag_ms:.0f} ms", lost]


def print_table(heads, jobs):
    """Print the table, and return whether every row could be measured."""
    print(f"\n| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for name, job in jobs.items():
        print(f"| {name} | {job.exception()!r} |" if job.exception() else f"| {' | '.join([name, *job.result()])} |")
        sys.stdout.flush()
    return not any(job.exception() for job in jobs.values())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--asr-model", help="the Whisper model of the rows that transcribe")
    parser.add_argument("--talk", type=Path, help="a 16 kHz recording of several people (default: the bundled ones)")
    parser.add_argument("--lengths", nargs="+", type=float, default=[2, 300, 3600], help="the inputs' seconds")
    parser.add_argument("--streams", type=int, default=1000, help="the most live clients of one kind")
    parser.add_argument("--seconds", type=float, default=5, help="how long live clients are measured")
    parser.add_argument("--only", default="", help="a regular expression for the names of the rows")
    parser.add_argument("--jobs", type=int, default=1, help="rows that run at once")
    parser.add_argument("--inputs", type=Path, help="keep the inputs in this folder, for the next run")
    args = parser.parse_args(arguments)
    talk = soundfile.read(args.talk, dtype="float32")[0] if args.talk else joined()
    os.environ |= {"STREAMSEG_DEVICE": args.device, "STREAMSEG_ASR_MODEL": args.asr_model or ""}
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getcwd(), os.environ.get("PYTHONPATH")]))

    def chosen(rows):
        return [
            name for name, row in rows.items() if re.search(args.only, name) and row.transcribes <= bool(args.asr_model)
        ]

    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(args.jobs, spawn, max_tasks_per_child=1) as pool:
        (folder := (args.inputs or Path(scratch)).absolute()).mkdir(exist_ok=True)
        make_inputs(folder, talk, [FIRST_S, *args.lengths])
        # This also compiles whatever a first start has to.
        subprocess.run([*STREAMSEG, "enroll", "Ada", recording("solo-cori"), f"--voices={scratch}/voices"], check=True)
        voices = Path(scratch, "voices").read_bytes()
        rows = {name: pool.submit(time_row, name, folder, args.lengths, voices) for name in chosen(ROWS)}
        live = {
            name: pool.submit(time_client, name, talk, args.seconds, args.streams, voices)
            for name in chosen(clients.CLIENTS)
        }
        columns = [f"{seconds:g} s, {format.upper()}" for seconds in args.lengths for format in FORMATS]
        complete = print_table(["Seconds", "Start-up", *columns], rows)
        complete &= print_table(
            ["Live clients", "Streams", "CPU for a stream's second", "Wait for a batch", "Lost"], live
        )
    return 0 if complete else 1
