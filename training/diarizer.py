"""Trains the diarizer for an embedder, from the public corpora to the file that ships.

    python -m training.diarizer CORPORA campplus
    python -m training.diarizer CORPORA builtin --start CORPORA/diarizer-campplus/network.pt \\
        --conversations 1300 --validation 160 --steps 1800

Each stage keeps its result in CORPORA/diarizer-EMBEDDER, and is not repeated while that is there. The network sees only
cosines, so one that was trained for another embedder is a good start.
"""

import argparse
import json
import os
from pathlib import Path

import torch

from streamseg.models.diarizer import DiarizerWeights, Thresholds, shipped_path
from training.batches import Dataset
from training.examples import examples
from training.fitting import fit
from training.naming import fit_naming
from training.network import Network
from training.projection import fit_projection
from training.steadiness import steadiest
from training.thresholds import NEUTRAL, UNCALIBRATED, fit_confidence, replays, search_thresholds

LEARNING_RATE = 4e-3
FINISHING_CONVERSATIONS, FINISHING_STEPS, FINISHING_RATE = 700, 400, 8e-4


def train(training, validation, tensors, state, **how):
    """A stage's result: the network's `state`, the `tensors` as the product runs them, and notes `about` it."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    dataset = Dataset(training, tensors, device)
    network = Network(dataset.features).to(device)
    if state:
        network.load_state_dict(state)
    print(f"Training on {len(dataset.features)} clips.", flush=True)
    losses = fit(network, dataset, Dataset(validation, tensors, device), runs=32 if device == "cuda" else 2, **how)
    about = {"conversations": len(training), "clips": len(dataset.features), "steps": how["steps"]}
    return {
        "state": network.state_dict(),
        "tensors": {name: torch.from_numpy(value) for name, value in (tensors | network.exported()).items()},
        "about": about | {"validation_losses": losses},
    }


def arrays(stage):
    return {name: value.numpy() for name, value in stage["tensors"].items()}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    parser.add_argument("embedder", choices=["campplus", "builtin"])
    parser.add_argument("--conversations", type=int, default=5400, help="how many to train on")
    parser.add_argument("--validation", type=int, default=200, help="how many conversations of other speakers")
    parser.add_argument("--steps", type=int, default=7000, help="how long to train the network")
    parser.add_argument("--start", type=Path, metavar="FILE", help="another embedder's network.pt to go on from")
    parser.add_argument("--stop-after-network", action="store_true", help="leave the rest, which needs no GPU")
    parser.add_argument("--eager", action="store_true", help="do not compile the network")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count(), 8), help="each takes 6 GB of a GPU")
    parser.add_argument("--output", type=Path, help="default: the file that ships")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    corpora, embedder, processes = arguments.corpora, arguments.embedder, arguments.processes
    folder = corpora / f"diarizer-{embedder}"
    trained, finished, searched = folder / "network.pt", folder / "finished.pt", folder / "thresholds.json"
    validation = examples(corpora, folder / "validation", embedder, arguments.validation, processes, validation=True)

    def simulated(count):
        return examples(corpora, folder / "training", embedder, count, processes, validation=False)

    if not trained.exists():
        training, start = simulated(arguments.conversations), arguments.start and torch.load(arguments.start, "cpu")
        how = {"steps": arguments.steps, "varied": True, "compiled": not arguments.eager}
        state, rate = (start["state"], LEARNING_RATE / 2) if start else (None, LEARNING_RATE)
        torch.save(train(training, validation, fit_projection(training), state, rate=rate, **how), trained)
    if not finished.exists():
        first, training = torch.load(trained, "cpu"), simulated(min(arguments.conversations, FINISHING_CONVERSATIONS))
        tensors = arrays(first)
        steady = (steadiest(each, tensors["projection"]) for each in (training, validation))
        how = {
            "steps": min(arguments.steps, FINISHING_STEPS),
            "rate": FINISHING_RATE,
            "varied": False,
            "compiled": False,
        }
        stage = train(*steady, tensors, first["state"], **how)
        torch.save(stage | {"about": {"network": first["about"], "finishing": stage["about"]}}, finished)
    if arguments.stop_after_network:
        return

    stage = torch.load(finished, "cpu")
    weights = DiarizerWeights(arrays(stage) | {"confidence": UNCALIBRATED}, NEUTRAL)
    with replays(weights, steadiest(validation, weights.tensors["projection"]), processes) as pool:
        if not searched.exists():
            searched.write_text(json.dumps(search_thresholds(pool)._asdict()))
        weights = weights._replace(thresholds=Thresholds(**json.loads(searched.read_text())))
        confidence = fit_confidence(pool, weights.thresholds)
    regressions = {"confidence": confidence, "naming": fit_naming(weights, validation)}
    output = arguments.output or shipped_path(embedder)
    weights._replace(tensors=arrays(stage) | regressions).save(output, embedder=embedder, training=stage["about"])
    print(f"Wrote {output}, with {weights.thresholds}.")


if __name__ == "__main__":
    main()
