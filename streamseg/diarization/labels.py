"""Gives each frame the speaker of its clip, on both schedules."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.diarization.clips import NO_CLIP
from streamseg.diarization.constants import NAMED_MATCH, SHORTEST_FRAMES
from streamseg.diarization.memory import NOBODY
from streamseg.jit import compiled, inner
from streamseg.models.diarizer import Thresholds
from streamseg.timebase import Flags, Floats, Indices

REFUSED = -1
"""The id of someone who cannot have one, because the user's limit is reached."""
_NO_ID = 1 << 40


class Labels(NamedTuple):
    """The clip `n` is at `n % len(person)`."""

    person: Indices
    matches: Floats
    """`[clips, persons]`: the probability that a clip is each person's."""


class Persons(NamedTuple):
    ids: Indices
    """The number of each person's id, 0 if they have none yet, or `REFUSED`. After a user's merge, two share one."""
    named: Flags


@inner
def first_without_id(numbers: NDArray[np.int32], labels: Labels, persons: Persons) -> tuple[int, int]:
    """The first frame in which someone speaks who has no id yet, and that person, who is `NOBODY` if all have one."""
    checked = NO_CLIP
    for frame in range(len(numbers)):
        for track in range(numbers.shape[1]):
            if NO_CLIP != numbers[frame, track] != checked:
                checked = numbers[frame, track]
                person = labels.person[checked % len(labels.person)]
                if person != NOBODY and not persons.ids[person]:
                    return frame, person
    return len(numbers), NOBODY


@compiled
def label_frames(
    numbers: NDArray[np.int32],
    labels: Labels,
    persons: Persons,
    thresholds: Thresholds,
    ids: NDArray[np.int32],
    matches: Floats,
) -> None:
    """For the `[frames, tracks]` clip numbers, fill in the id that speaks or 0, and how well the clip matches it."""
    frames, tracks = numbers.shape
    for track in range(tracks):
        number, speaker, match = NO_CLIP, 0, 0.0
        for frame in range(frames):
            if numbers[frame, track] != number:
                number = numbers[frame, track]
                speaker, match = (0, 0.0) if number == NO_CLIP else _first_choice(number, labels, persons)
            ids[frame, track], matches[frame, track] = speaker, match

    # Two tracks that speak at once are mostly two people, so the one that matches less takes its second choice.
    for frame in range(frames):
        for one in range(tracks):
            for other in range(one):
                if ids[frame, one] and ids[frame, one] == ids[frame, other]:
                    weaker = one if matches[frame, one] <= matches[frame, other] else other
                    speaker, match = _best_id(numbers[frame, weaker], labels, persons, ids[frame, one], NAMED_MATCH)
                    ids[frame, weaker], matches[frame, weaker] = speaker * (match >= thresholds.runner_up), match


@inner
def _first_choice(number: int, labels: Labels, persons: Persons) -> tuple[int, float]:
    """Until a newcomer has an id, their speech goes to the likeliest speaker who has no name."""
    place = number % len(labels.person)
    person = labels.person[place]
    if person == NOBODY:
        return 0, 0.0
    if persons.ids[person] > 0:
        return persons.ids[person], labels.matches[place, person]
    return _best_id(number, labels, persons, 0, 0.0 if persons.ids[person] == REFUSED else 2.0)


@inner
def _best_id(number: int, labels: Labels, persons: Persons, excluded: int, least_if_named: float) -> tuple[int, float]:
    matches, best, best_match = labels.matches[number % len(labels.person)], 0, -1.0
    for person in range(len(matches)):
        allowed = 0 < persons.ids[person] != excluded and (
            not persons.named[person] or matches[person] >= least_if_named
        )
        if allowed and matches[person] > best_match:
            best, best_match = persons.ids[person], matches[person]
    return best, max(best_match, 0.0)


@inner
def activity(
    ids: NDArray[np.int32],
    matches: Floats,
    probability: Floats,
    frames: int,
    final: int,
    regression: Floats,
    found: tuple[Indices, NDArray[np.float64], NDArray[np.int16]],
) -> int:
    """Fill in the speakers of a hop in ascending order, and return how many they are.

    The inputs hold so many `frames` of each channel in turn. `found` gets each speaker's id, their confidence, and
    the probabilities of their frames in thousandths.
    """
    (speakers, confidence, levels), count, speaker = found, 0, _next_id(ids, 0)
    while speaker:
        own, total, counted = levels[count * frames : (count + 1) * frames], 0.0, 0
        own[:], match, log_odds = 0, -1.0, 0.0
        for first in range(0, len(ids), frames):
            for track in range(ids.shape[1]):
                for frame in range(frames):
                    if ids[first + frame, track] == speaker:
                        own[frame] = round(1000 * probability[first + frame, track])
                        if frame < final:
                            if matches[first + frame, track] != match:
                                match = matches[first + frame, track]
                                log_odds = _log_odds(match)
                            total, counted = total + log_odds, counted + 1
        speakers[count], confidence[count] = speaker, regression[0] * total / max(counted, 1) + regression[1]
        count, speaker = count + 1, _next_id(ids, speaker)
    return count


@inner
def _next_id(ids: NDArray[np.int32], last: int) -> int:
    """The least id above `last`, or 0 if there is none."""
    following: Any = _NO_ID
    for each in ids.reshape(-1):
        following = min(following, each if each > last else _NO_ID)
    return int(following % _NO_ID)


@inner
def _log_odds(match: float) -> float:
    match = min(max(match, 1e-3), 1 - 1e-3)
    return math.log(match / (1 - match))


@compiled
def turns(ids: NDArray[np.int32], frames: Indices, most_id: int) -> Indices:
    """Return `[turns, 3]`: id, first frame and end frame, where row `i` of `ids` is `frames[i]`.

    Short pauses are bridged.
    """
    found, count = np.empty((ids.size // SHORTEST_FRAMES + most_id, 3), np.int64), 0
    latest = np.full(most_id + 1, -1)
    for row in range(len(frames)):
        for track in range(ids.shape[1]):
            speaker = ids[row, track]
            if speaker:
                if latest[speaker] < 0 or frames[row] > found[latest[speaker], 2] + SHORTEST_FRAMES:
                    if count == len(found):
                        found = np.concatenate((found, found))
                    found[count, 0], found[count, 1] = speaker, frames[row]
                    latest[speaker], count = count, count + 1
                found[latest[speaker], 2] = frames[row] + 1
    return found[:count]
