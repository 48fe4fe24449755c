"""Who said a new clip. Two judges decide: whether it goes on with its track's last speaker, and then who that is."""

from typing import NamedTuple

import numpy as np

from streamseg.timebase import Floats, Indices
from streamseg.tracking.evidence import Evidence
from streamseg.tracking.fitted import TINY, Fitted
from streamseg.tracking.memory import FIRST, RECENT_CLIPS, STRANGER, People, Recent
from streamseg.tracking.observer import ClipTable

LATELY_FRAMES = 2000
AFRESH = 0.1
"""The chance of any one candidate after a change of speaker."""


class Heard(NamedTuple):
    """For each stream: the clip's place among the recent ones, and its utterance so far, summed."""

    places: Indices
    utterance: Floats
    frames: Floats
    """The utterance's, or 0 if the clip holds overlap."""
    stranger_odds: Floats


def hear(fitted: Fitted, recent: Recent, people: People, slots: Indices, clips: ClipTable, vectors: Floats) -> Heard:
    """Judge one clip of each stream, and add it to the recent ones. The streams have one `People.width`."""
    seen = Evidence(fitted.probes, recent, people, slots, clips, vectors)
    same_odds = fitted.same_as_before(seen.own, seen.shared, seen.present)[:, 0]
    same = seen.follows * (0.5 + 0.5 * np.tanh(same_odds / 2))
    utterance, frames = seen.add_utterance(same)
    odds = fitted.who(seen.own, seen.shared, seen.present)
    odds[:, FIRST:][~seen.present[:, FIRST:]] = -np.inf
    belief = np.exp(odds - odds.max(axis=1, keepdims=True))
    belief /= belief.sum(axis=1, keepdims=True)

    rows, width, places = np.arange(len(slots)), belief.shape[1], recent.count[slots] % RECENT_CLIPS
    chain, alone = seen.chain * same[:, None], clips["overlap"] == 0
    hindsight = seen.hindsight + _passed_back(belief - seen.last_belief, chain, recent.belief[slots, :width])
    hindsight[rows, :, places], chain[rows, places] = belief, 1
    recent.hindsight[slots, :width] = np.minimum(np.maximum(hindsight, 0), 1)
    recent.chain[slots, :, places] = 0
    recent.chain[slots, places], recent.belief[slots, :width, places] = chain, belief
    recent.add(slots, places, clips, seen.weight * alone, vectors)
    fresh = seen.fresh[:, None]
    people.lately[slots, :width] += fresh * (belief * seen.present - people.lately[slots, :width] / LATELY_FRAMES)
    stranger_odds = np.log((belief[:, STRANGER] + TINY) / (1 - belief[:, STRANGER] + TINY))
    return Heard(places, utterance, np.maximum(clips["frames"], frames) * alone, stranger_odds)


def _passed_back(news: Floats, chain: Floats, beliefs: Floats) -> Floats:
    """What a change of belief in the newest clip does to each earlier one, as in a hidden Markov model.

    It passes along an unbroken chain. News of someone whom an earlier clip ruled out means that the chain broke.
    """
    unbroken = chain[:, None] * (beliefs + TINY)
    passed = news[..., None] * unbroken / (unbroken + (1 - chain[:, None]) * AFRESH)
    change: Floats = passed - beliefs * passed.sum(axis=1, keepdims=True)
    return change
