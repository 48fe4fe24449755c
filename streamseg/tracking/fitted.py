"""The tracker's fitted numbers: one file for each embedder, written by `python -m training.tracker`."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from streamseg.timebase import Flags, Floats

FOLDER = Path(__file__).with_name("fitted_numbers")
TINY = np.float32(1e-6)
LINE_COSINES = 0.04, 0.18
"""Between these cosines to the telephone's probe, a voice goes from surely not on a line to surely on one."""


def lengths(vectors: Floats) -> Floats:
    """Never 0, so that they can be divided by."""
    found: Floats = np.sqrt(np.vecdot(vectors, vectors)) + TINY
    return found


class Judge(NamedTuple):
    """A small network that gives log odds to each of some candidates, having seen them all."""

    own: Floats
    shared: Floats
    hidden: Floats
    pooled: Floats
    output: Floats

    def __call__(self, own: Floats, shared: Floats, rivals: Flags) -> Floats:
        """`own[streams, features, candidates]` and `shared[streams, features]` to `[streams, candidates]`.

        Each candidate is set against the `rivals[streams, candidates]`. The last shared feature is 1.
        """
        first = np.maximum(own.mT @ self.own.T + shared[:, None] @ self.shared.T, 0)
        strongest = first.max(axis=1, where=rivals[..., None], initial=0)
        context = np.concatenate([strongest, shared], axis=1)[:, None] @ self.pooled.T
        odds: Floats = np.maximum(first @ self.hidden.T + context, 0) @ self.output[0]
        return odds


class Thresholds(NamedTuple):
    """Where the tracker acts."""

    newcomer: float
    """The log odds of a stranger, at which they get an id early in a stream."""
    split: float
    """Added to `least_kinship`, below which an id is split."""
    merge: float
    """The kinship below which two ids are never merged."""
    no_voice: float
    """The log odds that a sound is nobody's, at which it is left out."""
    name: float
    """The cosine at which a long voiceprint is an enrolled voice's."""
    line: float
    """The share of that cosine which is lost where only one of the two was heard over a telephone."""


class Fitted(NamedTuple):
    basis: Floats
    """Embeddings are multiplied by this, which shrinks what varies within one voice: the words and the channel."""
    probes: Floats
    """Two directions in that space: towards a telephone line, and towards sounds that are no voice."""
    same_as_before: Judge
    who: Judge
    least_kinship: Floats
    """`a, b`: the halves of one person are hardly ever less akin than `a - b / sqrt(frames of the smaller)`."""
    thresholds: Thresholds

    def vectors(self, embeddings: Floats) -> Floats:
        """Embeddings as the tracker compares them: in its basis, at unit length."""
        vectors: Floats = (embeddings[:, None] @ self.basis)[:, 0]  # one by one, so that company changes no bit
        return vectors / lengths(vectors)[:, None]

    def on_a_line(self, vectors: Floats) -> Floats:
        """From 0 to 1, how much each of some vectors in the basis sounds of a telephone."""
        cosines = np.vecdot(vectors, self.probes[0]) / lengths(vectors)
        return np.asarray(np.interp(cosines, LINE_COSINES, (0, 1)), np.float32)

    @classmethod
    def of(cls, embedder: str) -> Self:
        """The numbers that ship. ResNet34 has none, and borrows CAM++'s judges."""
        if embedder != "resnet34":
            return cls.load(FOLDER / f"{embedder}.safetensors")
        return cls.of("campplus")._replace(basis=np.eye(256, dtype=np.float32), probes=np.zeros((2, 256), np.float32))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = safetensors.numpy.load_file(path)
        same, who = (Judge(*(arrays[f"{name}.{part}"] for part in Judge._fields)) for name in ("same_as_before", "who"))
        thresholds = Thresholds(*arrays["thresholds"].tolist())
        return cls(arrays["basis"], arrays["probes"], same, who, arrays["least_kinship"], thresholds)

    def save(self, path: Path) -> None:
        arrays = self._asdict()
        for name in "same_as_before", "who":
            arrays |= {f"{name}.{part}": value for part, value in arrays.pop(name)._asdict().items()}
        safetensors.numpy.save_file(
            {key: np.array(value, np.float32, order="C") for key, value in arrays.items()}, path
        )
