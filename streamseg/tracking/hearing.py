"""Who said a new clip. Two judges decide: whether it goes on with its track's last speaker, and then who that is.

They see no embedding, only how alike things are, how much speech is behind each, and what the tracks say. So they set
one likeness against another, and need no threshold that would suit one channel alone.
"""

from typing import NamedTuple

import numpy as np

from streamseg.timebase import Floats, Indices
from streamseg.tracking.fitted import TINY, Fitted, lengths
from streamseg.tracking.memory import FIRST, RECENT_CLIPS, STRANGER, People, Recent
from streamseg.tracking.observer import CLIP_FRAMES, ClipTable

LATELY_FRAMES = 2000
AFRESH = 0.2
"""The chance of any one candidate after a change of speaker."""


class Heard(NamedTuple):
    """For each stream: the clip's place among the recent ones, and the speech that leads up to it, summed."""

    places: Indices
    utterance: Floats
    frames: Floats
    stranger_odds: Floats


def saturate(values: Floats, half: float | Floats) -> Floats:
    """From 0 towards 1, so that a long meeting looks like those that the judges were fitted on."""
    return values / (values + half)


def hear(fitted: Fitted, recent: Recent, people: People, slots: Indices, clips: ClipTable, vectors: Floats) -> Heard:
    """Judge one clip of each stream, and add it to the recent ones. The streams have one `People.width`."""
    count, width, rows = len(slots), people.width[slots[0]], np.arange(len(slots))
    present, totals = people.present[slots, :width], people.total[slots, :width]
    starts, stops, tracks = recent.start[slots], recent.stop[slots], recent.track[slots]
    earlier, weights, hindsight = recent.vector[slots], recent.weight[slots], recent.hindsight[slots, :, :width]
    start, stop, frames, overlap = clips["start"], clips["stop"], clips["frames"], clips["overlap"]
    fresh = (stop - start).astype(np.float32)
    weight = np.minimum(fresh, frames) * frames / CLIP_FRAMES

    own_track = tracks == clips["track"][:, None] + 1
    other_track = (tracks > 0) & ~own_track
    last = np.where(own_track, stops, -1).argmax(axis=1)
    follows = own_track[rows, last]
    pause = np.where(follows, np.maximum(start - stops[rows, last], 0), 1000)
    others_pause = np.clip(start - np.where(other_track, stops, -1000).max(axis=1), 0, 1000)
    last_belief = recent.belief[slots, last, :width] * follows[:, None]
    chain = recent.chain[slots, last] * follows[:, None]

    # The clip is compared with three sums of recent ones: its utterance so far, its track, and the other tracks.
    unlearned = (weights + TINY) * (recent.passage[slots] == 0)
    age = (start[:, None] - stops).astype(np.float32)
    fading = weights / (1 + np.abs(age) / 100)
    mixes = np.stack([chain * unlearned, own_track * fading, other_track * fading], axis=1)
    queries = np.concatenate(
        [vectors[:, None], mixes @ earlier, np.broadcast_to(fitted.probes, (count, 2, vectors.shape[1]))], axis=1
    )
    sizes, total_sizes = lengths(queries), lengths(totals)
    among = queries[:, :2] @ queries.mT
    dots = queries[:, :5] @ totals.mT / total_sizes[:, None]
    cosines = dots / sizes[:, :5, None]
    mix_weights = mixes.sum(axis=2)

    shared = np.empty((count, 25), np.float32)
    shared[:, :6] = np.array([pause, pause, others_pause, clips["utterance"], fresh, frames]).T
    shared[:, 6:9] = mix_weights
    shared[:, 9] = recent.frames[slots, last]
    shared[:, :10] = saturate(shared[:, :10], _SHARED_HALVES)
    shared[:, 10:15] = among[:, 0, 1:] / sizes[:, 1:]
    shared[:, 15] = np.vecdot(vectors, earlier[rows, last]) * follows
    shared[:, 16:20] = np.array([overlap, recent.overlap[slots, last], clips["clarity"], clips["last"]]).T
    shared[:, 20] = sizes[:, 1] / (mix_weights[:, 0] + TINY)
    shared[:, 21] = among[:, 1, 3] / (sizes[:, 1] * sizes[:, 3])
    shared[:, 22] = saturate(present.sum(axis=1), 3)
    shared[:, 23] = saturate(np.minimum(people.weight[slots, :width].sum(axis=1), 8000), 1500)
    shared[:, 24] = 1

    voters = np.stack(
        [own_track, other_track, other_track & (age < 0), own_track & (age < 120), (tracks > 0) & (age < 45)], axis=1
    )
    votes = (voters * np.minimum(stops - starts, 30)[:, None]).astype(np.float32) @ hindsight
    lately, learned = people.lately[slots, :width], people.weight[slots, :width]
    own = np.empty((count, 24, width), np.float32)
    own[:, :5] = cosines
    own[:, 5:10] = saturate(votes, _VOTE_HALVES)
    own[:, 10], own[:, 11] = last_belief, np.log(last_belief + 1e-3) / 7
    own[:, 12:14] = saturate(np.minimum(learned, 4000)[:, None], _LEARNED_HALVES)
    own[:, 14] = total_sizes / (learned + 1)
    own[:, 15:18] = people.shape[slots, :, :width]
    own[:, 18] = np.log((lately + 20) / (lately.sum(axis=1, keepdims=True) + 100)) / 5
    own[:, 19] = np.abs(cosines[:, 4] - shared[:, 13:14]) * (learned > 1)
    own[:, 20:22] = np.eye(2, width, dtype=np.float32)
    own[:, 22:] = 0

    same = follows / (1 + np.exp(-np.clip(fitted.same_as_before(own, shared, present)[:, 0], -30, 30)))
    utterance = same[:, None] * queries[:, 1] + (weight * (1 - 0.7 * overlap))[:, None] * vectors
    behind = same * mix_weights[:, 0]
    size = lengths(utterance)
    own[:, 22] = (same[:, None] * dots[:, 1] + (weight * (1 - 0.7 * overlap))[:, None] * dots[:, 0]) / size[:, None]
    own[:, 23] = same[:, None] * last_belief
    more = np.array([same, saturate(behind + weight, 60), np.vecdot(utterance, queries[:, 5]) / (size * sizes[:, 5])])
    odds = fitted.who(own, np.concatenate([more.T, shared], axis=1), present)
    odds[:, FIRST:][~present[:, FIRST:]] = -np.inf
    belief = np.exp(odds - odds.max(axis=1, keepdims=True))
    belief /= belief.sum(axis=1, keepdims=True)

    # The earlier clips of its utterance get its news, as far as they have its speaker.
    chain *= same[:, None]
    beliefs, news = recent.belief[slots, :, :width], (belief - last_belief)[:, None]
    unbroken = chain[..., None] * (beliefs + TINY)
    news = news * unbroken / (unbroken + (1 - chain[..., None]) * AFRESH)
    hindsight += news - beliefs * news.sum(axis=2, keepdims=True)
    places = recent.count[slots] % RECENT_CLIPS
    hindsight[rows, places], chain[rows, places] = belief, 1
    recent.hindsight[slots, :, :width] = hindsight.clip(0, 1)
    recent.chain[slots, :, places] = 0
    recent.chain[slots, places] = chain
    recent.belief[slots, places, :width] = belief
    recent.count[slots] += 1
    recent.start[slots, places], recent.stop[slots, places] = start, stop
    recent.track[slots, places], recent.passage[slots, places] = clips["track"] + 1, 0
    recent.frames[slots, places], recent.overlap[slots, places] = frames, overlap
    recent.weight[slots, places], recent.vector[slots, places] = weight * (overlap == 0), vectors
    people.lately[slots, :width] = lately * (1 - fresh[:, None] / LATELY_FRAMES) + fresh[:, None] * belief * present
    stranger = belief[:, STRANGER]
    return Heard(
        places,
        utterance,
        np.maximum(frames, behind + weight) * (overlap == 0),
        np.log((stranger + TINY) / (1 - stranger + TINY)),
    )


_SHARED_HALVES = np.array([8, 120, 40, 60, 15, 40, 50, 50, 50, 40], np.float32)
_VOTE_HALVES = np.array([100, 100, 15, 40, 25], np.float32)[:, None]
_LEARNED_HALVES = np.array([50, 500], np.float32)[:, None]
