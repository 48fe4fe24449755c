"""The load generator's arithmetic, and that it runs. Its figures are not judged here."""

import json

import numpy as np
import pytest
import soundfile

from benchmarks import load
from benchmarks.load_players import LONGEST_MS, Plan, Player, Timings
from tests.support import speech


def test_lag_runs_from_a_samples_packet_to_the_first_event_that_covers_it():
    player = Player(0, Plan(1, None, {}, "", packet_s=0.135, ramp_s=0, warm_up_s=0, seconds=0), np.zeros(9999))
    player.sent, player.late = [10.0, 10.125, 10.25, 10.375], [0] * 4  # eight frames each
    player.reached[False] = [14 * 0.016875, 30 * 0.016875], [10.125 + 1 / 64, 10.375 + 1 / 32]
    player.report(timings := Timings(), 0, 99)
    frames_by_ms = {int(ms): int(n) for ms, n in enumerate(timings.histograms["lag"]) if n}
    assert frames_by_ms == {141: 8, 16: 6, 282: 2, 157: 8, 32: 6, LONGEST_MS: 2}
    assert (timings.percentile_ms("response", 50), timings.percentile_ms("response", 100)) == (16, 32)
    assert timings.faults["unfinished"] == 1


@pytest.mark.usefixtures("no_networks")
@pytest.mark.slow
def test_it_measures_a_server_and_an_engine(tmp_path):
    soundfile.write(tmp_path / "speech.wav", speech(start_s=11, end_s=14), 16000)
    options = "--streams 1 engine:1 --seconds 1.5 --warm-up 1 --hop 0.5 --device cpu --embedder none"
    load.main([*options.split(), "--corpus", str(tmp_path), "--json", str(tmp_path / "load.json")])
    rows = json.loads((tmp_path / "load.json").read_text())["rows"]
    assert [(row["through"], row["faults"]) for row in rows] == [("serve", {}), ("engine", {})]
    assert all(0 < row["lag_p50_ms"] < LONGEST_MS and row["host_mb"] > 10 for row in rows)
