"""The steps of the live diarizer, each repeated in one compiled call for the channels of a batch.

`channels` is the table of all live channels, and `slots` says which of them are meant. `rows` are rows of the
observations.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.base import NO_KEY, Request, Scores
from streamseg.diarization.constants import KEYS_PER_RECLUSTERING, PENDING_CLIPS
from streamseg.diarization.labels import activity, first_without_id, label_frames
from streamseg.diarization.memory import NOBODY, PERSONS, list_rows, remember
from streamseg.diarization.observations import Observations
from streamseg.diarization.vote import Channel, has_vanished, recluster, vote
from streamseg.jit import compiled, inner
from streamseg.models.diarizer import CONTEXT_CLIPS, MOST_KEYS, Thresholds
from streamseg.timebase import Flags, Floats, Indices

Channels = Sequence[Channel]


@compiled
def remember_clips(channels: Channels, slots: Indices, observations: Observations, rows: Indices, clip: int) -> Any:
    """Remember one new clip of each row. Returns the fields of the `Request` that compares the newest clips."""
    count, dimensions = len(slots), observations.embeddings.shape[1]
    clips, embeddings = np.empty(count, observations.clips.dtype), np.empty((count, dimensions), np.float32)
    memories, context = np.empty(count, np.int64), np.empty((count, CONTEXT_CLIPS), np.int64)
    keys, asked = np.empty((count, MOST_KEYS), np.int32), 0
    queries, blocks = np.empty(count * PENDING_CLIPS, np.int64), np.empty(count * PENDING_CLIPS, np.int64)
    for block in range(count):
        channel, source = channels[slots[block]], observations.rows[rows[block]]["first_clip"] + clip
        clips[block], memories[block] = observations.clips[source], channel.network_memory
        for index in range(dimensions):
            embeddings[block, index] = observations.embeddings[source, index]
        remember(channel.memory, clips[block], embeddings[block], context[block])
        list_rows(channel.memory, keys[block])
        for back in range(min(PENDING_CLIPS - 1, clips[block]["number"]), -1, -1):
            queries[asked], blocks[asked], asked = context[block, back], block, asked + 1
    return clips, embeddings, memories, context, memories, keys, queries[:asked], blocks[:asked]


@compiled
def vote_on_clips(
    channels: Channels, slots: Indices, request: Request, scores: Scores, thresholds: Thresholds
) -> tuple[Flags, Flags]:
    """For each channel: whether someone with an id is left without a clip, and whether it is due for clustering."""
    vanished, due, stop = np.zeros(len(slots), np.bool_), np.zeros(len(slots), np.bool_), 0
    for block in range(len(slots)):
        channel, keys, first = channels[slots[block]], _keys_of(request, block), stop
        stop = _block_end(request.blocks, first)
        if vote(channel, request.queries[first:stop], keys, _part(scores, first, stop), thresholds):
            vanished[block] = has_vanished(channel)
        channel.unclustered[0] += 1
        due[block] = channel.unclustered[0] * KEYS_PER_RECLUSTERING >= max(len(keys), CONTEXT_CLIPS // 2)
    return vanished, due


@compiled
def compare_memories(channels: Channels, slots: Indices) -> tuple[Indices, NDArray[np.int32], Indices, Indices]:
    """The last fields of the `Request` that compares every clip of each memory with all the others."""
    memories, keys, asked = np.empty(len(slots), np.int64), np.empty((len(slots), MOST_KEYS), np.int32), 0
    queries, blocks = np.empty(keys.size, np.int64), np.empty(keys.size, np.int64)
    for block in range(len(slots)):
        channel = channels[slots[block]]
        memories[block] = channel.network_memory
        for column in range(list_rows(channel.memory, keys[block])):
            queries[asked], blocks[asked], asked = keys[block, column], block, asked + 1
    return memories, keys, queries[:asked], blocks[:asked]


@compiled
def recluster_memories(
    channels: Channels,
    slots: Indices,
    request: Request,
    scores: Scores,
    order: Indices,
    thresholds: Thresholds,
    frame_s: float,
    cut: bool,
) -> Flags:
    """`order` has each block's queries by falling weight. Returns where someone with an id is left without a clip."""
    vanished, stop = np.zeros(len(slots), np.bool_), 0
    for block in range(len(slots)):
        channel, first = channels[slots[block]], stop
        stop = _block_end(request.blocks, first)
        for index in range(first, stop):
            order[index] -= first
        rows, own = request.queries[first:stop], _part(scores, first, stop)
        recluster(channel, rows, own, thresholds, frame_s, order[first:stop], cut)
        vanished[block], channel.unclustered[0] = has_vanished(channel), 0
    return vanished


@compiled
def first_newcomers(channels: Channels, slots: Indices, observations: Observations, rows: Indices) -> Indices:
    """`[hops, 2]`: for each hop that has any, the row and the person of the first speech that has no id yet.

    A person gets an id with their first final frame. Only the first voice of a mono stream need not wait for that.
    """
    found, count, stop = np.empty((len(rows), 2), np.int64), 0, 0
    while stop < len(rows):
        first, stop, earliest = stop, _hop_end(observations, rows, stop), -1
        for index in rows[first:stop]:
            row, channel = observations.rows[index], channels[slots[index]]
            numbers = observations.clip_numbers[row["first_frame"] : row["first_frame"] + row["frames"]]
            frame, person = first_without_id(numbers, channel.labels, channel.persons)
            if person == NOBODY or 0 <= earliest <= frame:
                continue
            if frame < row["final"] or (stop - first == 1 and channel.persons.ids.max() <= 0):
                found[count, 0], found[count, 1], earliest = index, person, frame
        count += earliest >= 0
    return found[:count]


@compiled
def label_hops(
    channels: Channels,
    slots: Indices,
    observations: Observations,
    rows: Indices,
    thresholds: Thresholds,
    regression: Floats,
) -> tuple[Indices, Indices, NDArray[np.float64], NDArray[np.int16]]:
    """`[hops, 5]`: first row, start, final frames, all frames and count of speakers. Then what `activity` gives."""
    tracks, all_frames = observations.clip_numbers.shape[1], 0
    for index in rows:
        all_frames += observations.rows[index]["frames"]
    hops, levels = np.empty((len(rows), 5), np.int64), np.empty(PERSONS * all_frames, np.int16)
    speakers, confidence = np.empty(PERSONS * len(rows), np.int64), np.empty(PERSONS * len(rows))

    hop = speaker = level = stop = 0
    while stop < len(rows):
        first, stop = stop, _hop_end(observations, rows, stop)
        row, count = observations.rows[rows[first]], stop - first
        frames, at = row["frames"], row["first_frame"]
        ids, matches = np.empty((count * frames, tracks), np.int32), np.empty((count * frames, tracks), np.float32)
        for own in range(count):
            channel, part = channels[slots[rows[first + own]]], slice(own * frames, (own + 1) * frames)
            numbers = observations.clip_numbers[at : at + count * frames][part]
            label_frames(numbers, channel.labels, channel.persons, thresholds, ids[part], matches[part])
        found = speakers[speaker:], confidence[speaker:], levels[level:]
        count = activity(ids, matches, observations.probability[at:], frames, row["final"], regression, found)
        hops[hop, 0], hops[hop, 1], hops[hop, 2] = rows[first], row["start"], row["final"]
        hops[hop, 3], hops[hop, 4] = frames, count
        hop, speaker, level = hop + 1, speaker + count, level + count * frames
    return hops[:hop], speakers[:speaker], confidence[:speaker], levels[:level]


@inner
def _keys_of(request: Request, block: int) -> NDArray[np.int32]:
    keys: NDArray[np.int32] = request.keys[block]
    count = 0
    while count < len(keys) and keys[count] != NO_KEY:
        count += 1
    return keys[:count]


@inner
def _block_end(blocks: Indices, first: int) -> int:
    """The queries of a block stand together."""
    stop = first + 1
    while stop < len(blocks) and blocks[stop] == blocks[first]:
        stop += 1
    return stop


@inner
def _hop_end(observations: Observations, rows: Indices, first: int) -> int:
    """The channels of a hop stand together."""
    stop = first + 1
    while stop < len(rows) and observations.rows[rows[stop]]["channel"]:
        stop += 1
    return stop


@inner
def _part(scores: Scores, first: int, stop: int) -> Scores:
    return Scores(scores.same[first:stop], scores.weight[first:stop], scores.non_speech[first:stop])
