"""Whether the `confidence` of turns is calibrated: of the turns with some confidence, so many should be right.

python -m benchmarks.confidence [--device cpu] [--embedder campplus] [--sets composed real field]
"""

import argparse
import asyncio
import tempfile

import numpy as np
from scipy.optimize import linear_sum_assignment

import streamseg
from benchmarks.accuracy import SETS, recordings
from streamseg.apps.evaluation.live_labels import LiveLabels

EDGES = (0, 0.5, 0.7, 0.9, 0.97, 1.001)


def are_right(truth, turns):
    """Return whether each turn is right.

    It is if the person whom its id fits best speaks in it at least half as much as anyone does.
    """
    if not turns:
        return np.zeros(0, bool)
    (people, *true_times), (ids, *times) = (map(np.array, zip(*each, strict=True)) for each in (truth, turns))
    people, ids = (np.unique(each, return_inverse=True)[1] for each in (people, ids))
    shared = (np.minimum.outer(times[1], true_times[1]) - np.maximum.outer(times[0], true_times[0])).clip(min=0)
    shared = shared @ np.eye(people.max() + 1)[people]  # [turns, people]
    fits = np.zeros((ids.max() + 1, people.max() + 1))
    fits[linear_sum_assignment(np.eye(ids.max() + 1)[ids].T @ shared, maximize=True)] = 1
    return (shared * fits[ids]).sum(axis=1) > shared.max(axis=1) / 2


async def measure(sets, **settings):
    confidence, right = [], []
    async with streamseg.Engine(**settings) as engine:
        for _, audio, truth in (each for name in sets for each in recordings(name)):
            labels = LiveLabels()
            async for event in engine.listen(audio, rate=16000):
                labels.add(event)
                if isinstance(event, streamseg.TurnEnded):
                    confidence.append(event.confidence)
            right += are_right(truth, labels.merged_turns).tolist()
    confidence, right, bins = np.array(confidence), np.array(right), np.digitize(confidence, EDGES)
    print("| Turns | Mean confidence | Right |\n|---|---|---|")
    error = 0.0
    for own in (bins == each for each in np.unique(bins)):
        print(f"| {own.sum()} | {confidence[own].mean():.2f} | {right[own].mean():.2f} |")
        error += own.mean() * abs(confidence[own].mean() - right[own].mean())
    print(f"\nExpected calibration error: {error:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="auto")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["composed", "real", "field"])
    with tempfile.TemporaryDirectory() as no_voices:
        asyncio.run(measure(**vars(parser.parse_args()), voices=no_voices))
