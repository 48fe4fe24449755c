"""Says who spoke when in a whole recording, from its observations, with hindsight.

Each clip is compared with its neighbours and with anchors from all over the recording, and then the clips are
clustered. A long recording gets a second round, in which every person of the first has anchors.
"""

from collections.abc import Sequence

import numpy as np

from streamseg.backends.base import Request
from streamseg.diarization.base import Found, SpeakerCounts, Voiceprint
from streamseg.diarization.clips import NO_CLIP
from streamseg.diarization.clustering import Graph, Prior, cluster
from streamseg.diarization.constants import UNCLAIMED_DOUBT
from streamseg.diarization.frontend import Observation
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.labels import Labels, Persons, label_frames, turns
from streamseg.diarization.live import NO_CLIPS, Task
from streamseg.diarization.memory import NOBODY, add_voice, clean_frames
from streamseg.models.diarizer import CONTEXT_CLIPS, MOST_KEYS, Thresholds
from streamseg.timebase import Floats, Indices

BLOCK_CLIPS = 64
"""So many clips in a row share their keys."""
NEIGHBOURS = CONTEXT_CLIPS // 2
ANCHORS = MOST_KEYS - BLOCK_CLIPS - 2 * NEIGHBOURS


class OfflineDiarizer:
    """`hops` has an observation for each channel. `diarize` needs a memory with a row for each of the `clips`."""

    def __init__(self, hops: Sequence[Sequence[Observation]], thresholds: Thresholds, frame_s: float) -> None:
        self._channels, self._thresholds, self._frame_s = list(zip(*hops, strict=True)), thresholds, frame_s
        observations = [each for channel in self._channels for each in channel if len(each.clips)]
        self.clips = np.concatenate([each.clips for each in observations] or [NO_CLIPS[0]])
        self._embeddings = np.concatenate([each.embeddings for each in observations] or [NO_CLIPS[1]])
        counts = [sum(len(each.clips) for each in channel) for channel in self._channels]
        self._channel_of = np.repeat(np.arange(len(counts)), counts)
        self._rows = [np.flatnonzero(self._channel_of == channel) for channel in range(len(counts))]

    def diarize(self, memory: int, counts: SpeakerCounts, gallery: Gallery | None) -> Task[Found]:
        if not len(self.clips):
            return Found([], {}, {})
        yield from self._store(memory)
        persons, weight = np.zeros(len(self.clips), np.int64), self.clips["length"] * (1.01 - self.clips["overlap"])
        for _ in range(2 if max(map(len, self._rows)) > MOST_KEYS else 1):
            anchors = [_anchors(rows, persons[rows], weight[rows]) for rows in self._rows]
            graph = yield from self._compare(memory, anchors)
            weight = graph.weight
            order = np.lexsort((-weight, ~np.isin(np.arange(len(weight)), np.concatenate(anchors))))
            persons, matches = cluster(graph, self._prior(), counts, order)
        voiceprints = self._voiceprints(persons)
        return Found(
            self._turns(Labels(persons, matches)), _names(voiceprints, gallery) if gallery else {}, voiceprints
        )

    def _store(self, memory: int) -> Task[None]:
        for rows in self._rows:
            for first in range(0, len(rows), MOST_KEYS):
                part = rows[first : first + MOST_KEYS]
                context = part[:, None] - np.arange(CONTEXT_CLIPS)
                context[context < rows[0]] = -1
                yield Request(memory, self.clips[part], self._embeddings[part], context, rows[:0], rows[:0])

    def _compare(self, memory: int, anchors: Sequence[Indices]) -> Task[Graph]:
        count, thresholds = len(self.clips), self._thresholds
        same, weight = np.zeros((count, MOST_KEYS), np.float32), np.zeros(count, np.float32)
        blocks, all_keys = np.zeros(count, np.int64), list[Indices]()
        limits = np.where(self.clips["unclaimed"] > 0, UNCLAIMED_DOUBT, thresholds.non_speech)
        for rows, own_anchors in zip(self._rows, anchors, strict=True):
            for first in range(0, len(rows), BLOCK_CLIPS):
                queries = rows[first : first + BLOCK_CLIPS]
                keys = np.union1d(own_anchors, rows[max(first - NEIGHBOURS, 0) : first + BLOCK_CLIPS + NEIGHBOURS])
                scores = yield Request(memory, *NO_CLIPS, queries, keys)
                same[queries, : len(keys)], blocks[queries] = scores.same, len(all_keys)
                weight[queries] = scores.weight * (scores.non_speech <= limits[queries])
                all_keys.append(np.concatenate([keys, np.full(MOST_KEYS - len(keys), -1)]))
        frames = (self.clips["stop"] - self.clips["start"]).astype(np.float32)
        return Graph(same, np.array(all_keys), blocks, weight, frames)

    def _prior(self) -> Prior:
        """People on different channels are joined only if the user's count leaves no other way."""
        across = np.ones((len(self._rows), len(self._rows)), np.float32)
        small_frames = self._thresholds.small_group_s / self._frame_s
        return Prior(
            self._channel_of, self._thresholds.cluster, across, small_frames, np.zeros(len(self.clips), np.bool_)
        )

    def _turns(self, labels: Labels) -> list[tuple[int, int, int]]:
        count, ids = labels.matches.shape[1], []
        for rows, channel in zip(self._rows, self._channels, strict=True):
            if len(rows):
                numbers = np.concatenate([each.clip_numbers for each in channel], axis=1)
                first = int(self.clips["number"][rows[0]])  # Earlier clips may have left the history.
                numbers = np.where(numbers < first, NO_CLIP, numbers - first + int(rows[0]))
                present = np.isin(np.arange(count), labels.person[rows])
                persons = Persons(np.arange(1, count + 1) * present, np.zeros(count, np.bool_))
                ids.append(label_frames(numbers, labels, persons, self._thresholds)[0])
        frames = np.concatenate([np.arange(each.start, each.start + each.final) for each in self._channels[0]])
        return [(person - 1, start, stop) for person, start, stop in turns(np.concatenate(ids), frames, count).tolist()]

    def _voiceprints(self, persons: Indices) -> dict[int, Voiceprint]:
        frames = np.array([clean_frames(self.clips, row) for row in range(len(persons))], np.float32)
        everyone, voiceprints = np.arange(persons.max() + 1), {}
        for person in everyone.tolist():
            total = np.zeros(self._embeddings.shape[1], np.float32)
            seconds = add_voice(total, self._embeddings, persons, frames, everyone == person) * self._frame_s
            if voiceprint := Voiceprint.of(total, seconds):
                voiceprints[person] = voiceprint
        return voiceprints


def _names(voiceprints: dict[int, Voiceprint], gallery: Gallery) -> dict[int, tuple[str, float]]:
    """A name goes to the person whom it fits best."""
    matches = {person: match for person, voiceprint in voiceprints.items() if (match := gallery.match(voiceprint))}
    best = {matches[person].name: person for person in sorted(matches, key=lambda person: matches[person].score)}
    return {person: matches[person] for person in best.values()}


def _anchors(rows: Indices, persons: Indices, weight: Floats) -> Indices:
    """Up to `ANCHORS` of a channel's rows, shared evenly among the people and spread over each one's speech."""
    if len(rows) <= MOST_KEYS:
        return rows
    members = sorted((np.flatnonzero(persons == person) for person in np.unique(persons) if person != NOBODY), key=len)
    chosen: list[int] = []
    for index, own in enumerate(members):
        if share := min(len(own), (ANCHORS - len(chosen)) // (len(members) - index)):
            chosen += [part[weight[part].argmax()] for part in np.array_split(own, share)]
    return rows[chosen]
