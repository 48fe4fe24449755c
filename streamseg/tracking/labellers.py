"""Gives an id to each frame of speech: by voice or, where there is no embedder, by track."""

from typing import NamedTuple

import numpy as np

from streamseg.timebase import Floats, Geometry, Indices
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.decision import Voiceprint
from streamseg.tracking.fitted import Fitted, lengths
from streamseg.tracking.identities import Identities
from streamseg.tracking.memory import RECENT_CLIPS
from streamseg.tracking.observer import Observed
from streamseg.tracking.slots import in_rounds

LEAST_FRAMES = 20
"""Less speech gives no voiceprint."""
YOUNG_FRAMES = 600
EVERY_CLIPS = 8
"""A voiceprint is passed on after every clip while it is young, as a name may wait for it, and then this seldom."""


class Spoken(NamedTuple):
    """Frames of speech, in the order of hops, then frames, then tracks."""

    hops: Indices
    frames: Indices
    tracks: Indices


class Labels(NamedTuple):
    """An id for each spoken frame, or 0. The rest is as in `Decisions`."""

    ids: Indices
    merged: dict[int, list[tuple[int, int]]]
    learned: dict[int, dict[int, Voiceprint]]


class ByVoice:
    def __init__(self, fitted: Fitted, geometry: Geometry) -> None:
        self.identities, self._frame_s = Identities(fitted, geometry), geometry.frame_s
        self._from_basis = np.linalg.inv(fitted.basis)

    def open(self, slot: int, options: StreamOptions) -> None:
        self.identities.open(slot, options)

    def restart(self, slot: int) -> None:
        self.identities.recent.track[slot] = 0

    def label(self, slots: Indices, seen: Observed, embeddings: Floats, spoken: Spoken) -> Labels:
        identities, clips = self.identities, seen.clips
        embeddings = embeddings.reshape(len(clips), len(self._from_basis))
        usable = np.isfinite(embeddings).all(axis=1) & embeddings.any(axis=1)
        clips, vectors = clips[usable], identities.fitted.vectors(embeddings[usable])
        labels = Labels(np.zeros_like(spoken.hops), {}, {})
        clip_bounds, bounds = (hops.searchsorted(np.arange(len(slots) + 1)) for hops in (clips["hop"], spoken.hops))
        busy = np.flatnonzero(np.diff(clip_bounds) + np.diff(bounds))
        for batch in in_rounds(slots[busy]):
            hops = busy[batch]
            identities.recent.follow(slots[hops], seen.origins[hops], seen.speaking[hops])
            new, rows = _rows(clip_bounds, hops), _rows(bounds, hops)
            identities.take(slots[clips["hop"][new]], clips[new], vectors[new])
            labels.ids[rows] = identities.ids.speaking(
                slots[spoken.hops[rows]], spoken.tracks[rows], spoken.frames[rows]
            )
            while identities.ids.merged:
                slot, pairs = identities.ids.merged.popitem()
                labels.merged[int(hops[slots[hops] == slot][0])] = pairs
            heard = hops[clip_bounds[hops] < clip_bounds[hops + 1]]
            if len(heard):
                self._pass_on(slots[heard], heard, labels)
        return labels

    def merge(self, slot: int, speaker: int, into: int) -> None:
        numbers = self.identities.ids.numbers[slot].tolist()
        self.identities.declare_one(slot, numbers.index(speaker), numbers.index(into))

    def voiceprints(self, slot: int) -> dict[int, Voiceprint]:
        persons = np.flatnonzero(self.identities.ids.numbers[slot])
        return {number: voice for _, number, voice in self._voiceprints(np.full(len(persons), slot), persons)}

    def _pass_on(self, slots: Indices, hops: Indices, labels: Labels) -> None:
        """The voiceprint of whoever said each stream's newest clip."""
        recent, counts = self.identities.recent, self.identities.recent.count[slots]
        persons = recent.label[slots, (counts - 1) % RECENT_CLIPS]
        due = (self.identities.people.weight[slots, persons] < YOUNG_FRAMES) | (counts % EVERY_CLIPS == 0)
        if due.any():
            hops = hops[due]
            for row, number, voice in self._voiceprints(slots[due], persons[due]):
                labels.learned[int(hops[row])] = {number: voice}

    def _voiceprints(self, slots: Indices, persons: Indices) -> list[tuple[int, int, Voiceprint]]:
        """The row, the id and the voiceprint of those who have both. It is in the embedder's own space, as stored."""
        totals, frames = self.identities.totals(slots, persons)
        vectors = (totals[:, None] @ self._from_basis)[:, 0]
        vectors /= lengths(vectors)[:, None]
        rows = enumerate(zip(self.identities.ids.numbers[slots, persons].tolist(), frames.tolist(), strict=True))
        return [
            (row, number, Voiceprint(vectors[row], frames * self._frame_s))
            for row, (number, frames) in rows
            if number and frames >= LEAST_FRAMES
        ]


def _rows(bounds: Indices, hops: Indices) -> Indices | slice:
    """The rows from `bounds[hop]` up to `bounds[hop + 1]`, for each hop."""
    if len(hops) == 1:
        return slice(bounds[hops[0]], bounds[hops[0] + 1])
    counts = bounds[hops + 1] - bounds[hops]
    rows: Indices = np.repeat(bounds[hops + 1] - counts.cumsum(), counts) + np.arange(counts.sum())
    return rows


class ByTrack:
    """Each track keeps the id that it got when it first spoke. Such ids are not people."""

    def __init__(self, geometry: Geometry) -> None:
        self._tracks = geometry.local_speakers
        self._ids: dict[int, dict[int, int]] = {}  # by slot and track
        self._limits: dict[int, int] = {}

    def open(self, slot: int, options: StreamOptions) -> None:
        self._ids[slot], self._limits[slot] = {}, options.speakers or options.max_speakers or self._tracks

    def restart(self, slot: int) -> None:
        pass

    def label(self, slots: Indices, seen: Observed, embeddings: Floats, spoken: Spoken) -> Labels:
        keys = slots[spoken.hops] * self._tracks + spoken.tracks
        keys, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        numbers = np.zeros_like(keys)
        for index in firsts.argsort().tolist():
            slot, track = divmod(int(keys[index]), self._tracks)
            ids = self._ids[slot]
            if track not in ids:
                ids[track] = len(ids) + 1 if len(ids) < self._limits[slot] else list(ids.values())[-1]
            numbers[index] = ids[track]
        return Labels(numbers[places], {}, {})

    def merge(self, slot: int, speaker: int, into: int) -> None:
        self._ids[slot] = {track: into if number == speaker else number for track, number in self._ids[slot].items()}

    def voiceprints(self, slot: int) -> dict[int, Voiceprint]:
        return {}
