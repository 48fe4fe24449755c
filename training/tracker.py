"""Fits the tracker to an embedder, on simulated conversations, and writes the file that ships.

python -m training.tracker CORPORA campplus
python -m training.tracker CORPORA builtin --labelled CORPUS/composed-*.rttm CORPUS/real-*.rttm
"""

import argparse
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from streamseg.apps.evaluation.scoring import Score, Turn, score
from streamseg.timebase import PYANNOTE
from streamseg.tracking.calibration import STEPS
from streamseg.tracking.fitted import FOLDER, Fitted, Thresholds
from streamseg.tracking.identities import Identities
from streamseg.tracking.tapes import replay, turns
from training.judges import fit_judge
from training.lessons import JUDGES, OPTIONS, joined, questions, with_truth
from training.recordings import in_parallel, labelled, shared, simulated
from training.space import fit_basis, fit_least_kinship

FIRST_THRESHOLDS = {
    "campplus": Thresholds(newcomer=0.1, split=-0.01, merge=0.62, no_voice=1.2, name=0.61, line=0.2),
    "builtin": Thresholds(newcomer=0.4, split=-0.08, merge=0.64, no_voice=2.0, name=0.67, line=0.0),
}
"""Where the search starts. The last three are not searched: `benchmarks.naming` shows what `name` and `line` do."""
MOST_LIKENESS = 0.25
"""People who share a language and a room are more alike than those of the corpora, so these are drawn together."""
JUDGE_STEPS = {"same_as_before": 600, "who": 1800}
REMEMBERED_ROUNDS = 4
COMPANY = 130
"""How many simulated conversations are fitted on beside labelled ones, and how many the thresholds are tried on."""
PER_MISCOUNT = 0.5
"""In points of DER, the cost of one id too many or too few in every recording."""


def fit_judges(recordings, fitted, processes, rounds, likeness=MOST_LIKENESS):
    """In each round the tracker plays half of the recordings with its judges so far, and they learn from that.

    So they meet the consequences of their own mistakes. In the very first round the truth stands in for them.
    """
    shared["recordings"], history = recordings, []
    for index in range(rounds):
        shards = np.array_split(np.arange(len(recordings))[index % 2 :: 2], processes)
        played = in_parallel(_questions, [(fitted, shard, index, likeness) for shard in shards], processes)
        history = [*history[1 - REMEMBERED_ROUNDS :], [asked for asked, _ in played]]
        lessons = defaultdict(list)
        for key, batch in (item for asked in history for shard in asked for item in shard.items()):
            lessons[key].append(batch)
        if fitted.who is None:
            history, fitted = [], fitted._replace(least_kinship=fit_least_kinship(joined([cuts for _, cuts in played])))
        for name in JUDGES:
            own = [joined(batches) for (judge, _), batches in lessons.items() if judge == name]
            judge, loss = fit_judge(own, chooses=name == "who", steps=JUDGE_STEPS[name], start=getattr(fitted, name))
            print(f"round {index + 1}, {name}: loss {loss:.3f} on {sum(len(each.own) for each in own)}", flush=True)
            fitted = fitted._replace(**{name: judge})
    return fitted


def _questions(fitted, indices, seed, likeness):
    random = np.random.default_rng([seed, indices[0]])
    tapes = [with_truth(shared["recordings"][each], max(random.uniform(-0.5, 1), 0) * likeness) for each in indices]
    return questions(fitted, tapes, random)


def fit_thresholds(recordings, fitted, processes):
    """Moves each threshold in turn by one step, if that lowers the error."""
    shared["recordings"], least = recordings, None
    for name, step in STEPS.items():
        values = [getattr(fitted.thresholds, name) + sign * step for sign in ((-1, 1) if least else (0, -1, 1))]
        trials = [fitted._replace(thresholds=fitted.thresholds._replace(**{name: value})) for value in values]
        for trial, cost in zip(trials, in_parallel(_cost, [(each,) for each in trials], processes), strict=True):
            print(f"{trial.thresholds}: {cost:.2f}", flush=True)
            if least is None or cost < least:
                fitted, least = trial, cost
    return fitted


def _cost(fitted):
    recordings = shared["recordings"]
    played = replay(Identities(fitted, PYANNOTE), [each.tape for each in recordings], PYANNOTE, OPTIONS)
    found = (list(map(Turn._make, turns(ids, PYANNOTE))) for ids in played)
    total = sum(map(score, (list(map(Turn._make, each.turns)) for each in recordings), found), Score())
    return total.der + PER_MISCOUNT * total.count_error


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora")
    parser.add_argument("embedder", choices=FIRST_THRESHOLDS)
    parser.add_argument("--labelled", nargs="+", type=Path, metavar="RTTM", help="recordings to finish the fit on")
    parser.add_argument("--conversations", type=int, default=1200)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    embedder, processes = arguments.embedder, arguments.processes

    torch.manual_seed(0)
    recordings = simulated(arguments.corpora, embedder, arguments.conversations, processes)
    real = labelled(arguments.labelled, embedder, processes) if arguments.labelled else []
    fitted = Fitted(*fit_basis(recordings), None, None, np.zeros(2, np.float32), FIRST_THRESHOLDS[embedder])
    fitted = fit_judges(recordings, fitted, processes, arguments.rounds)
    if real:
        fitted = fit_judges(recordings[:COMPANY] + real, fitted, processes, 3, likeness=0)
    fit_thresholds(real or recordings[:COMPANY], fitted, processes).save(FOLDER / f"{embedder}.safetensors")


if __name__ == "__main__":
    main()
