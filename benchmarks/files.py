"""The command line from start to exit: an hour of PCM to RTTM, an hour of digital silence, and a warm start.

    python -m benchmarks.files [--device auto] [--minutes 60] [--corpus DIR]

The speech is the bundled recordings, joined and repeated. Peak memory is compared with that of the first tenth.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.audio import as_pcm, joined
from streamseg.timebase import SAMPLE_RATE
from tests.support import SPEECH, STREAMSEG

STARTS = 5


def to_rttm(path, flags):
    """Return wall seconds, peak MiB and turns of one run, reading `path` on stdin."""
    started = time.perf_counter()
    with path.open("rb") as audio:
        process = subprocess.Popen(
            [*STREAMSEG, "run", "-", "--format", "rttm", *flags], stdin=audio, stdout=subprocess.PIPE
        )
    turns, peak_kib = 0, 0
    for _ in process.stdout:
        turns += 1
        if turns % 20 == 1:
            peak_kib = max(peak_kib, high_water_kib(process.pid))
    if process.wait():
        raise SystemExit("streamseg run failed.")
    return time.perf_counter() - started, peak_kib / 1024, turns


def high_water_kib(pid):
    """Return the peak memory. `ru_maxrss` would not do, as a child inherits it from this large parent."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def first_frames_s(path, flags):
    started = time.perf_counter()
    with (
        path.open("rb") as audio,
        subprocess.Popen([*STREAMSEG, "run", "-", *flags], stdin=audio, stdout=subprocess.PIPE) as process,
    ):
        next(line for line in process.stdout if b'"frames"' in line)
        waited = time.perf_counter() - started
        process.stdout.read()
    return waited


def report(device, minutes, models=None, corpus=SPEECH):
    flags = ["--device", device, "--hop", "0.25", *(["--models", str(models)] if models else [])]
    speech = np.resize(as_pcm(joined(corpus)), round(minutes * 60 * SAMPLE_RATE))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STREAMSEG_VOICES"] = folder
        path = Path(folder, "audio.pcm")
        speech[7 * SAMPLE_RATE : 10 * SAMPLE_RATE].tofile(path)
        _, *warm = [first_frames_s(path, flags) for _ in range(1 + STARTS)]
        print(f"Warm start to first frames: {statistics.median(warm):.2f} s (median of {STARTS})")
        for label, audio in ("speech", speech), ("speech", speech[: len(speech) // 10]), ("silence", 0 * speech):
            audio.tofile(path)
            wall_s, peak_mib, turns = to_rttm(path, flags)
            memory = f", {turns} turns, peak {peak_mib:.0f} MiB" if turns else ""
            print(f"{len(audio) / SAMPLE_RATE / 60:g} minutes of {label} to RTTM: {wall_s:.2f} s{memory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--corpus", type=Path, default=SPEECH, help="a folder of other 16 kHz recordings")
    arguments = parser.parse_args()
    report(arguments.device, arguments.minutes, corpus=arguments.corpus)
