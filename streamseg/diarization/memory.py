"""The clips that a live channel remembers: all recent ones, and a few older ones of each person."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.base import NO_KEY
from streamseg.diarization.clips import RECENT_CLIPS
from streamseg.diarization.constants import CLIPS_PER_PERSON, PENDING_CLIPS
from streamseg.diarization.non_speech import claim
from streamseg.jit import compiled, inner
from streamseg.models.diarizer import CONTEXT_CLIPS, MOST_KEYS
from streamseg.options import MAX_SPEAKERS
from streamseg.timebase import Flags, Floats, Indices

PERSONS = MAX_SPEAKERS + 2 * PENDING_CLIPS
"""A channel has so many places for people, among them newcomers who have no id yet."""
NOBODY = FREE = -1


class Memory(NamedTuple):
    """The host's part of each row. The network has the rest in its memory on the device."""

    number: Indices
    """The clip's number, or `FREE`."""
    stop: Indices
    claim: Floats
    """This is the segmentation's confidence that a clip is speech."""
    person: Indices
    weight: Floats
    """This says how much a clip counts in a vote."""
    frames: Floats
    """The speech that it stands for: its own new frames, and those of the neighbours that were forgotten."""
    clean_frames: Floats
    """The part of that which had no overlap."""
    embeddings: Floats
    recent_rows: Indices
    """The row of the recent clip `n` is at `n % RECENT_CLIPS`."""


def new_memory(dimensions: int) -> Memory:
    return Memory(
        number=np.full(MOST_KEYS, FREE),
        stop=np.zeros(MOST_KEYS, np.int64),
        claim=np.zeros(MOST_KEYS, np.float32),
        person=np.full(MOST_KEYS, NOBODY),
        weight=np.zeros(MOST_KEYS, np.float32),
        frames=np.zeros(MOST_KEYS, np.float32),
        clean_frames=np.zeros(MOST_KEYS, np.float32),
        embeddings=np.zeros((MOST_KEYS, dimensions), np.float32),
        recent_rows=np.zeros(RECENT_CLIPS, np.int64),
    )


@inner
def remember(memory: Memory, clip: Any, embedding: Floats, context: Indices) -> None:
    """Give a clip a row, and fill in the `context` of its request."""
    number, row = clip["number"], 0
    _make_room(memory, number - RECENT_CLIPS)
    while memory.number[row] != FREE:
        row += 1
    memory.number[row], memory.stop[row], memory.claim[row] = number, clip["stop"], claim(clip)
    memory.person[row], memory.weight[row], memory.frames[row] = NOBODY, 0, clip["stop"] - clip["start"]
    memory.clean_frames[row] = clean_frames(clip)
    for index in range(len(embedding)):
        memory.embeddings[row, index] = embedding[index]
    memory.recent_rows[number % RECENT_CLIPS] = row
    for back in range(CONTEXT_CLIPS):
        context[back] = memory.recent_rows[(number - back) % RECENT_CLIPS] if back <= number else NO_KEY


@inner
def clean_frames(clips: Any) -> Any:
    """Return how much a clip, or each clip of an array, adds to a voiceprint."""
    spoilt = np.maximum(np.maximum(clips["overlap"], clips["span_overlap"]), clips["unclaimed"])
    frames = (clips["stop"] - clips["start"]) * (1 - spoilt)
    return frames * (frames > 1e-3)  # Rounding leaves a little of a clip that is all overlap.


@inner
def list_rows(memory: Memory, keys: NDArray[np.int32]) -> int:
    """Fill `keys` with the rows that are in use, and then with `NO_KEY`. Returns how many are in use."""
    count = 0
    for row in range(MOST_KEYS):
        keys[row] = NO_KEY
        if memory.number[row] != FREE:
            keys[count], count = row, count + 1
    return count


@inner
def _make_room(memory: Memory, newest_old: int) -> None:
    """Make room among the clips up to the number `newest_old`.

    Those of nobody are dropped and, if need be, one from the person who has the most.
    """
    counts, free = np.zeros(PERSONS, np.int64), 0
    for row in range(MOST_KEYS):
        if FREE < memory.number[row] <= newest_old:
            if memory.person[row] == NOBODY:
                memory.number[row] = FREE
            else:
                counts[memory.person[row]] += 1
        free += memory.number[row] == FREE
    most = 0
    for person in range(PERSONS):
        if counts[person] > counts[most]:
            most = person
    if counts[most] > CLIPS_PER_PERSON or not free:
        _drop_one(memory, most, newest_old)


@inner
def _drop_one(memory: Memory, person: int, newest_old: int) -> None:
    """Drop the old clip of a person that adds least: one of little weight, close to another, which takes its frames."""
    rows, count = np.empty(MOST_KEYS, np.int64), 0
    for row in range(MOST_KEYS):
        if memory.person[row] == person and FREE < memory.number[row] <= newest_old:
            rows[count], count = row, count + 1
    dropped, heir, least = 0, 0, np.inf
    for row in rows[:count]:
        neighbour, gap = row, 1 << 60
        for other in rows[:count]:
            if other != row and abs(memory.number[other] - memory.number[row]) < gap:
                neighbour, gap = other, abs(memory.number[other] - memory.number[row])
        if memory.weight[row] * math.sqrt(gap) < least:
            dropped, heir, least = row, neighbour, memory.weight[row] * math.sqrt(gap)
    memory.frames[heir] += memory.frames[dropped]
    memory.clean_frames[heir] += memory.clean_frames[dropped]
    memory.number[dropped], memory.person[dropped] = FREE, NOBODY


@compiled
def forget(memory: Memory, person: int) -> None:
    for row in range(MOST_KEYS):
        if memory.person[row] == person:
            memory.person[row] = NOBODY


@compiled
def last_frames(memory: Memory) -> Indices:
    """Return the frame at which each person's newest clip stops, or -1 if the memory has no clip of them."""
    frames = np.full(PERSONS, -1)
    for row in range(MOST_KEYS):
        if memory.person[row] != NOBODY:
            frames[memory.person[row]] = max(frames[memory.person[row]], memory.stop[row])
    return frames


@compiled
def add_voice(total: Floats, embeddings: Floats, persons: Indices, frames: Floats, wanted: Flags) -> float:
    """Add the unit embeddings of the `wanted` persons to `total`, weighted by their `frames`. Returns those frames."""
    counted = 0.0
    for row in range(len(persons)):
        if persons[row] != NOBODY and wanted[persons[row]] and frames[row]:
            embedding, squares = embeddings[row], np.float32(0)
            for index in range(len(embedding)):
                squares += embedding[index] * embedding[index]
            if squares:
                counted, scale = counted + frames[row], np.float32(frames[row] / math.sqrt(squares))
                for index in range(len(embedding)):
                    total[index] += scale * embedding[index]
    return counted
