"""Gives the clips of a live channel to people: the newest by a vote, and from time to time all by clustering."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.base import Scores
from streamseg.diarization.base import SpeakerCounts
from streamseg.diarization.clips import RECENT_CLIPS
from streamseg.diarization.clustering import Graph, Prior, best_match, cluster
from streamseg.diarization.constants import NAMED_MATCH, PENDING_CLIPS
from streamseg.diarization.labels import Labels, Persons
from streamseg.diarization.memory import NOBODY, PERSONS, Memory, forget, last_frames, new_memory
from streamseg.diarization.non_speech import is_no_voice
from streamseg.jit import inner
from streamseg.models.diarizer import Thresholds
from streamseg.timebase import Flags, Floats, Indices


class Channel(NamedTuple):
    """This holds the people of one live channel."""

    memory: Memory
    labels: Labels
    """The labels cover only the recent clips."""
    persons: Persons
    successors: Indices
    """For each person, this gives the one who last took a clip from them."""
    namesakes: Indices
    """If a person is surely a known voice whose name another id has, this gives that id. It is 0 for the others."""
    unclustered: Indices
    """Its one value counts the clips that have come since the memory was last clustered."""
    network_memory: int
    most_persons: int


def new_channel(dimensions: int, network_memory: int, most_persons: int) -> Channel:
    return Channel(
        new_memory(dimensions),
        Labels(np.full(RECENT_CLIPS, NOBODY), np.zeros((RECENT_CLIPS, PERSONS), np.float32)),
        Persons(np.zeros(PERSONS, np.int64), np.zeros(PERSONS, np.bool_)),
        np.full(PERSONS, NOBODY),
        np.zeros(PERSONS, np.int64),
        np.zeros(1, np.int64),
        network_memory,
        most_persons,
    )


@inner
def vote(channel: Channel, queries: Indices, keys: NDArray[np.int32], scores: Scores, thresholds: Thresholds) -> bool:
    """Each query in turn goes to the person whose earlier clips it matches, or to a new one if it matches nobody's.

    Returns whether a clip has been taken from someone.
    """
    memory, named, moved, persons = channel.memory, channel.persons.named, False, 0
    totals, seniority = np.zeros(PERSONS, np.float32), np.zeros(PERSONS, np.float32)
    for key in keys:
        if memory.person[key] != NOBODY:
            seniority[memory.person[key]] += memory.frames[key]
            persons = max(persons, memory.person[key] + 1)
    for person in range(PERSONS):
        seniority[person] = seniority[person] ** thresholds.seniority if seniority[person] else 1
    for index in range(len(queries)):
        row = queries[index]
        own, place = memory.person[row], memory.number[row] % RECENT_CLIPS
        matches = channel.labels.matches[place]
        for person in range(PERSONS):
            matches[person] = totals[person] = 0
        for column in range(len(keys)):
            key = keys[column]
            if memory.number[key] < memory.number[row] and memory.person[key] != NOBODY:
                totals[memory.person[key]] += memory.weight[key]
                matches[memory.person[key]] += memory.weight[key] * scores.same[index, column]
        is_founder, known, clean = own != NOBODY and not totals[own], 0.0, memory.clean_frames[row] / memory.frames[row]
        _guard_names(named[:persons], matches, totals, NAMED_MATCH * clean)
        best = best_match(matches[:persons], totals, seniority)
        for person in range(persons):
            known += matches[person]

        choice = best
        if is_no_voice(scores.non_speech[index], memory.claim[row], thresholds):
            choice = NOBODY
        elif known < thresholds.newcomer:
            new = own if is_founder else _vacancy(channel, row)
            if new != NOBODY:
                choice, matches[new], persons = new, 1 - known, max(persons, new + 1)
        if own != NOBODY and own != choice:
            channel.successors[own], moved = best if choice == NOBODY else choice, True
        memory.person[row] = channel.labels.person[place] = choice
        memory.weight[row] = scores.weight[index]
    return moved


@inner
def _guard_names(named: Flags, sums: Floats, totals: Floats, least: float) -> None:
    """Take those who have a name out of a vote, unless the clip is at `least` so likely to be one of theirs."""
    match = 0.0
    for person in range(len(named)):
        if named[person] and totals[person]:
            match += sums[person] / totals[person]
    for person in range(len(named)):
        if named[person] and match < least:
            sums[person] = totals[person] = 0


@inner
def _vacancy(channel: Channel, row: int) -> int:
    """A place for a new person whose first clip is in `row`.

    That is someone who has only later clips or has just lost all, else a free place, else whoever has been silent
    longest and has no id.
    """
    memory, ids = channel.memory, channel.persons.ids
    has_earlier, last = np.zeros(PERSONS, np.bool_), last_frames(memory)
    for other in range(len(memory.number)):
        if memory.person[other] != NOBODY and memory.number[other] < memory.number[row]:
            has_earlier[memory.person[other]] = True
    for person in range(PERSONS):
        if not has_earlier[person] and (ids[person] > 0 or last[person] >= 0):
            return person
    oldest = NOBODY
    for person in range(PERSONS):
        if ids[person] <= 0 and (oldest == NOBODY or last[person] < last[oldest]):
            oldest = person
    if oldest != NOBODY:
        forget(memory, oldest)
        ids[oldest] = 0
    return oldest


@inner
def has_vanished(channel: Channel) -> bool:
    """Return whether someone with an id is left without a clip."""
    last = last_frames(channel.memory)
    vanished = False
    for person in range(PERSONS):
        vanished |= channel.persons.ids[person] > 0 and last[person] < 0
    return vanished


@inner
def recluster(
    channel: Channel,
    rows: Indices,
    scores: Scores,
    thresholds: Thresholds,
    frame_s: float,
    order: Indices,
    cut: bool,
) -> None:
    """Cluster the memory's `rows` into people, leaning to those that they have now."""
    memory, count = channel.memory, len(rows)
    newest, used = 0, 1
    for row in rows:
        newest, used = max(newest, memory.number[row]), max(used, memory.person[row] + 1)
    parts, growing = np.zeros(count, np.int64), np.zeros(count, np.bool_)
    weight, frames = np.zeros(count, np.float32), np.zeros(count, np.float32)
    for index, row in enumerate(rows):
        if memory.person[row] != NOBODY:
            parts[index], frames[index] = memory.person[row], memory.frames[row]
            weight[index] = memory.weight[row] = scores.weight[index]
            growing[index] = not cut and memory.number[row] > newest - 2 * PENDING_CLIPS

    (ids, named), namesakes = channel.persons, channel.namesakes
    across = np.full((used, used), thresholds.merge, np.float32)
    for one in range(used):
        for other in range(used):
            if named[one] and named[other] and ids[one] != ids[other]:
                across[one, other] = 1
            elif (named[one] and namesakes[other] != ids[one]) or (named[other] and namesakes[one] != ids[other]):
                across[one, other] = NAMED_MATCH
    graph = Graph(scores.same, np.arange(count).reshape(1, count), np.zeros(count, np.int64), weight, frames)
    prior = Prior(parts, thresholds.split, across, thresholds.small_group_s / frame_s, growing)
    groups, matches = cluster(graph, prior, SpeakerCounts(1, channel.most_persons), order)

    persons = _match_groups(channel, rows, groups, matches.shape[1])
    for index, row in enumerate(rows):
        memory.person[row] = NOBODY if groups[index] == NOBODY else persons[groups[index]]
        if memory.number[row] > newest - RECENT_CLIPS:
            place = memory.number[row] % RECENT_CLIPS
            channel.labels.person[place] = memory.person[row]
            for person in range(PERSONS):
                channel.labels.matches[place, person] = 0
            for group in range(len(persons)):
                if persons[group] != NOBODY:
                    channel.labels.matches[place, persons[group]] = matches[index, group]


@inner
def _match_groups(channel: Channel, rows: Indices, groups: Indices, count: int) -> Indices:
    """Each group is the person with whom it shares most speech, unless another group shares more. The rest are new."""
    memory, shared = channel.memory, np.zeros((count, PERSONS))
    present = last_frames(memory) >= 0
    for index, row in enumerate(rows):
        if groups[index] != NOBODY:
            shared[groups[index], memory.person[row]] += memory.frames[row]
    persons, taken = np.full(count, NOBODY), np.zeros(PERSONS, np.bool_)
    for _ in range(count):
        best_group, best_person, most = 0, NOBODY, 0.0
        for group in range(count):
            for person in range(PERSONS):
                if persons[group] == NOBODY and not taken[person] and shared[group, person] > most:
                    best_group, best_person, most = group, person, shared[group, person]
        if best_person != NOBODY:
            persons[best_group], taken[best_person] = best_person, True
    for group in range(count):
        for person in range(PERSONS):
            if persons[group] == NOBODY and not (taken[person] or present[person] or channel.persons.ids[person] > 0):
                persons[group], taken[person], channel.persons.ids[person] = person, True, 0
    for person in range(PERSONS):
        most = 0.0
        for group in range(count):
            if shared[group, person] > most:
                channel.successors[person], most = persons[group], shared[group, person]
    return persons
