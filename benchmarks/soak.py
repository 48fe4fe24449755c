"""Eight hours of meetings through one tracker: its time per hop, its size and its speakers, hour by hour.

    python -m benchmarks.soak [--device cpu] [--hours 8] [--recordings FILE...]

The networks hear the recordings once, and their outputs are replayed in a loop without a cut. The time is that of
the tracker's thread, and includes the replay's look-ups.
"""

import argparse
import itertools
import pickle
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.audio import recordings
from streamseg import load_settings, settle_embedder
from streamseg.backends.select import open_backend
from streamseg.timebase import FRAME_S, SAMPLE_RATE
from tests.support.replay import Player, Tape


def soak(tapes, hours, embedder):
    player, loop, ids = Player(embedder=embedder), itertools.cycle(tapes), set()
    print("| Hour | Time per hop | State | Ids so far |\n|---|---|---|---|")
    for hour in range(1, hours + 1):
        started, hops = time.thread_time(), 0
        while player.end * FRAME_S < hour * 3600:
            decisions = player.play(next(loop))
            hops += len(decisions)
            ids.update(*(decision.speakers for decision in decisions))
        per_hop_us = (time.thread_time() - started) / hops * 1e6
        print(f"| {hour} | {per_hop_us:.0f} us | {len(pickle.dumps(player.tracker)) / 1024:.0f} KiB | {len(ids)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--hours", type=int, default=8)
    parser.add_argument(
        "--recordings",
        nargs="+",
        type=Path,
        default=recordings(),
        help="16 kHz mono (default: the bundled speech, ten people)",
    )
    arguments = parser.parse_args()
    settings = settle_embedder(load_settings(device=arguments.device))
    backend = open_backend(settings)
    tapes = [Tape(backend, soundfile.read(path, dtype="float32")[0]) for path in arguments.recordings]
    for tape in tapes:
        Player().play(tape)  # embeds its clips
    soak(tapes, arguments.hours, settings.embedder)

    silence = Tape(backend, np.zeros(600 * SAMPLE_RATE))
    started = time.thread_time()
    hops = len(Player().play(silence))
    print(f"\nSilence: {(time.thread_time() - started) / hops * 1e6:.0f} us per hop")


if __name__ == "__main__":
    main()
