"""Searches for the diarizer's thresholds and calibrates its confidence, by replaying conversations through it."""

import multiprocessing
from functools import cache

import numpy as np
from scipy.special import logit

from benchmarks.confidence import are_right
from streamseg.apps.evaluation.live_labels import LiveLabels
from streamseg.apps.evaluation.scoring import Score, Turn, score
from streamseg.backends.select import open_backend
from streamseg.config import load_settings
from streamseg.diarization.base import SpeakerCounts
from streamseg.diarization.pipeline import Pipeline
from streamseg.meeting.events import TurnEnded
from streamseg.models.diarizer import Thresholds
from streamseg.options import MAX_SPEAKERS
from streamseg.replay import events_of, replay_live, replay_offline
from streamseg.timebase import FRAME_S
from training.examples import CPU_OPTIONS
from training.regression import logistic_regression

NEUTRAL = Thresholds(
    newcomer=0.5,
    split=0.5,
    merge=0.5,
    cluster=0.5,
    small_group_s=1.0,
    runner_up=0.0,
    non_speech=0.5,
)
"""Where the search starts. These would be right if the network's probabilities were exact and independent."""
SEARCHES = {
    "split": ("live", (0.2,)),
    "newcomer": ("live", (0.3, 0.4)),
    "merge": ("live", (0.35,)),
    "runner_up": ("live", (0.1, 0.2)),
    "small_group_s": ("live", (0.4,)),
    "non_speech": ("live", (0.75,)),
    "cluster": ("offline", (0.1, 0.15, 0.2, 0.3)),
}
"""For each threshold in turn, the way of diarizing that decides it, and the other values that are tried."""
PER_MISCOUNT = 0.5
"""In points of DER, the cost of one person too many or too few in every recording."""
UNCALIBRATED = np.array([1, 0], np.float32)
_shared = {}  # what forked workers inherit


def search_thresholds(weights, examples, processes):
    with _pool(weights, examples, processes) as pool:

        @cache
        def cost(way, thresholds):
            scores = pool.starmap(_scores, [(way, thresholds, index) for index in range(len(examples))], 1)
            total, merged = (sum(each, Score()) for each in zip(*scores, strict=True))
            print(f"{way}: DER {total.der:.2f}, count off by {merged.count_error:.2f} with {thresholds}", flush=True)
            return total.der + PER_MISCOUNT * merged.count_error

        best = weights.thresholds
        for name, (way, values) in SEARCHES.items():
            trials = [best, *(best._replace(**{name: value}) for value in values)]
            best = trials[np.argmin([cost(way, trial) for trial in trials])]
    return best


def fit_confidence(weights, examples, processes):
    """The `confidence` regression, for weights that have the `UNCALIBRATED` one."""
    with _pool(weights, examples, processes) as pool:
        turns = np.concatenate(pool.starmap(_turns, [(weights.thresholds, index) for index in range(len(examples))], 1))
    features = np.column_stack([logit(turns[:, 0]), np.ones(len(turns))])
    return logistic_regression(features, turns[:, 1], np.full(len(turns), 1 / len(turns)))


def _pool(weights, examples, processes):
    _shared.update(weights=weights, examples=examples)
    return multiprocessing.get_context("fork").Pool(processes)


def _pipeline(thresholds):
    if "network" not in _shared:
        _shared["backend"] = open_backend(load_settings(device="cpu", embedder="none", threads=1))
        _shared["network"] = _shared["backend"].network(_shared["weights"])
    return Pipeline(_shared["backend"], _shared["network"], _shared["weights"]._replace(thresholds=thresholds), "")


def _truth(example):
    return [Turn(piece.voice, piece.start, piece.end) for piece in example.pieces]


def _live(thresholds, example):
    pipeline, heard = _pipeline(thresholds), LiveLabels()
    (decisions,) = replay_live(pipeline, [example.live.observations], CPU_OPTIONS)
    for event in (events := events_of(pipeline, decisions)):
        heard.add(event)
    return heard, events


def _scores(way, thresholds, index):
    """Of the labels as they first became final, and after the merges."""
    example = _shared["examples"][index]
    if way == "offline":
        found = replay_offline(_pipeline(thresholds), example.offline.observations, SpeakerCounts(1, MAX_SPEAKERS))
        return 2 * [score(_truth(example), [Turn(str(who), a * FRAME_S, b * FRAME_S) for who, a, b in found.turns])]
    heard, _ = _live(thresholds, example)
    return score(_truth(example), heard.turns), score(_truth(example), heard.merged_turns)


def _turns(thresholds, index):
    """`[turns, 2]`: the confidence of each before calibration, and whether it is right."""
    example = _shared["examples"][index]
    heard, events = _live(thresholds, example)
    confidence = [np.clip(event.confidence, 1e-3, 1 - 1e-3) for event in events if isinstance(event, TurnEnded)]
    return np.column_stack([confidence, are_right(_truth(example), heard.merged_turns)])
