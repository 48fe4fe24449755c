"""Takes simulated conversations through the product's pipeline, and labels the clips that it cuts."""

import multiprocessing
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from streamseg.backends.select import open_backend
from streamseg.config import load_settings
from streamseg.diarization.by_track import ByTrack
from streamseg.diarization.observations import Observations
from streamseg.diarization.pipeline import Pipeline
from streamseg.models.diarizer import DIMENSIONS, DiarizerWeights
from streamseg.options import StreamOptions
from streamseg.replay import observe
from streamseg.timebase import FRAME_S
from training.conversations import Material, Segment, Simulator

CPU_OPTIONS, GPU_OPTIONS = StreamOptions(15, 59), StreamOptions(6, 59)
FIRST_VALIDATION_SEED = 1_000_000
NEARBY_FRAMES = 150
_shared = {}  # Forked workers inherit this.


class Labelled(NamedTuple):
    """The clips of one conversation on one schedule."""

    clips: np.ndarray
    embeddings: np.ndarray
    segments: np.ndarray
    """This gives the index of the segment that each clip is mostly of, or -1 if it is nobody's speech."""
    observations: Observations | None
    """They are kept only for validation."""


class Example(NamedTuple):
    segments: list[Segment]
    live: Labelled
    offline: Labelled

    def voices(self):
        return sorted({segment.voice for segment in self.segments})

    def of_clips(self, labelled, field, default):
        """A field of each clip's segment."""
        return np.array([*(getattr(segment, field) for segment in self.segments), default])[labelled.segments]


def examples(corpora, folder, embedder, count, processes, *, validation):
    """Return `count` examples, which are kept in `folder`. Those that it lacks are made first."""
    folder.mkdir(parents=True, exist_ok=True)
    seeds = [FIRST_VALIDATION_SEED * validation + index for index in range(count)]
    if missing := [seed for seed in seeds if not _path(folder, seed).exists()]:
        print(f"Simulating {len(missing)} conversations.", flush=True)
        _shared["material"] = Material(corpora, unheard_only=embedder == "builtin", validation=validation)
        with multiprocessing.get_context("fork").Pool(processes, _start_worker, [embedder]) as pool:
            pool.starmap(_make, [(folder, seed, validation) for seed in missing], 1)
        _shared.clear()
    return [pickle.loads(_path(folder, seed).read_bytes()) for seed in seeds]


def _path(folder, seed):
    return Path(folder, f"{seed}.pickle")


def _start_worker(embedder):
    torch.set_num_threads(1)
    _shared["embedder"] = embedder


def _make(folder, seed, validation):
    if "pipeline" not in _shared:
        backend = open_backend(load_settings(embedder=_shared["embedder"], threads=1))
        untrained = DiarizerWeights({"projection": np.eye(DIMENSIONS), "confidence": None}, None)
        _shared["pipeline"] = Pipeline(backend, ByTrack(), untrained, _shared["embedder"])
        _shared["simulator"] = Simulator(_shared["material"], "cpu" if backend.device == "cpu" else "cuda")
    audio, segments = _shared["simulator"].conversation(seed)
    options = GPU_OPTIONS if seed % 5 == 0 and _shared["pipeline"].device != "cpu" and not validation else CPU_OPTIONS
    both = (label(observe(_shared["pipeline"], audio, each), segments, keep=validation) for each in (options, None))
    draft = _path(folder, seed).with_suffix(".new")
    draft.write_bytes(pickle.dumps(Example(segments, *both)))
    draft.replace(_path(folder, seed))


def label(observations, segments, *, keep):
    """A clip is of the voice that says most of its new frames. In overlap, that is the one whom its track follows."""
    rows, clips, embeddings = observations.rows, observations.clips, observations.embeddings
    is_final = np.arange(len(observations.probability)) < (rows["first_frame"] + rows["final"]).repeat(rows["frames"])
    on_track = observations.probability[is_final].T > 0
    voices, length = sorted({segment.voice for segment in segments}), on_track.shape[1]
    spoken = np.full((len(voices), length), -1)
    for index, segment in enumerate(segments):
        spoken[voices.index(segment.voice), round(segment.start / FRAME_S) : round(segment.end / FRAME_S)] = index
    talks, starts, stops = spoken >= 0, clips["start"], clips["stop"]

    def frames_of(flags, first, last):
        """Return `[voices, clips]`, for `flags[tracks, voices, frames]`, on each clip's own track."""
        so_far = np.pad(flags, [(0, 0), (0, 0), (1, 0)]).cumsum(axis=2)
        tracks = clips["track"] % len(flags)
        return (so_far[tracks, :, last.clip(0, length)] - so_far[tracks, :, first.clip(0, length)]).T

    nearby = stops - NEARBY_FRAMES, stops + NEARBY_FRAMES // 3
    follows = frames_of(talks & on_track[:, None], *nearby) / frames_of(talks | on_track[:, None], *nearby).clip(1)
    new, whole = frames_of(talks[None], starts, stops), frames_of(talks[None], stops - clips["frames"], stops)
    best = ((new + 0.02 * whole) * (follows + 0.05)).argmax(axis=0)
    is_voice = np.where(
        clips["unclaimed"] > 0, new.max(axis=0) > 0.5 * (stops - starts), whole.max(axis=0) > 0.15 * clips["frames"]
    )
    latest = np.maximum.accumulate(spoken, axis=1)[best, (stops - 1).clip(max=length - 1)]
    return Labelled(
        clips, embeddings.astype(np.float16), np.where(is_voice, latest, -1), observations if keep else None
    )
