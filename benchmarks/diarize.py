"""Times `streamseg diarize` from start to exit, and `streamseg run` on the same file.

python -m benchmarks.diarize [--device auto] [--minutes 60 600] [--corpus DIR] [--against-run]
"""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import soundfile

from benchmarks.audio import as_pcm, joined
from benchmarks.files import high_water_kib
from streamseg.timebase import SAMPLE_RATE
from tests.support import SPEECH, STREAMSEG


def timed(*arguments):
    """Run a command, and return its wall seconds, CPU seconds and peak MiB."""
    before, started, peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    with subprocess.Popen([*STREAMSEG, *arguments, "--format", "rttm"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_kib = max(peak_kib, high_water_kib(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"streamseg {arguments[0]} failed.")
    wall_s, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, peak_kib / 1024


def speed(folder, recorded, minutes, flags, against_run):
    speech, path = as_pcm(joined(recorded)), Path(folder, "speech.wav")
    soundfile.write(path, speech[: 5 * SAMPLE_RATE], SAMPLE_RATE)
    timed("diarize", path, *flags)  # This compiles the kernels.
    for length in minutes:
        with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
            for left in range(round(length * 60 * SAMPLE_RATE), 0, -len(speech)):
                file.write(speech[:left])
        for command in ["diarize", "run"][: 1 + against_run]:
            wall_s, cpu_s, peak_mib = timed(command, path, *flags)
            print(f"{command}, {length:g} minutes: {wall_s:.2f} s, {cpu_s:.2f} s of CPU, peak {peak_mib:.0f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="campplus")
    parser.add_argument("--minutes", nargs="+", type=float, default=[60])
    parser.add_argument("--corpus", type=Path, default=SPEECH, help="a folder of other 16 kHz recordings to time")
    parser.add_argument("--against-run", action="store_true", help="also time the live pass")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STREAMSEG_VOICES"] = str(Path(folder, "no-voices.json"))
        flags = ["--device", arguments.device, "--embedder", arguments.embedder]
        speed(folder, arguments.corpus, arguments.minutes, flags, arguments.against_run)


if __name__ == "__main__":
    main()
