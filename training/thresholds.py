"""Searches for the diarizer's thresholds and calibrates its confidence, by replaying conversations through it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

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

FIRST_GUESS = Thresholds(
    newcomer=0.4, seniority=0.15, split=0.3, merge=0.5, cluster=0.2, small_group_s=1.0, runner_up=0.1, non_speech=0.5
)
LIVE_VALUES = {
    "newcomer": (0.3, 0.4, 0.5),
    "seniority": (0.0, 0.15, 0.3),
    "split": (0.3, 0.4),
    "merge": (0.4, 0.5),
    "runner_up": (0.0, 0.1, 0.2),
    "small_group_s": (1.0, 2.0),
}
"""The error is nearly flat over these, and a wider search follows noise."""
CLUSTER_VALUES = (0.1, 0.15, 0.2)
"""More would suit the simulation, but splits real people, whose voices vary more over a recording."""
ROUNDS = 2
PER_MISCOUNT = 1.0
"""One person too many or too few in every recording costs this many points of DER."""
UNCALIBRATED = np.array([1, 0], np.float32)
_worker = {}


@contextmanager
def replays(weights, examples, processes):
    """Start processes that can replay the examples with the weights, whose `confidence` must be `UNCALIBRATED`."""
    spawn = multiprocessing.get_context("spawn")  # A forked process could not use the GPU.
    with ProcessPoolExecutor(processes, spawn, _start_worker, (weights, examples)) as pool:
        yield pool


def search_thresholds(pool):
    """Each round tries every change of one threshold, and makes the changes that help together if that helps more."""
    best, costs = FIRST_GUESS, {}

    def cheapest(trials):
        new = [each for each in dict.fromkeys(trials) if each not in costs]
        costs.update(zip(new, pool.map(_live_cost, new), strict=True))
        return min(trials, key=costs.get)

    for _ in range(ROUNDS):
        changes = {name: [best._replace(**{name: value}) for value in values] for name, values in LIVE_VALUES.items()}
        single = cheapest([best, *(each for trials in changes.values() for each in trials)])
        together = best._replace(**{name: getattr(cheapest([best, *own]), name) for name, own in changes.items()})
        best = cheapest([single, together])
    trials = [best._replace(cluster=value) for value in CLUSTER_VALUES]
    return trials[np.argmin(list(pool.map(_offline_cost, trials)))]


def fit_confidence(pool, thresholds):
    """The `confidence` regression."""
    turns = pool.submit(_turns, thresholds).result()
    features = np.column_stack([logit(turns[:, 0]), np.ones(len(turns))])
    return logistic_regression(features, turns[:, 1], np.full(len(turns), 1 / len(turns)))


def _start_worker(weights, examples):
    backend = open_backend(load_settings(embedder="none", threads=1))
    _worker.update(weights=weights, examples=examples, backend=backend, network=backend.network(weights))


def _pipeline(thresholds):
    return Pipeline(_worker["backend"], _worker["network"], _worker["weights"]._replace(thresholds=thresholds), "")


def _truth(example):
    return [Turn(segment.voice, segment.start, segment.end) for segment in example.segments]


def _live(thresholds):
    """Yield each example's true turns, live labels and events."""
    pipeline, examples = _pipeline(thresholds), _worker["examples"]
    decided = replay_live(pipeline, [each.live.observations for each in examples], CPU_OPTIONS)
    for example, decisions in zip(examples, decided, strict=True):
        labels = LiveLabels()
        for event in (events := events_of(pipeline, decisions)):
            labels.add(event)
        yield _truth(example), labels, events


def _live_cost(thresholds):
    scores = [(score(truth, labels.turns), score(truth, labels.merged_turns)) for truth, labels, _ in _live(thresholds)]
    return _cost(*(sum(each, Score()) for each in zip(*scores, strict=True)), thresholds)


def _offline_cost(thresholds):
    pipeline, total = _pipeline(thresholds), Score()
    for example in _worker["examples"]:
        found = replay_offline(pipeline, example.offline.observations, SpeakerCounts(1, MAX_SPEAKERS))
        total += score(_truth(example), [Turn(str(who), a * FRAME_S, b * FRAME_S) for who, a, b in found.turns])
    return _cost(total, total, thresholds)


def _cost(first_labels, after_merges, thresholds):
    print(f"DER {first_labels.der:.2f}, count off by {after_merges.count_error:.2f}: {tuple(thresholds)}", flush=True)
    return first_labels.der + PER_MISCOUNT * after_merges.count_error


def _turns(thresholds):
    """Return `[turns, 2]`: the confidence of each before calibration, and whether it is right."""
    rows = []
    for truth, labels, events in _live(thresholds):
        confidence = [np.clip(event.confidence, 1e-3, 1 - 1e-3) for event in events if isinstance(event, TurnEnded)]
        rows.append(np.column_stack([confidence, are_right(truth, labels.merged_turns)]))
    return np.concatenate(rows)
