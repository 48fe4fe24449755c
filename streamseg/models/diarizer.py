"""The diarizer's network: what it is given, how it is shaped, and the file of weights that training writes.

The network says for pairs of clips whether they are one person. It sees cosines, times and tracks, but never the
numbers of an embedding, so it cannot learn the voices that it was trained on. reference/diarizer.py is its arithmetic.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from streamseg.errors import ModelError
from streamseg.timebase import Floats

DIMENSIONS, WIDTH, PAIR_WIDTH, HEADS = 192, 64, 32, 4
ENCODER_LAYERS, DECODER_LAYERS = 2, 3
CONTEXT_CLIPS = 32
"""The encoder sees a clip and the ones before it, so many in all."""
MOST_KEYS = 256
"""The decoder compares a clip with up to so many."""

CLIP_FEATURES = {
    "length": "the distinct frames in the clip, as a share of a whole one",
    "span": "the frames that no earlier clip of its track had, as a share of a whole clip",
    "utterance": "the logarithm of one plus its utterance's length so far, in whole clips",
    "ended": "1 if the utterance ends with it",
    "pause": "how long nobody had spoken before its utterance, from 0 to 1",
    "overlap": "the share of it in which another track speaks too",
    "span_overlap": "the same for its new frames",
    "clarity": "the segmentation's mean score for its track, less those of the others",
    "speech": "the segmentation's mean probability of any speech",
    "unclaimed": "1 if the segmentation found no speech in it",
    "quietness": "how far it lies under the channel's loudest sound, in units of 10 dB",
    "age": "the logarithm of the clips before it, from 0 to 1",
    "whole_file": "1 on the whole-file schedule",
}
EMBEDDING_FEATURES = {
    "norm": "the logarithm of the embedding's length in the projection",
    "telephone": "its cosine to the direction of speech over a telephone",
    "non_speech": "its cosine to the direction of sounds that are no voice",
    "whisper": "its cosine to the direction of whispers",
}
PAIR_FEATURES = {
    "same_track": "how surely the windows have both clips on one track",
    "other_track": "how surely they have them on different tracks",
    "itself": "1 if the key is the query",
    "later": "1 if the key comes after the query",
    "shared_audio": "the frames that both hold, as a share of a whole clip",
    "concurrent": "1 if their utterances overlap in time",
    "same_utterance": "concurrent times same_track",
    "interruption": "concurrent times other_track",
    "within_half_a_second": "their closeness in time, on that scale",
    "within_seconds": "the same on a scale of 3 s",
    "within_a_minute": "the same on a scale of 30 s",
    "level_difference": "the difference of their quietness",
}
FEATURES = {"clip": list(CLIP_FEATURES), "embedding": list(EMBEDDING_FEATURES), "pair": list(PAIR_FEATURES)}
COSINES = 2 * (1 + HEADS)
"""A query has its embedding and a mean for each head. A key has its embedding and one mean from the encoder."""
SUMMARY = PAIR_WIDTH + 4
"""A head reports its mean pair state, its mean's length and two cosines, and how narrow its attention was."""
OLDEST_AGE_CLIPS = 512

_TIMES = [("number", np.int64), ("start", np.int64), ("stop", np.int64), ("frames", np.int32), ("elapsed", np.int32)]
_LINKS = [("links", np.uint8, (CONTEXT_CLIPS, 2)), ("track", np.int32)]
CLIP = np.dtype([*_TIMES, *((name, np.float32) for name in CLIP_FEATURES), *_LINKS])
"""A clip without its embedding, laid out as `Clip` in kernels/diarizer.cuh.

Clips of a channel are numbered from 0. `start` to `stop` are its new frames. It holds `frames` distinct frames, and
`elapsed` frames of its utterance had passed at `stop`. `links[n]` is `same_track` and `other_track` with the clip `n`
before it, from 0 to 255.
"""
Clips: TypeAlias = NDArray[np.void]


class Thresholds(NamedTuple):
    """The diarizer acts on the network's probabilities at these thresholds. Training searches for them."""

    newcomer: float
    """A clip is a new person's if its matches with everyone so far add up to less."""
    seniority: float
    """In a vote, a person's match counts times this power of all that they have said."""
    split: float
    """Two groups of one person's clips are two people if they match less."""
    merge: float
    """Two people of a live stream are one if they match better."""
    cluster: float
    """Two groups of a whole recording's clips are one person if they match better."""
    small_group_s: float
    """For a group with this much speech, `split`, `merge` and `cluster` are halved."""
    runner_up: float
    """If two tracks speak at once as one person, one of them goes to its second choice if it matches this well."""
    non_speech: float
    """A clip is dropped if it is this likely to be no voice, unless the segmentation is sure of its speech."""


class DiarizerWeights(NamedTuple):
    tensors: Mapping[str, Floats]
    """The network's, named as in reference/diarizer.py, and those of the `naming` and `confidence` regressions."""
    thresholds: Thresholds

    @classmethod
    def of(cls, embedder: str) -> Self:
        """The weights that ship. ResNet34 has none, and borrows CAM++'s network without what was fitted to CAM++.

        Without the `EMBEDDING_FEATURES` the network cannot tell a voice from other sounds, so it drops no speech.
        """
        if embedder == "resnet34":
            tensors, thresholds = cls.of("campplus")
            first = tensors["input.weight"].copy()
            first[:, len(CLIP_FEATURES) :] = 0
            unfitted = {"projection": np.eye(256, DIMENSIONS, dtype=np.float32), "probes": 0 * tensors["probes"]}
            return cls({**tensors, **unfitted, "input.weight": first}, thresholds._replace(non_speech=1.0))
        return cls.load(shipped_path("builtin" if embedder == "none" else embedder))

    @classmethod
    def load(cls, path: Path) -> Self:
        with safetensors.safe_open(path, "numpy") as file:
            about, tensors = file.metadata(), {name: file.get_tensor(name) for name in list(file.keys())}
        if json.loads(about["features"]) != FEATURES:
            raise ModelError(f"{path} was trained on other features. Train it again, or reinstall streamseg.")
        return cls(tensors, Thresholds(**json.loads(about["thresholds"])))

    def save(self, path: Path, **about: object) -> None:
        about |= {"features": FEATURES, "thresholds": self.thresholds._asdict()}
        tensors = {name: np.ascontiguousarray(value, np.float32) for name, value in self.tensors.items()}
        safetensors.numpy.save_file(tensors, path, {key: json.dumps(value) for key, value in about.items()})


def shipped_path(embedder: str) -> Path:
    return Path(__file__).with_name(f"diarizer-{embedder}.safetensors")


def clip_features(clips: Clips) -> Floats:
    """A `[clips, CLIP_FEATURES]` view."""
    first = np.dtype(_TIMES).itemsize // 4
    return clips[:, None].view(np.float32)[:, first : first + len(CLIP_FEATURES)]


def pair_features(xp: Any, clips: Any, queries: Any, keys: Any) -> Any:
    """Return `[..., queries, keys, PAIR_FEATURES]` for the rows `queries[..., q]` and `keys[..., k]` of `clips`.

    `xp` is NumPy or, in training, PyTorch, for which `clips` maps each field to a tensor.
    """
    ours, theirs = queries[..., :, None], keys[..., None, :]

    def difference(field: str) -> Any:
        return xp.asarray(clips[field][ours] - clips[field][theirs], dtype=xp.float32)

    def shared_frames(field: str) -> Any:
        """Return the overlap of the two stretches that end at the clips' stops and have the lengths in `field`."""
        return xp.minimum(clips[field][ours] - after.clip(min=0), clips[field][theirs] + after.clip(max=0)).clip(min=0)

    back, after = clips["number"][ours] - clips["number"][theirs], difference("stop")
    links = clips["links"][xp.where(back < 0, theirs, ours), abs(back).clip(max=CONTEXT_CLIPS - 1)]
    links = links * (abs(back) < CONTEXT_CLIPS)[..., None] / 255
    same_track, other_track, concurrent = links[..., 0], links[..., 1], shared_frames("elapsed") > 0
    features = {
        "same_track": same_track,
        "other_track": other_track,
        "itself": back == 0,
        "later": back < 0,
        "shared_audio": shared_frames("frames") / 72,
        "concurrent": concurrent,
        "same_utterance": concurrent * same_track,
        "interruption": concurrent * other_track,
        "within_half_a_second": 30 / (30 + abs(after)),
        "within_seconds": 180 / (180 + abs(after)),
        "within_a_minute": 1800 / (1800 + abs(after)),
        "level_difference": abs(difference("quietness")),
    }
    return xp.stack([xp.asarray(features[name], dtype=xp.float32) for name in PAIR_FEATURES], -1)
