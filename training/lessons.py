"""Runs the tracker on recordings whose speakers are known, and notes what its judges were asked and should have said.

The truth travels inside the embeddings, as a few further dimensions that are too small to change a cosine. So every
sum that the tracker keeps also counts whose speech went into it.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamseg.timebase import PYANNOTE
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.identities import Identities
from streamseg.tracking.memory import FIRST, NOBODY, STRANGER
from streamseg.tracking.tapes import Tape, replay
from streamseg.tracking.tracks import EARLY_FRAMES

TRUTHS = 13
"""Nobody, and twelve people."""
FAINT = 1e-5
STEADINESS = 0.65
OPTIONS = StreamOptions(hop_frames=15, latency_frames=59, max_speakers=None)
JUDGES = ("same_as_before", "who")


class Labelled(NamedTuple):
    tape: Tape
    turns: list[tuple[str, float, float]]
    telephone: bool | None = None

    def voices(self):
        return sorted({who for who, _, _ in self.turns})


class Question(NamedTuple):
    own: np.ndarray
    shared: np.ndarray
    rivals: np.ndarray
    right: np.ndarray
    """`[questions, candidates]`"""
    weight: np.ndarray
    """`[questions, candidates]`"""


class Cuts(NamedTuple):
    """The best cuts that regrouping found in the speech of single people."""

    kinship: np.ndarray
    frames: np.ndarray


def true_speakers(recording):
    """For each clip, 0 if nobody speaks in it, or 1 + the voice's index. In overlap, the one that its track follows."""
    tape, voices, width = recording.tape, recording.voices(), PYANNOTE.window_frames - EARLY_FRAMES
    talking = np.zeros((len(voices), tape.origins[-1] + 2 * width), bool)
    for who, start, end in recording.turns:
        talking[voices.index(who), width + round(start / PYANNOTE.frame_s) : width + round(end / PYANNOTE.frame_s)] = 1
    clips, near = tape.clips, np.arange(-150, 0)
    origins = tape.origins[clips["hop"], None]
    tracks = np.unpackbits(tape.speaking[clips["hop"], clips["track"]], axis=1, count=width).view(bool)
    frames = clips["stop"][:, None] + near
    on_track = np.take_along_axis(tracks, (frames - origins).clip(0, width - 1), axis=1)
    true = talking[:, frames + width]
    follows = (true & on_track).sum(axis=2) / (true | on_track).sum(axis=2).clip(1)
    newest = (true & (frames >= np.maximum(clips["start"], clips["stop"] - 30)[:, None])).sum(axis=2)
    whole = (true & (near >= -clips["frames"][:, None])).sum(axis=2)
    fits = (newest + 0.02 * whole) * (follows + 0.05)
    return np.where(whole.max(axis=0) > 0.15 * clips["frames"], 1 + fits.argmax(axis=0), 0)


def is_steady(recording):
    """Whether each voice is one voice. Common Voice's speakers record over days, and some on several devices."""
    clips, speakers = recording.tape.clips, true_speakers(recording)
    clear = (speakers > 0) & (clips["overlap"] == 0) & (clips["frames"] >= 60)
    for speaker in np.flatnonzero(np.bincount(speakers[clear], minlength=1) >= 15):
        own = clear & (speakers == speaker)
        vectors = recording.tape.embeddings[own].astype(np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines, apart = vectors @ vectors.T, np.abs(clips["stop"][own, None] - clips["stop"][own]) > 120
        centred = (cosines - cosines.mean(0) - cosines.mean(1)[:, None] + cosines.mean()) * apart
        side = np.linalg.eigh(centred)[1][:, -1] > 0
        halves = np.array([side, ~side], np.float32)
        means = halves @ (cosines * apart) @ halves.T / (halves @ apart @ halves.T).clip(1)
        if means[0, 1] < STEADINESS * np.sqrt(abs(means[0, 0] * means[1, 1])):
            return False
    return True


def with_truth(recording, likeness=0.0):
    """The recording's tape, with the truth in its embeddings, and each voice moved this far towards their mean."""
    embeddings, speakers = recording.tape.embeddings.astype(np.float32), true_speakers(recording)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    truth, clips = np.eye(TRUTHS, dtype=np.float32)[speakers], recording.tape.clips
    sureness = np.sqrt(clips["frames"] / clips["frames"].max()) * (1 - clips["overlap"] / 2) * (speakers > 0)
    weights = truth * sureness[:, None]
    means = weights.T @ embeddings / ((weights**2).sum(axis=0)[:, None] + 5)
    if (spoke := weights.any(axis=0)).sum() > 1:
        common = means[spoke].mean(axis=0)
        common *= np.linalg.norm(means[spoke], axis=1).mean() / np.linalg.norm(common)
        embeddings += likeness * weights @ (common - means)
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return recording.tape._replace(embeddings=np.hstack([embeddings, FAINT * truth]))


def questions(fitted, tapes, random):
    """What each judge is asked when these tapes are played. A judge that is None answers right, with some noise."""
    tracker = _Examined(fitted, random)
    replay(tracker, tapes, PYANNOTE, OPTIONS)
    return {key: joined(asked) for key, asked in tracker.asked.items()}, joined(tracker.cuts)


def joined(batches):
    return type(batches[0])(*map(np.concatenate, zip(*batches, strict=True)))


class _Examined(Identities):
    def __init__(self, fitted, random):
        size = len(fitted.basis)
        basis = np.eye(size + TRUTHS, dtype=np.float32)
        basis[:size, :size] = fitted.basis
        judges = {name: self._examiner(name, getattr(fitted, name)) for name in JUDGES}
        super().__init__(
            fitted._replace(basis=basis, probes=np.pad(fitted.probes, ((0, 0), (0, TRUTHS))), **judges), PYANNOTE
        )
        self.asked, self.cuts, self._answers, self._random = defaultdict(list), [], {}, random

    def _examiner(self, name, judge):
        def ask(own, shared, rivals):
            right, weight = self._answers[name]
            self.asked[name, own.shape[2]].append(Question(own.astype(np.float16), shared, rivals, right, weight))
            if judge is None:
                return (4 * right - 2 + self._random.normal(0, 1, right.shape)).astype(np.float32)
            return judge(own, shared, rivals)

        return ask

    def _hear(self, slots, clips, vectors):
        recent, rows, width = self.recent, np.arange(len(slots)), self.people.width[slots[0]]
        truth, earlier = vectors[:, -TRUTHS:].argmax(axis=1), recent.vector[slots, :, -TRUTHS:]
        unlearned = (recent.weight[slots] + 1) * (recent.passage[slots] == 0)
        votes = self.people.total[slots, :width, -TRUTHS:]
        votes = votes + (recent.hindsight[slots, :width] * unlearned[:, None]) @ earlier * 0.5
        present = self.people.present[slots, :width]
        right = (votes.argmax(axis=2) == truth[:, None]) & present & (truth[:, None] > 0)
        right[:, NOBODY] = truth == 0
        right[:, STRANGER] = ~right.any(axis=1)
        weight = np.minimum(clips["stop"] - clips["start"], 20)[:, None].astype(np.float32) / 15
        self._answers["who"] = right, weight * (present | (np.arange(width) < FIRST))

        own_track = recent.track[slots] == clips["track"][:, None] + 1
        last = np.where(own_track, recent.stop[slots], -1).argmax(axis=1)
        same, counted = (
            earlier[rows, last].argmax(axis=1) == truth,
            own_track.any(axis=1)[:, None] * (np.arange(width) == 0),
        )
        self._answers["same_as_before"] = np.repeat(same[:, None], width, axis=1), counted.astype(np.float32)
        return super()._hear(slots, clips, vectors)

    def _review(self, slots, persons):
        found = super()._review(slots, persons)
        votes = self.people.total[slots, persons, -TRUTHS:]
        single = (votes.max(axis=1) > 0.95 * votes.sum(axis=1)) & (found.frames[:, 0, 1] > 60)
        self.cuts.append(Cuts(found.kinship[single, 0, 1], found.frames[single, 0, 1]))
        return found
