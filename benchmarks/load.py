"""How many live streams one machine holds: speech at real pace, through `streamseg serve` or the engine alone.

    python -m benchmarks.load --streams 100 600 --seconds 60 --device cuda --json load.json

Lag is the time from when a sample's packet is handed over until the first `frames` event that covers the sample is
read, over all samples sent in the measured time. It includes the wait for the rest of the hop and for the two frames
that a window lacks, so its least p99 is a hop and 34 ms, rounded up to whole packets. Response is the machine's share:
from the packet that completes a hop to its event. A count holds when p99 lag is under a hop plus 100 ms, nothing was
skipped or lost, and the generator itself kept the pace. Memory per stream is the growth from the idle server, so it
includes the workspaces of the batch sizes that were first used under load.

Several counts with commas, such as `4000,5000,6500x8`, are a search on one server. It adds streams while a trial of two
seconds holds, and then measures. If that begins to fail, it goes on with fewer streams and reports the lower count.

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
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.audio import as_pcm, joined
from benchmarks.load_players import END_WAIT_S, Measure, Plan, Play, Timings, play
from streamseg import load_settings, settle_embedder
from tests.support import SPEECH, whisper

EXCERPT_S = 120
PACKETS_PER_PLAYER_S = 10_000
START_WAIT_S = 120
ALLOWANCE_MS = 100
MOST_LATE_MS = 50
TAIL_S = 0.6
"""Streams play on for this long after a measured time, so that its last samples meet the same load."""
STEP_RAMP_S, STEP_SETTLING_S, TRIAL_S = 0.8, 0.3, 1.5
CHECK_S = 4.0
"""While a search's count is measured, it is judged this often."""
MARGIN_MS = 4
"""A trial must hold by this much."""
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
    flags |= {"meetings": log_path.with_name(f"meetings-{time.time_ns()}.db")}  # The user's own archive is left alone.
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
def players(plan, streams, count):
    """Start `count` processes that share out the `streams`, and give their ids and pipes.

    Each answers once it is ready.
    """
    spawn, processes, pipes = multiprocessing.get_context("spawn"), [], []
    try:
        for index in range(count):
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=play, args=(plan, range(index, streams, count), theirs), daemon=True)
            process.start()
            theirs.close()
            processes.append(process)
            pipes.append(ours)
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
    """Return CPU seconds and host MB of these processes and their children, and the MB in use on the whole card."""
    family = [member for pid in pids for member in (psutil.Process(pid), *psutil.Process(pid).children(True))]
    cpu_s = sum(sum(member.cpu_times()[:2]) for member in family)
    host_mb, device_mb = sum(member.memory_info().rss for member in family) / 1e6, math.nan
    if device != "cpu":
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            device_mb = float(subprocess.check_output([*query, f"--id={device[5:] or 0}"], timeout=10)) * 2**20 / 1e6
    return np.array([cpu_s, host_mb, device_mb])


class Round(NamedTuple):
    through: str
    counts: list[int]
    workers: int
    seconds: float


class Generator:
    """This gives its orders to all players' processes."""

    def __init__(self, pipes, url, limit_ms):
        self._pipes, self._url, self._limit_ms = pipes, url, limit_ms

    def play(self, streams, ramp_s=0.0):
        for pipe in self._pipes:
            pipe.send(Play(streams, ramp_s, self._url))

    def timings(self, begin, end, *, last=False):
        time.sleep(max(0, end + TAIL_S - time.monotonic()))
        for pipe in self._pipes:
            pipe.send(Measure(begin, end, last))
        timings = Timings()
        for part in answers(self._pipes, END_WAIT_S + 20):
            timings.merge(part)
        return timings

    def in_time(self, timings, margin_ms=0):
        lag_ms, late_ms = (timings.percentile_ms(name, 99) for name in ("lag", "late"))
        return lag_ms < self._limit_ms - margin_ms and late_ms <= MOST_LATE_MS

    def holds(self, streams, seconds):
        """Judge the next `seconds`, and tell the user."""
        timings = self.timings(now := time.monotonic(), now + seconds)
        p99s = ", ".join(f"{name} {timings.percentile_ms(name, 99)}" for name in ("lag", "response", "late"))
        print(f"{streams} streams, p99: {p99s}", dict(+timings.faults) or "", file=sys.stderr, flush=True)
        return self.in_time(timings, MARGIN_MS)


def grow(generator, counts, until):
    """Go up from the first count while trials hold and time lasts. Returns the counts up to the one that plays."""
    reached = counts[:1]
    for streams in counts[1:]:
        if time.monotonic() + STEP_RAMP_S + 2 * (STEP_SETTLING_S + TRIAL_S + TAIL_S) > until:
            break
        generator.play(streams, STEP_RAMP_S)
        time.sleep(STEP_RAMP_S + STEP_SETTLING_S)
        # Opening streams and first using a batch size can spoil one trial.
        if not (generator.holds(streams, TRIAL_S) or generator.holds(streams, TRIAL_S)):
            generator.play(reached[-1])
            time.sleep(STEP_RAMP_S + STEP_SETTLING_S)
            break
        reached.append(streams)
    return reached


def hold(generator, counts, end):
    """Play the last count until `end`, or a lower one after two bad checks running. Returns the one that is left."""
    counts, failed = list(counts), 0
    while len(counts) > 1 and time.monotonic() + 2 * CHECK_S < end:
        failed = 0 if generator.holds(counts[-1], CHECK_S - TAIL_S) else failed + 1
        if failed == 2:
            counts.pop()
            generator.play(counts[-1])
            failed = 0
    time.sleep(max(0, end - time.monotonic()))
    return counts[-1]


def measure(plan, round_, warm_up_s, deadline, folder):
    """Run one round on a fresh server or fresh engines. A search leaves time to measure before the `deadline`."""
    device, (_, counts, workers, seconds), url = plan.settings["device"], round_, None
    with contextlib.ExitStack() as stack:
        for_serve = math.ceil(counts[-1] / plan.packet_s / PACKETS_PER_PLAYER_S)
        count = for_serve if plan.through_serve else min(workers, counts[0])
        player_pids, pipes = stack.enter_context(players(plan, counts[-1], count))
        if plan.through_serve:
            pid, url = stack.enter_context(server(plan.settings, counts[-1], workers, folder / "serve.log"))
        pids, player_pids = ([pid], player_pids) if url else (player_pids, [])
        answers(pipes, START_WAIT_S)
        idle, generator = usage(pids, device), Generator(pipes, url, 1000 * plan.settings["hop"] + ALLOWANCE_MS)
        generator.play(counts[0], warm_up_s / 2)
        time.sleep(warm_up_s)
        counts = grow(generator, counts, deadline - seconds - END_WAIT_S)
        begin, warm, players_warm = time.monotonic(), usage(pids, "cpu"), usage(player_pids, "cpu")
        streams = hold(generator, counts, begin + seconds)
        players_loaded, loaded = usage(player_pids, "cpu"), usage(pids, device)
        timings = generator.timings(begin, begin + seconds, last=True)
    row = {
        f"{name}_p{percent}_ms": timings.percentile_ms(name, percent)
        for name in ("lag", "response", "final", "late", "warm_up", *("draft", "caption") * plan.captions)
        for percent in (50, 99, 100)
    }
    _, host_mb, device_mb = (loaded - idle) / streams
    faults = dict(+timings.faults)
    return row | {
        "streams": streams,
        "cores": round((loaded[0] - warm[0]) / seconds, 2),
        "generator_cores": round((players_loaded[0] - players_warm[0]) / seconds, 2),
        "host_mb": round(loaded[1]),
        "host_mb_per_stream": round(host_mb, 2),
        "device_mb": None if math.isnan(device_mb) else round(loaded[2]),
        "device_mb_per_stream": None if math.isnan(device_mb) else round(device_mb, 2),
        "holds": generator.in_time(timings) and not faults,
        "gaps": faults.pop("gaps", 0),
        "faults": faults,
    }


def round_of(text):
    """Parse a round.

    `600` is a count of streams, `3000x8` has eight workers, `600@60` has a time of its own, and `engine:600` has no
    sockets.
    """
    if not (match := re.fullmatch(r"(?:(serve|engine):)?(N(?:,N)*)(?:x(N))?(?:@(N))?".replace("N", r"[1-9]\d*"), text)):
        raise argparse.ArgumentTypeError("give [engine:]STREAMS[xWORKERS][@SECONDS], such as 600 or engine:3000x8@20")
    return Round(
        match[1] or "serve", sorted(set(map(int, match[2].split(",")))), int(match[3] or 1), int(match[4] or 0)
    )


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
        np.save(speech, as_pcm(joined(args.corpus, EXCERPT_S)))  # The players map this file.
        print(f"Embedder: {embedder}. Times are in ms, memory is per stream.")
        print("".join(f"{title:>10}" for title in columns.values()))
        for round_ in args.streams:
            through, counts, workers, seconds = round_ = round_._replace(seconds=round_.seconds or args.seconds)
            plan = Plan(through == "serve", settings, str(speech), args.packet, bool(args.captions))
            row = {"through": through, "streams": counts[0], "workers": workers, "seconds": seconds, "holds": False}
            try:
                if time.monotonic() + args.warm_up + seconds + END_WAIT_S > deadline:
                    raise RuntimeError("left out: over the budget")
                row |= measure(plan, round_, args.warm_up, deadline, Path(folder))
            except (RuntimeError, EOFError, OSError, psutil.Error) as error:
                row["faults"] = {repr(error): 1}
            rows.append(row)
            print("".join(f"{row.get(key, '-')!s:>10}" for key in columns), row["faults"] or "", flush=True)
            if args.json:
                args.json.write_text(json.dumps({**settings, "packet": args.packet, "rows": rows}, indent=1) + "\n")
    return rows


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # This ends the server and the players too.
    main()
