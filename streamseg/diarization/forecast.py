"""The live diarizer's requests to the network. One request covers many clips of a channel, if they have come already.

A clip is compared with those in the memory, and which ones the memory keeps depends on who they belong to. But it
drops only old clips, and a vote changes only new ones. So the memory can be foreseen until it is next clustered, and
a file needs one request for tens of clips. An answer is used only if the memory has turned out as foreseen.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.base import NO_KEY, Scores
from streamseg.diarization.constants import KEYS_PER_RECLUSTERING, PENDING_CLIPS
from streamseg.diarization.memory import Memory, list_rows, remember
from streamseg.diarization.observations import Observations, Records
from streamseg.diarization.vote import Channel, has_vanished, recluster
from streamseg.jit import compiled, inner
from streamseg.models.diarizer import CONTEXT_CLIPS, MOST_KEYS, Thresholds
from streamseg.timebase import Flags, Floats, Indices

MOST_AHEAD = 32
"""A request has at most so many clips of one channel."""
NETWORK_ROWS = MOST_KEYS + MOST_AHEAD
"""The network has spare rows, so that a clip which is stored early overwrites none that is still needed."""


class State(NamedTuple):
    """A live channel, and where the network keeps its clips."""

    channel: Channel
    network_rows: Indices
    """The network's row for each row of the channel's memory, and then the spare rows."""
    context: Indices
    """The memory's rows of the newest clip and of those before it, or `NO_KEY`."""


class Forecast(NamedTuple):
    """The network's answer for some clips of a batch."""

    places: Indices
    """`[clips, 2]`: the block and the first query of each clip of the observations, or -1. It may be empty."""
    keys: NDArray[np.int32]
    scores: Scores


NO_FORECAST = Forecast(
    np.zeros((0, 2), np.int64),
    np.zeros((0, MOST_KEYS), np.int32),
    Scores(np.zeros((0, MOST_KEYS), np.float32), np.zeros(0, np.float32), np.zeros(0, np.float32)),
)


def new_state(channel: Channel) -> State:
    return State(channel, np.arange(NETWORK_ROWS), np.zeros(CONTEXT_CLIPS, np.int64))


@inner
def remember_clip(state: State, clip: Any, embedding: Floats) -> None:
    """The clip gets the oldest spare row of the network, and the row that it replaces becomes a spare one."""
    remember(state.channel.memory, clip, embedding, state.context)
    rows, own, spare = state.network_rows, state.context[0], MOST_KEYS + clip["number"] % MOST_AHEAD
    rows[own], rows[spare] = rows[spare], rows[own]


@inner
def is_due(unclustered: int, keys: int) -> bool:
    """Return whether a memory of this size is due to be clustered again."""
    return unclustered * KEYS_PER_RECLUSTERING >= max(keys, CONTEXT_CLIPS // 2)


@compiled
def request_clips(
    states: Sequence[State], cursors: Records, slots: Indices, observations: Observations, tasks: Indices, limit: int
) -> tuple[Any, Indices]:
    """The fields of a `Request` for up to `limit` clips from each task's clip on, and `Forecast.places`."""
    rows, dimensions = observations.rows, observations.embeddings.shape[1]
    most = min(len(observations.clips), limit * len(tasks))
    clips, embeddings = np.empty(most, observations.clips.dtype), np.empty((most, dimensions), np.float32)
    memories, context = np.empty(most, np.int64), np.empty((most, CONTEXT_CLIPS), np.int64)
    keys, places = np.empty((most, MOST_KEYS), np.int32), np.empty((len(observations.clips), 2), np.int64)
    queries, blocks = np.empty(most * PENDING_CLIPS, np.int64), np.empty(most * PENDING_CLIPS, np.int64)
    for source in range(len(places)):
        places[source, 0] = places[source, 1] = -1

    block = asked = 0
    for task in range(len(tasks)):
        cursor, row = cursors[tasks[task, 1]], tasks[task, 2]
        state, clip = states[slots[row]], cursor["clip"]
        for ahead in range(limit):
            source = rows[row]["first_clip"] + clip
            if ahead == 1:
                state = _copy_of(state)
            if ahead:
                remember_clip(state, observations.clips[source], observations.embeddings[source][:0])
            clips[block], memories[block] = observations.clips[source], state.channel.network_memory
            places[source, 0], places[source, 1] = block, asked
            for index in range(dimensions):
                embeddings[block, index] = observations.embeddings[source, index]
            for back in range(CONTEXT_CLIPS):
                own = state.context[back]
                context[block, back] = NO_KEY if own == NO_KEY else state.network_rows[own]
            for back in range(min(PENDING_CLIPS - 1, clips[block]["number"]), -1, -1):
                queries[asked], blocks[asked], asked = context[block, back], block, asked + 1
            count = _list_network_rows(state, keys[block])

            block, clip = block + 1, clip + 1
            while clip >= rows[row]["clips"] and not rows[row]["cut"] and row + cursor["channels"] < cursor["stop"]:
                row, clip = row + cursor["channels"], 0
            if clip >= rows[row]["clips"] or is_due(state.channel.unclustered[0] + ahead + 1, count):
                break
    stored = clips[:block], embeddings[:block], memories[:block], context[:block]
    return (*stored, memories[:block], keys[:block], queries[:asked], blocks[:asked]), places


@inner
def forecast_holds(forecast: Forecast, state: State, source: int) -> bool:
    """Return whether the forecast has the answer for the clip `source`, which the channel has just remembered."""
    if source >= len(forecast.places) or forecast.places[source, 0] < 0:
        return False
    keys, foreseen, differences = np.empty(MOST_KEYS, np.int32), forecast.keys[forecast.places[source, 0]], 0
    _list_network_rows(state, keys)
    for column in range(MOST_KEYS):
        differences += keys[column] != foreseen[column]
    return not differences


@inner
def scores_of(forecast: Forecast, state: State, source: int) -> tuple[Indices, NDArray[np.int32], Scores]:
    """The queries and the keys of a clip for which the forecast holds, as rows of the memory, and their scores."""
    memory, keys, first = state.channel.memory, np.empty(MOST_KEYS, np.int32), forecast.places[source, 1]
    queries = np.empty(min(PENDING_CLIPS, memory.number[state.context[0]] + 1), np.int64)
    for index in range(len(queries)):
        queries[index] = state.context[len(queries) - 1 - index]
    return queries, keys[: list_rows(memory, keys)], _part(forecast.scores, first, first + len(queries))


@compiled
def request_memories(states: Sequence[State], slots: Indices) -> tuple[Any, Indices]:
    """The last fields of a `Request` that compares all clips of each memory, and the memory's row of each query."""
    memories, keys, asked = np.empty(len(slots), np.int64), np.empty((len(slots), MOST_KEYS), np.int32), 0
    queries, blocks, rows = np.empty(keys.size, np.int64), np.empty(keys.size, np.int64), np.empty(keys.size, np.int64)
    for block in range(len(slots)):
        state = states[slots[block]]
        memories[block] = state.channel.network_memory
        for column in range(list_rows(state.channel.memory, keys[block])):
            rows[asked], blocks[asked] = keys[block, column], block
            queries[asked] = keys[block, column] = state.network_rows[rows[asked]]
            asked += 1
    return (memories, keys, queries[:asked], blocks[:asked]), rows[:asked]


@compiled
def cluster_memories(
    states: Sequence[State],
    slots: Indices,
    blocks: Indices,
    rows: Indices,
    scores: Scores,
    order: Indices,
    thresholds: Thresholds,
    frame_s: float,
    cut: bool,
) -> Flags:
    """`order` has each block's queries by falling weight. Returns where someone with an id is left without a clip."""
    vanished, stop = np.zeros(len(slots), np.bool_), 0
    for block in range(len(slots)):
        channel, first = states[slots[block]].channel, stop
        while stop < len(blocks) and blocks[stop] == block:
            order[stop] -= first
            stop += 1
        recluster(channel, rows[first:stop], _part(scores, first, stop), thresholds, frame_s, order[first:stop], cut)
        vanished[block], channel.unclustered[0] = has_vanished(channel), 0
    return vanished


@inner
def _list_network_rows(state: State, keys: NDArray[np.int32]) -> int:
    """Do as `list_rows` does, but list the network's rows."""
    count = list_rows(state.channel.memory, keys)
    for column in range(count):
        keys[column] = state.network_rows[keys[column]]
    return count


@inner
def _copy_of(state: State) -> State:
    """A copy in which to remember clips without their embeddings. It shares whatever that leaves unchanged."""
    old = state.channel.memory
    clips = old.number.copy(), old.stop.copy(), old.claim.copy(), old.person.copy()
    sizes = old.weight.copy(), old.frames.copy(), old.clean_frames.copy()
    memory = Memory(*clips, *sizes, old.embeddings, old.recent_rows.copy())
    return State(Channel(memory, *state.channel[1:]), state.network_rows.copy(), state.context.copy())


@inner
def _part(scores: Scores, first: int, stop: int) -> Scores:
    return Scores(scores.same[first:stop], scores.weight[first:stop], scores.non_speech[first:stop])
