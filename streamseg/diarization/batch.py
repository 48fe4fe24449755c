"""Takes the hops of a batch through the live diarizer in compiled code, until Python or the network is needed.

A hop goes through these steps: each new clip is remembered and voted on, the memory is clustered if that is due,
newcomers get ids, known voices get names, and the frames are labelled. `advance` stops a stream at a step that it
cannot do alone, and leaves a task for `live.py`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.diarization.forecast import Forecast, State, forecast_holds, is_due, remember_clip, scores_of
from streamseg.diarization.labels import activity, first_without_id, label_frames
from streamseg.diarization.memory import NOBODY
from streamseg.diarization.observations import Observations, Records
from streamseg.diarization.vote import has_vanished, vote
from streamseg.jit import borrowed, compiled, inner
from streamseg.models.diarizer import Thresholds
from streamseg.timebase import Floats, Indices

CURSOR = np.dtype([(name, np.int64) for name in ("row", "stop", "channels", "names", "clip", "remembered", "named")])
"""A cursor is a stream's place in the observations. Its current hop begins at `row`, and its last one ends at `stop`.

`names` says whether it has known voices. In the current hop, `clip` clips of each channel have been voted on, the
next ones may have been `remembered`, and the speakers may have been `named`.
"""
FOLLOW_MERGES, CLUSTER, CLUSTER_AT_CUT, ADMIT, IDENTIFY, COMPARE = range(6)
"""The kinds of task, in the order in which they must be done."""


class Batch(NamedTuple):
    """The progress of a batch, and what the last call to `advance` has found."""

    cursors: Records
    slots: Indices
    """For each row of the observations, this gives the place of its channel in the table of states."""
    tasks: Indices
    """`[tasks, 4]`: the kind, the stream, the row and, for `ADMIT`, the person."""
    hops: Indices
    """`[hops, 5]`: the stream, the first frame, and the numbers of final frames, all frames and speakers."""
    speakers: Indices
    confidence: NDArray[np.float64]
    levels: NDArray[np.int16]
    """These three are as `activity` gives them, hop after hop."""
    counts: Indices
    """These count the tasks, hops, speakers and levels that have been filled in."""


_TASKS, _HOPS, _SPEAKERS, _LEVELS = range(4)


@compiled
def advance(
    states: Sequence[State],
    batch: Batch,
    observations: Observations,
    forecast: Forecast,
    thresholds: Thresholds,
    regression: Floats,
) -> None:
    """Decide each stream's hops, until it has none left or it has a task."""
    batch, observations, forecast = borrowed(batch), borrowed(observations), borrowed(forecast)
    for index in range(len(batch.counts)):
        batch.counts[index] = 0
    for stream in range(len(batch.cursors)):
        cursor, tasks = batch.cursors[stream], batch.counts[_TASKS]
        while cursor["row"] < cursor["stop"] and batch.counts[_TASKS] == tasks:
            if _has_clips_left(cursor, observations):
                _vote_on_clips(states, batch, stream, observations, forecast, thresholds)
                continue
            _ask_to_cluster_at_cut(states, batch, stream, observations)
            if batch.counts[_TASKS] == tasks:
                _ask_to_admit(states, batch, stream, observations)
            if batch.counts[_TASKS] == tasks:
                _ask_to_identify(batch, stream, observations)
            if batch.counts[_TASKS] == tasks:
                _label(states, batch, stream, observations, thresholds, regression)
                cursor["row"], cursor["clip"], cursor["named"] = cursor["row"] + cursor["channels"], 0, False


@inner
def _add_task(batch: Batch, kind: int, stream: int, row: int, person: int) -> None:
    task = batch.tasks[batch.counts[_TASKS]]
    task[0], task[1], task[2], task[3] = kind, stream, row, person
    batch.counts[_TASKS] += 1


@inner
def _has_clips_left(cursor: Any, observations: Observations) -> bool:
    most = 0
    for row in range(cursor["row"], cursor["row"] + cursor["channels"]):
        most = max(most, observations.rows[row]["clips"])
    return bool(cursor["clip"] < most)


@inner
def _vote_on_clips(
    states: Sequence[State],
    batch: Batch,
    stream: int,
    observations: Observations,
    forecast: Forecast,
    thresholds: Thresholds,
) -> None:
    """Take the next clip of each channel that has one. They are voted on once the network has answered for all."""
    cursor, rows, answered = batch.cursors[stream], observations.rows, True
    first, stop, clip = cursor["row"], cursor["row"] + cursor["channels"], cursor["clip"]
    for row in range(first, stop):
        if clip < rows[row]["clips"]:
            state, source = states[batch.slots[row]], rows[row]["first_clip"] + clip
            if not cursor["remembered"]:
                remember_clip(state, observations.clips[source], observations.embeddings[source])
            answered = answered and forecast_holds(forecast, state, source)
    cursor["remembered"], cursor["clip"] = not answered, clip + answered
    for row in range(first, stop):
        if clip >= rows[row]["clips"]:
            continue
        if not answered:
            _add_task(batch, COMPARE, stream, row, NOBODY)
            continue
        state = states[batch.slots[row]]
        channel, (queries, keys, scores) = state.channel, scores_of(forecast, state, rows[row]["first_clip"] + clip)
        if vote(channel, queries, keys, scores, thresholds) and has_vanished(channel):
            _add_task(batch, FOLLOW_MERGES, stream, row, NOBODY)
        channel.unclustered[0] += 1
        if is_due(channel.unclustered[0], len(keys)):
            _add_task(batch, CLUSTER, stream, row, NOBODY)


@inner
def _ask_to_cluster_at_cut(states: Sequence[State], batch: Batch, stream: int, observations: Observations) -> None:
    cursor = batch.cursors[stream]
    for row in range(cursor["row"], cursor["row"] + cursor["channels"]):
        if observations.rows[row]["cut"] and states[batch.slots[row]].channel.unclustered[0]:
            _add_task(batch, CLUSTER_AT_CUT, stream, row, NOBODY)


@inner
def _ask_to_admit(states: Sequence[State], batch: Batch, stream: int, observations: Observations) -> None:
    """People get their ids one at a time, in the order in which they have spoken.

    A person gets an id with their first final frame. Only the first voice of a mono stream need not wait for that.
    """
    cursor, earliest, chosen, newcomer = batch.cursors[stream], -1, 0, 0
    for index in range(cursor["row"], cursor["row"] + cursor["channels"]):
        row, channel = observations.rows[index], states[batch.slots[index]].channel
        numbers = observations.clip_numbers[row["first_frame"] : row["first_frame"] + row["frames"]]
        frame, person = first_without_id(numbers, channel.labels, channel.persons)
        if person == NOBODY or 0 <= earliest <= frame:
            continue
        if frame < row["final"] or (cursor["channels"] == 1 and channel.persons.ids.max() <= 0):
            chosen, newcomer, earliest = index, person, frame
    if earliest >= 0:
        _add_task(batch, ADMIT, stream, chosen, newcomer)


@inner
def _ask_to_identify(batch: Batch, stream: int, observations: Observations) -> None:
    cursor = batch.cursors[stream]
    if cursor["names"] and not cursor["named"]:
        cursor["named"] = True
        for row in range(cursor["row"], cursor["row"] + cursor["channels"]):
            if observations.rows[row]["clips"] or observations.rows[row]["cut"]:
                _add_task(batch, IDENTIFY, stream, row, NOBODY)


@inner
def _label(
    states: Sequence[State],
    batch: Batch,
    stream: int,
    observations: Observations,
    thresholds: Thresholds,
    regression: Floats,
) -> None:
    """Add the stream's current hop to `batch.hops`."""
    cursor, counts = batch.cursors[stream], batch.counts
    row, tracks = observations.rows[cursor["row"]], observations.clip_numbers.shape[1]
    frames, at = row["frames"], row["first_frame"]
    shape = cursor["channels"] * frames, tracks
    ids, matches = np.empty(shape, np.int32), np.empty(shape, np.float32)
    for own in range(cursor["channels"]):
        channel, part = states[batch.slots[cursor["row"] + own]].channel, slice(own * frames, (own + 1) * frames)
        numbers = observations.clip_numbers[at:][part]
        label_frames(numbers, channel.labels, channel.persons, thresholds, ids[part], matches[part])
    found = batch.speakers[counts[_SPEAKERS] :], batch.confidence[counts[_SPEAKERS] :], batch.levels[counts[_LEVELS] :]
    speakers = activity(ids, matches, observations.probability[at:], frames, row["final"], regression, found)
    hop = batch.hops[counts[_HOPS]]
    hop[0], hop[1], hop[2], hop[3], hop[4] = stream, row["start"], row["final"], frames, speakers
    counts[_HOPS] += 1
    counts[_SPEAKERS] += speakers
    counts[_LEVELS] += speakers * frames
