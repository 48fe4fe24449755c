"""How many live streams one machine holds: speech at real pace, through `streamseg serve` or the engine alone.

    python -m benchmarks.load --streams 100 600 --seconds 60 --device cuda --json load.json

Lag is the time from when a sample's packet is handed over until the first `frames` event that covers the sample is
read, over all samples sent in the measured time. It includes the wait for the rest of the hop and for the two frames
that a window lacks, so its least p99 is a hop and 34 ms, rounded up to whole packets. Response is the machine's share:
from the packet that completes a hop to its event. A count holds when p99 lag is under a hop plus 100 ms, nothing was
skipped or lost, and the generator itself kept the pace. Memory per stream is the growth from the idle server, so it
includes the workspaces of the batch sizes that were first used under load.

With `--captions`, it also gives the times from the end of a word to its first draft and to its caption.
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.audio import as_pcm, joined
from benchmarks.load_players import END_WAIT_S, TAIL_S, Plan, Timings, play
from streamseg import load_settings, settle_embedder
from tests.support import SPEECH, whisper

EXCERPT_S = 120
PACKETS_PER_PLAYER_S = 10_000
START_WAIT_S = 120
ALLOWANCE_MS = 100
MOST_LATE_MS = 50
COLUMNS = {
    "through": "through",
    "streams": "streams",
    "workers": "workers",
    "lag_p50_ms": "lag p50",
    "lag_p99_ms": "lag p99",
    "response_p50_ms": "resp p50",
    "response_p99_ms": "resp p99",
    "late_p99_ms": "late p99",
    "gaps": "gaps",
    "cores": "cores",
    "host_mb_per_stream": "host MB",
    "device_mb_per_stream": "device MB",
    "holds": "holds",
}
CAPTION_COLUMNS = {"draft_p50_ms": "draft p50", "caption_p50_ms": "capt p50", "caption_p99_ms": "capt p99"}


@contextlib.contextmanager
def server(settings, streams, workers, log_path):
    """A `streamseg serve` of its own, as its process id and URL."""
    flags = {"host": "127.0.0.1", "port": 0, "max_streams": 2 * streams, **settings}
    flags |= {"workers": workers} if workers > 1 else {}
    command = [sys.executable, "-m", "streamseg.apps.cli", "serve"]
    command += [f"--{key.replace('_', '-')}={value}" for key, value in flags.items()]
    environment = os.environ | {"STREAMSEG_TOKEN": "", "TMPDIR": str(log_path.parent)}
    with log_path.open("wb") as log:
        process = subprocess.Popen(command, stderr=log, env=environment, start_new_session=True)
    try:
        deadline = time.monotonic() + START_WAIT_S
        while not (address := re.search(r"Serving on http://(\S+)\n", log_path.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start: {log_path.read_text()[-2000:]}")
            time.sleep(0.05)
        yield process.pid, f"ws://{address[1]}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        complaints = [line for line in log_path.read_text().splitlines() if not line.startswith("streamseg: Stream ")]
        if any("warning:" in line or "error:" in line for line in complaints):
            print(*complaints[:40], sep="\n", file=sys.stderr)


@contextlib.contextmanager
def players(plan, count):
    """`count` processes that are ready to play, as their ids and pipes."""
    spawn, processes, pipes = multiprocessing.get_context("spawn"), [], []
    try:
        for index in range(count):
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=play, args=(plan, range(index, plan.streams, count), theirs), daemon=True)
            process.start()
            theirs.close()
            processes.append(process)
            pipes.append(ours)
        answers(pipes, START_WAIT_S)
        yield [process.pid for process in processes], pipes
    finally:
        for process in processes:
            process.kill()
            process.join()


def answers(pipes, within_s):
    deadline = time.monotonic() + within_s
    if not all(pipe.poll(max(0, deadline - time.monotonic())) for pipe in pipes):
        raise RuntimeError(f"a player gave no answer within {within_s:.0f} s")
    return [pipe.recv() for pipe in pipes]


def usage(pids, device):
    """CPU seconds and host MB of these processes and their children, and the MB in use on the whole card."""
    family = [member for pid in pids for member in (psutil.Process(pid), *psutil.Process(pid).children(True))]
    cpu_s = sum(sum(member.cpu_times()[:2]) for member in family)
    host_mb, device_mb = sum(member.memory_info().rss for member in family) / 1e6, math.nan
    if device != "cpu":
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            device_mb = float(subprocess.check_output([*query, f"--id={device[5:] or 0}"], timeout=10)) * 2**20 / 1e6
    return np.array([cpu_s, host_mb, device_mb])


def measure(plan, through, workers, folder):
    """One count of streams on a fresh server or fresh engines."""
    device = plan.settings["device"]
    with contextlib.ExitStack() as stack:
        if through == "serve":
            pid, url = stack.enter_context(server(plan.settings, plan.streams, workers, folder / "serve.log"))
            count = math.ceil(plan.streams / plan.packet_s / PACKETS_PER_PLAYER_S)
            player_pids, pipes = stack.enter_context(players(replace(plan, url=url), count))
            pids = [pid]
        else:
            pids, pipes = stack.enter_context(players(plan, min(workers, plan.streams)))
            player_pids = []
        idle, began = usage(pids, device), time.monotonic() + 0.1
        for pipe in pipes:
            pipe.send(began)
        time.sleep(max(0, began + plan.warm_up_s - time.monotonic()))
        warm, players_warm = usage(pids, "cpu"), usage(player_pids, "cpu")
        time.sleep(max(0, began + plan.warm_up_s + plan.seconds - time.monotonic()))
        players_loaded, loaded = usage(player_pids, "cpu"), usage(pids, device)
        timings = Timings()
        for part in answers(pipes, TAIL_S + END_WAIT_S + 20):
            timings.merge(part)
    row = {
        f"{name}_p{percent}_ms": timings.percentile_ms(name, percent)
        for name in ("lag", "response", "final", "late", "warm_up", *("draft", "caption") * plan.captions)
        for percent in (50, 99, 100)
    }
    _, host_mb, device_mb = (loaded - idle) / plan.streams
    faults = dict(+timings.faults)
    in_time = row["lag_p99_ms"] < 1000 * plan.settings["hop"] + ALLOWANCE_MS and row["late_p99_ms"] <= MOST_LATE_MS
    return row | {
        "cores": round((loaded[0] - warm[0]) / plan.seconds, 2),
        "generator_cores": round((players_loaded[0] - players_warm[0]) / plan.seconds, 2),
        "host_mb": round(loaded[1]),
        "host_mb_per_stream": round(host_mb, 2),
        "device_mb": None if math.isnan(device_mb) else round(loaded[2]),
        "device_mb_per_stream": None if math.isnan(device_mb) else round(device_mb, 2),
        "holds": in_time and not faults,
        "gaps": faults.pop("gaps", 0),
        "faults": faults,
    }


def round_of(text):
    """`600`, `3000x8` for eight worker processes, `600@60` for a time of its own, `engine:600` without sockets."""
    if not (match := re.fullmatch(r"(?:(serve|engine):)?([1-9]\d*)(?:x([1-9]\d*))?(?:@([1-9]\d*))?", text)):
        raise argparse.ArgumentTypeError("give [engine:]STREAMS[xWORKERS][@SECONDS], such as 600 or engine:3000x8@20")
    return match[1] or "serve", int(match[2]), int(match[3] or 1), int(match[4] or 0)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", nargs="+", type=round_of, default=[round_of("100")], help=round_of.__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="measured time of each count (default: 60)")
    parser.add_argument("--warm-up", type=float, default=6, help="time before it; streams start in its first half")
    parser.add_argument("--packet", type=float, default=0.1, help="seconds of audio in a packet (default: 0.1)")
    parser.add_argument("--hop", type=float, default=0.25)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="auto")
    parser.add_argument("--captions", metavar="SIZE", help="caption every stream, with drafts, by this Whisper model")
    parser.add_argument("--corpus", type=Path, default=SPEECH, help="a folder of other 16 kHz recordings")
    parser.add_argument(
        "--budget", type=float, default=math.inf, help="leave out counts that would end after this time"
    )
    parser.add_argument("--json", type=Path, help="write the results here, after each count")
    args = parser.parse_args(arguments)
    deadline, rows = time.monotonic() + args.budget, []
    embedder = settle_embedder(load_settings(embedder=args.embedder)).embedder
    settings = {"device": args.device, "hop": args.hop, "embedder": embedder}
    columns = COLUMNS | (CAPTION_COLUMNS if args.captions else {})
    if args.captions:
        settings |= {"asr_model": str(whisper.fetch(args.captions)), "max_transcriptions": 100_000}
    with tempfile.TemporaryDirectory() as folder:
        speech = Path(folder) / "speech.npy"
        np.save(speech, as_pcm(joined(args.corpus, EXCERPT_S)))  # the players map this file
        print(f"Embedder: {embedder}. Times are in ms, memory is per stream.")
        print("".join(f"{title:>10}" for title in columns.values()))
        for through, streams, workers, seconds in args.streams:
            plan = Plan(
                streams,
                None,
                settings,
                str(speech),
                args.packet,
                args.warm_up / 2,
                args.warm_up,
                seconds or args.seconds,
                bool(args.captions),
            )
            row = {"through": through, "streams": streams, "workers": workers, "seconds": plan.seconds, "holds": False}
            try:
                if time.monotonic() + plan.warm_up_s + plan.seconds + END_WAIT_S > deadline:
                    raise RuntimeError("left out: over the budget")
                row |= measure(plan, through, workers, Path(folder))
            except (RuntimeError, EOFError, OSError, psutil.Error) as error:
                row["faults"] = {repr(error): 1}
            rows.append(row)
            print("".join(f"{row.get(key, '-')!s:>10}" for key in columns), row["faults"] or "", flush=True)
            if args.json:
                args.json.write_text(json.dumps({**settings, "packet": args.packet, "rows": rows}, indent=1) + "\n")
    return rows


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the server and the players are ended too
    main()
