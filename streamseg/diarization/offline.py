"""Says who spoke when in a whole recording, from its observations, with hindsight.

Each clip is compared with its neighbours and with anchors from all over the recording, and then the clips are
clustered. A long recording gets a second round, in which every person of the first has anchors.
"""

from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from streamseg.backends.base import NO_CLIPS, NO_KEY, NO_QUERIES, Network, Request, Scores
from streamseg.diarization.base import Found, SpeakerCounts, Voiceprint
from streamseg.diarization.clips import NO_CLIP
from streamseg.diarization.clustering import Graph, Prior, cluster
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.labels import Labels, Persons, label_frames, turns
from streamseg.diarization.memory import NOBODY, add_voice, clean_frames
from streamseg.diarization.non_speech import claim, is_no_voice
from streamseg.diarization.observations import Observations
from streamseg.models.diarizer import CONTEXT_CLIPS, MOST_KEYS, Thresholds
from streamseg.timebase import Floats, Indices

BLOCK_CLIPS = 64
"""This many consecutive clips share their keys."""
NEIGHBOURS = CONTEXT_CLIPS // 2
ANCHORS = MOST_KEYS - BLOCK_CLIPS - 2 * NEIGHBOURS

_Result = TypeVar("_Result")
Task: TypeAlias = Generator[Request, Scores, _Result]
"""A task yields whenever it needs the network, so that live streams can use the device in between."""


def advance(task: Task[Found], scores: Scores | None) -> Request | Found:
    """Give a task the answer to its last request, if it has made one. Returns its next request or its result."""
    try:
        return task.send(scores) if scores else next(task)
    except StopIteration as done:
        found: Found = done.value
        return found


class OfflineDiarizer:
    """`diarize` needs a memory with a row for each of the `clips`, which stand channel after channel."""

    def __init__(self, observations: Observations, thresholds: Thresholds, frame_s: float) -> None:
        self._observations, self._thresholds, self._frame_s = observations, thresholds, frame_s
        channel_of = observations.rows["channel"].repeat(observations.rows["clips"])
        order = np.argsort(channel_of, kind="stable")
        self.clips, self._embeddings = observations.clips[order], observations.embeddings[order]
        self._channel_of = channel_of[order]
        self._rows = [np.flatnonzero(self._channel_of == channel) for channel in range(observations.channels)]

    def run(self, network: Network, counts: SpeakerCounts, gallery: Gallery | None) -> Found:
        """Diarize at once, on a network that nothing else is waiting for."""
        memory, scores = network.open_memory(len(self.clips)), None
        try:
            task = self.diarize(memory, counts, gallery)
            while not isinstance(step := advance(task, scores), Found):
                scores = network.run(step)
            return step
        finally:
            network.close_memory(memory)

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
        names = _names(voiceprints, gallery) if gallery else {}
        return Found(self._turns(Labels(persons, matches)), names, voiceprints, self._channels_of(persons))

    def _store(self, memory: int) -> Task[None]:
        for rows in self._rows:
            for first in range(0, len(rows), MOST_KEYS):
                part = rows[first : first + MOST_KEYS]
                context = part[:, None] - np.arange(CONTEXT_CLIPS)
                context[context < rows[0]] = NO_KEY
                yield Request(
                    self.clips[part], self._embeddings[part], np.full(len(part), memory), context, *NO_QUERIES
                )

    def _compare(self, memory: int, anchors: Sequence[Indices]) -> Task[Graph]:
        count, thresholds = len(self.clips), self._thresholds
        same, weight = np.zeros((count, MOST_KEYS), np.float32), np.zeros(count, np.float32)
        blocks, all_keys = np.zeros(count, np.int64), list[Indices]()
        claims = claim(self.clips)
        for rows, own_anchors in zip(self._rows, anchors, strict=True):
            for first in range(0, len(rows), BLOCK_CLIPS):
                queries = rows[first : first + BLOCK_CLIPS]
                own = np.union1d(own_anchors, rows[max(first - NEIGHBOURS, 0) : first + BLOCK_CLIPS + NEIGHBOURS])
                keys = np.concatenate([own, np.full(MOST_KEYS - len(own), NO_KEY)])
                block = np.array([memory]), keys[None].astype(np.int32), queries, 0 * queries
                scores = yield Request(*NO_CLIPS, *block)
                same[queries], blocks[queries] = scores.same, len(all_keys)
                weight[queries] = scores.weight * ~is_no_voice(scores.non_speech, claims[queries], thresholds)
                all_keys.append(keys)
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
        count, hops, ids = labels.matches.shape[1], self._observations.rows, []
        channel_of_frame = hops["channel"].repeat(hops["frames"])
        for channel, rows in enumerate(self._rows):
            if len(rows):
                numbers = self._observations.clip_numbers[channel_of_frame == channel]
                first = int(self.clips["number"][rows[0]])  # Earlier clips may have left the history.
                numbers = np.where(numbers < first, NO_CLIP, numbers - first + int(rows[0]))
                present = np.isin(np.arange(count), labels.person[rows])
                persons = Persons(np.arange(1, count + 1) * present, np.zeros(count, np.bool_))
                ids.append(np.empty_like(numbers))
                label_frames(numbers, labels, persons, self._thresholds, ids[-1], np.empty(numbers.shape, np.float32))
        frames = (hops["start"] - hops["first_frame"]).repeat(hops["frames"]) + np.arange(len(channel_of_frame))
        found = turns(np.concatenate(ids, axis=1), frames[channel_of_frame == 0], count)
        return [(person - 1, start, stop) for person, start, stop in found.tolist()]

    def _channels_of(self, persons: Indices) -> list[int]:
        people = range(persons.max() + 1 if len(self._rows) > 1 else 0)
        return [int(np.bincount(self._channel_of[persons == person], minlength=1).argmax()) for person in people]

    def _voiceprints(self, persons: Indices) -> dict[int, Voiceprint]:
        frames, everyone, voiceprints = clean_frames(self.clips).astype(np.float32), np.arange(persons.max() + 1), {}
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
    """Choose up to `ANCHORS` of a channel's rows, shared evenly among the people and spread over each one's speech."""
    if len(rows) <= MOST_KEYS:
        return rows
    members = sorted((np.flatnonzero(persons == person) for person in np.unique(persons) if person != NOBODY), key=len)
    chosen: list[int] = []
    for index, own in enumerate(members):
        if share := min(len(own), (ANCHORS - len(chosen)) // (len(members) - index)):
            chosen += [part[weight[part].argmax()] for part in np.array_split(own, share)]
    return rows[chosen]
