"""Eight hours of meetings through one stream's diarizer: its time per hop, its memory and its speakers, hour by hour.

    python -m benchmarks.soak [--device cpu] [--hours 8] [--recordings FILE...]

The segmentation and the embedder process the recordings once, and their observations are replayed in a loop without a
cut. The time includes the diarizer's network and the making of events. It fails if memory grows after the first hour.
"""

import argparse
import itertools
import pickle
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile

from benchmarks.audio import recordings
from streamseg import StreamState, TurnStarted, load_settings
from streamseg.diarization.base import speaker_number
from streamseg.loading import open_pipeline
from streamseg.timebase import SAMPLE_RATE
from tests.support.replay import Player, observed

MOST_GROWTH = 1.05


class Row(NamedTuple):
    hop_us: float
    state_kib: float
    """The diarizer and the `StreamState` of its events. The network's memory has a fixed number of rows."""
    process_mib: float
    ids: int
    remembered: int


def soak(pipeline, observations, times_s):
    """Yield a row when the stream has passed each of the times."""
    player, state, loop, ids = Player(pipeline), StreamState(), itertools.cycle(observations), 0
    for time_s in times_s:
        started, hops = time.perf_counter(), 0
        while not hops or player.seconds < time_s:
            hops += len((recording := next(loop)).rows)
            for event in player.play(recording):
                state.add(event)
                if isinstance(event, TurnStarted):
                    ids = max(ids, speaker_number(event.speaker))
        hop_us, size = (time.perf_counter() - started) / hops * 1e6, len(pickle.dumps((player.diarizer, state)))
        yield Row(hop_us, size / 2**10, psutil.Process().memory_info().rss / 2**20, ids, len(player.roster.present))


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
    pipeline = open_pipeline(load_settings(device=arguments.device))
    observations = [observed(pipeline, soundfile.read(path, dtype="float32")[0]) for path in arguments.recordings]

    print("| Hour | Time per hop | State | Process | Ids so far | People remembered |\n|---|---|---|---|---|---|")
    rows = []
    for hour, row in enumerate(soak(pipeline, observations, 3600 * np.arange(1, arguments.hours + 1)), 1):
        print("| {} | {:.0f} us | {:.0f} KiB | {:.0f} MiB | {} | {} |".format(hour, *row), flush=True)
        rows.append(row)
    (silence,) = soak(pipeline, [observed(pipeline, np.zeros(60 * SAMPLE_RATE))], [600])
    print(f"\nSilence: {silence.hop_us:.0f} us per hop")
    first, last = rows[0], rows[-1]
    if last.state_kib > MOST_GROWTH * first.state_kib or last.process_mib > MOST_GROWTH * first.process_mib:
        raise SystemExit("Memory has grown since the first hour.")


if __name__ == "__main__":
    main()
