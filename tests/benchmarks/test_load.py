"""The load generator's arithmetic, and that it runs. Its figures are not judged here."""

import json

import numpy as np
import pytest
import soundfile

from benchmarks import load
from benchmarks.load_players import LONGEST_MS, Plan, Player, Timings
from tests.support import speech


def test_lag_runs_from_a_samples_packet_to_the_first_event_that_covers_it():
    player = Player(0, Plan(False, {}, "", packet_s=0.135), np.zeros(9999))
    player.sent, player.late = [10.0, 10.125, 10.25, 10.375], [0] * 4  # Each packet has eight frames.
    player.reached[False] = [14 * 0.016875, 30 * 0.016875], [10.125 + 1 / 64, 10.375 + 1 / 32]
    player.report(timings := Timings(), 0, 99)
    frames_by_ms = {int(ms): int(n) for ms, n in enumerate(timings.histograms["lag"]) if n}
    assert frames_by_ms == {141: 8, 16: 6, 282: 2, 157: 8, 32: 6, LONGEST_MS: 2}
    assert (timings.percentile_ms("response", 50), timings.percentile_ms("response", 100)) == (16, 32)


class Machine:
    """It stands in for the generator and the clock. It holds `most(time)` streams."""

    def __init__(self, monkeypatch, most):
        self.now, self.played, self._most = 0.0, [], most
        monkeypatch.setattr(load, "time", self)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def play(self, streams, ramp_s=0):
        self.played.append(streams)

    def holds(self, streams, seconds):
        self.sleep(seconds)
        return streams <= self._most(self.now)


def test_a_search_goes_back_to_the_last_count_that_held_and_lower_when_that_fails_later(monkeypatch):
    machine = Machine(monkeypatch, lambda now: 35 if now < 30 else 25)
    assert (reached := load.grow(machine, [10, 20, 30, 40, 50], until=100)) == [10, 20, 30]
    assert load.hold(machine, reached, end=70) == 20
    assert (machine.played, machine.now) == ([20, 30, 40, 30, 20], 70)


def test_a_search_stops_growing_in_time(monkeypatch):
    machine = Machine(monkeypatch, lambda now: 1000)
    assert load.grow(machine, [10, 20, 30, 40, 50], until=10)[-1] == 30


@pytest.mark.usefixtures("no_networks")
@pytest.mark.slow
def test_it_measures_a_server_and_an_engine(tmp_path):
    soundfile.write(tmp_path / "speech.wav", speech(start_s=11, end_s=14), 16000)
    options = "--streams 1 engine:1 --seconds 1.5 --warm-up 1 --hop 0.5 --device cpu --embedder none"
    load.main([*options.split(), "--corpus", str(tmp_path), "--json", str(tmp_path / "load.json")])
    rows = json.loads((tmp_path / "load.json").read_text())["rows"]
    assert [(row["through"], row["faults"]) for row in rows] == [("serve", {}), ("engine", {})]
    assert all(0 < row["lag_p50_ms"] < LONGEST_MS and row["host_mb"] > 10 for row in rows)
