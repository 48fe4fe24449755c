"""Trains the diarizer, from the public corpora to the file that ships for each embedder.

    python -m training.diarizer CORPORA campplus builtin

The network sees only cosines, so it is trained with the first embedder and serves them all. Each embedder gets its own
projection, scales of features, thresholds and regressions. A stage keeps its result in CORPORA/diarizer-EMBEDDER, and
is not repeated while that is there.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import torch

from streamseg.models.diarizer import DiarizerWeights, Thresholds, shipped_path
from training.batches import Dataset
from training.examples import examples
from training.fitting import fit
from training.naming import fit_naming
from training.network import Network, scales_of
from training.projection import fit_projection
from training.thresholds import FIRST_GUESS, UNCALIBRATED, fit_confidence, replays, search_thresholds

PROJECTION_CONVERSATIONS = 800


def train(training, validation, projection, arguments):
    """The network's `state`, and notes `about` its training."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(arguments.seed)
    dataset, unseen = (Dataset(each, projection, device) for each in (training, validation))
    network, clips = Network(scales_of(dataset.features)).to(device), len(dataset.features)
    print(f"Training on {clips} clips.", flush=True)
    runs = 32 if device == "cuda" else 2
    losses = fit(network, dataset, unseen, steps=arguments.steps, runs=runs, compiled=not arguments.eager)
    about = {"conversations": len(training), "clips": clips, "steps": arguments.steps, "seed": arguments.seed}
    return {"state": network.state_dict(), "about": about | {"validation_losses": losses}}


def write_weights(embedder, arguments):
    """The first embedder must have had its turn before the others."""
    folder, shared = (arguments.corpora / f"diarizer-{each}" for each in (embedder, arguments.embedders[0]))
    projected, trained, searched = folder / "projection.npz", shared / "network.pt", folder / "thresholds.json"

    def simulated(part, count):
        how = {"processes": arguments.processes, "validation": part == "validation"}
        return examples(arguments.corpora, folder / part, embedder, count, **how)

    validation = simulated("validation", arguments.validation)
    if not projected.exists():
        sample = simulated("training", min(arguments.conversations, PROJECTION_CONVERSATIONS))
        projection = fit_projection(sample, rescale_only=embedder == "builtin")
        np.savez(projected, **projection, scales=scales_of(Dataset(sample, projection, "cpu").features))
    projection = dict(np.load(projected))
    scales = torch.from_numpy(projection.pop("scales"))
    if not trained.exists():
        torch.save(train(simulated("training", arguments.conversations), validation, projection, arguments), trained)

    network, saved = Network(scales), torch.load(trained, "cpu")
    network.load_state_dict(saved["state"])
    if folder != shared:
        network.rescale(scales)
    tensors = projection | network.exported()
    weights = DiarizerWeights(tensors | {"confidence": UNCALIBRATED}, FIRST_GUESS)
    with replays(weights, validation, arguments.processes) as pool:
        if not searched.exists():
            searched.write_text(json.dumps(search_thresholds(pool)._asdict()))
        thresholds = Thresholds(**json.loads(searched.read_text()))
        regressions = {"confidence": fit_confidence(pool, thresholds), "naming": fit_naming(weights, validation)}
    path = arguments.output / shipped_path(embedder).name
    DiarizerWeights(tensors | regressions, thresholds).save(path, embedder=embedder, training=saved["about"])
    print(f"Wrote {path}, with {thresholds}.", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    parser.add_argument("embedders", nargs="+", choices=["campplus", "builtin"])
    parser.add_argument("--conversations", type=int, default=5400, help="how many to train on")
    parser.add_argument("--validation", type=int, default=160, help="how many conversations of other speakers")
    parser.add_argument("--steps", type=int, default=7000, help="how long to train the network")
    parser.add_argument("--seed", type=int, default=0, help="of the network's first weights and its batches")
    parser.add_argument("--eager", action="store_true", help="do not compile the network")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count(), 8), help="each takes 6 GB of a GPU")
    parser.add_argument("--output", type=Path, default=shipped_path("").parent, help="default: the package's folder")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    for embedder in arguments.embedders:
        write_weights(embedder, arguments)


if __name__ == "__main__":
    main()
