"""Runs the networks over the recordings that the tracker is fitted on, and keeps what they said in CORPORA/tapes."""

import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import copies
from streamseg.apps.evaluation.rttm import read_rttm
from streamseg.backends.select import open_backend
from streamseg.config import load_settings
from streamseg.pipeline.taping import record
from training import corpora
from training.conversations import Simulator
from training.judges import DEVICE
from training.lessons import Labelled, is_steady

shared = {}
"""What forked workers inherit."""


def in_parallel(function, arguments, processes):
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        return pool.starmap(function, arguments, 1)


def simulated(folder, embedder, count, processes):
    """Simulated conversations. One in six is heard at a GPU's hop."""
    Path(folder, "tapes").mkdir(exist_ok=True)
    paths = [Path(folder, "tapes", f"{embedder}-{seed}.pickle") for seed in range(count)]
    if missing := [(seed, path) for seed, path in enumerate(paths) if not path.exists()]:
        shared["corpora"] = corpora.speech(folder), corpora.noises(folder), corpora.turn_taking(folder)
        in_parallel(_simulate, [(embedder, missing[first::processes]) for first in range(processes)], processes)
    return [recording for path in paths if (recording := pickle.loads(path.read_bytes()))]


def labelled(rttms, embedder, processes):
    """Five copies of the 16 kHz recording beside each RTTM file."""
    return [each for five in in_parallel(_copies, [(rttm, embedder) for rttm in rttms], processes) for each in five]


def _simulate(embedder, wanted):
    simulator, backend = Simulator(*shared["corpora"], DEVICE), _backend(embedder)
    for seed, path in wanted:
        audio, turns, telephone = simulator.conversation(seed)
        tape = record(backend, audio, 15 if seed % 6 else 6)
        recording = Labelled(tape._replace(embeddings=tape.embeddings.astype(np.float16)), turns, telephone)
        usable = len(tape.clips) > 0 and (telephone is None or is_steady(recording))
        path.write_bytes(pickle.dumps(recording if usable else None))


def _copies(rttm, embedder):
    (path,) = (path for path in rttm.parent.glob(f"{rttm.stem}.*") if path != rttm)
    audio, turns, backend = soundfile.read(path, dtype="float32")[0], read_rttm(rttm), _backend(embedder)
    return [Labelled(record(backend, copies.copy(audio, index), 15), turns) for index in range(len(copies.COPIES))]


def _backend(embedder):
    return open_backend(load_settings(embedder=embedder, threads=1, whole_windows=True))
