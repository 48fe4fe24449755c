"""Groups clips into people by the network's probabilities. It serves a whole recording and a live memory alike.

The clips are first put into small, pure groups. Groups that match well enough are joined, each clip then goes to the
group that it matches best, and groups are joined once more.
"""

from typing import NamedTuple

import numpy as np

from streamseg.diarization.base import SpeakerCounts
from streamseg.diarization.constants import NAMED_MATCH
from streamseg.diarization.memory import NOBODY
from streamseg.jit import compiled, inner
from streamseg.timebase import Flags, Floats, Indices

MOST_GROUPS = 256
SIZE_POWER = 0.1
"""If two groups are one person, a clip should choose the larger. So its match is multiplied by this power of size."""


class Graph(NamedTuple):
    """Each clip has been compared with the keys of its block."""

    same: Floats
    """`[clips, keys]`: the same-speaker probability of each clip and each key."""
    keys: Indices
    """`[blocks, keys]`: the clip that each column stands for, or -1."""
    blocks: Indices
    weight: Floats
    """It is 0 for a clip that is no voice."""
    frames: Floats
    """The speech that each clip stands for."""


class Prior(NamedTuple):
    """This is what is known before clustering.

    Each clip is in a `part`: a person in a live memory, or a channel of a recording.
    """

    part: Indices
    within: float
    """The match above which two groups of one part are joined."""
    across: Floats
    """`[parts, parts]`: the same for groups of two parts."""
    small_frames: float
    """For a group with this much speech those thresholds are halved, because it is more often chance than a person.
    The high ones that guard a name or a channel stay as they are."""
    growing: Flags
    """The clips of people who may be about to say more. Their groups do not count as small."""


@compiled
def cluster(graph: Graph, prior: Prior, counts: SpeakerCounts, order: Indices) -> tuple[Indices, Floats]:
    """Return each clip's group or `NOBODY`, and its match with each group.

    `order` lists the clips, the most reliable first.
    """
    groups, purity = np.empty(len(order), np.int64), 0.5
    count = _seed(graph, prior.part, order, purity, groups)
    while count < counts.least and purity < 1:
        purity = (1 + purity) / 2 + 1e-3
        count = _seed(graph, prior.part, order, purity, groups)
    count = _join(graph, prior, counts, groups, count)
    matches = np.zeros((len(groups), count), np.float32)
    for _ in range(2):
        _reassign(graph, order, groups, matches)
    joined = _join(graph, prior, counts, groups, count)
    if joined < count:
        matches = np.zeros((len(groups), joined), np.float32)
        _reassign(graph, order, groups, matches)
    return groups, matches


@inner
def best_match(matches: Floats, totals: Floats, seniority: Floats | None = None) -> int:
    """Turn the weighted sums in `matches` into means, and return the group that wins the vote, or `NOBODY`."""
    best, best_score = NOBODY, -1.0
    for group in range(len(matches)):
        if totals[group]:
            matches[group] /= totals[group]
            score = matches[group] * totals[group] ** SIZE_POWER
            if seniority is not None:
                score *= seniority[group]
            if score > best_score:
                best, best_score = group, score
    return best


@inner
def _tally(graph: Graph, clip: int, groups: Indices, matches: Floats, totals: Floats) -> None:
    """Sum the weights of a clip's keys in each group, and their weighted probabilities."""
    for group in range(len(matches)):
        matches[group] = totals[group] = 0
    keys, same, weight = graph.keys[graph.blocks[clip]], graph.same[clip], graph.weight
    for column in range(len(keys)):
        key = keys[column]
        if key >= 0 and key != clip and groups[key] != NOBODY:
            totals[groups[key]] += weight[key]
            matches[groups[key]] += weight[key] * same[column]


@inner
def _seed(graph: Graph, parts: Indices, order: Indices, purity: float, groups: Indices) -> int:
    """Put each clip in a group of its part that it matches by `purity`, or in a new one.

    Return the number of groups.
    """
    matches, totals = np.zeros(MOST_GROUPS, np.float32), np.zeros(MOST_GROUPS, np.float32)
    group_parts, count = np.zeros(MOST_GROUPS, np.int64), 0
    for clip in order:
        groups[clip] = NOBODY
    for clip in order:
        if graph.weight[clip]:
            _tally(graph, clip, groups, matches[:count], totals)
            for group in range(count):
                totals[group] *= group_parts[group] == parts[clip]
            best = best_match(matches[:count], totals)
            if (best == NOBODY or matches[best] <= purity) and count < MOST_GROUPS:
                best, group_parts[count], count = count, parts[clip], count + 1
            groups[clip] = best
    return count


@inner
def _reassign(graph: Graph, order: Indices, groups: Indices, matches: Floats) -> None:
    """Move each clip to the group that it matches best, unless it is the last of its own."""
    totals, members = np.zeros(matches.shape[1], np.float32), np.zeros(matches.shape[1] + 1, np.int64)
    for clip in order:
        members[groups[clip]] += 1
    for clip in order:
        _tally(graph, clip, groups, matches[clip], totals)
        own, best = groups[clip], best_match(matches[clip], totals)
        if own != NOBODY and members[own] == 1:
            matches[clip, own] = 1 if best == NOBODY else 1 - matches[clip, best]
        elif graph.weight[clip] and best != NOBODY:
            members[own], groups[clip] = members[own] - 1, best
            members[best] += 1


@inner
def _join(graph: Graph, prior: Prior, counts: SpeakerCounts, groups: Indices, count: int) -> int:
    """Join pairs of groups, those first whose joining mislabels least. Renumbers `groups`, and returns how many."""
    sums, totals = _between_groups(graph, groups, count)
    frames, growing = np.zeros(count), np.zeros(count, np.bool_)
    part_frames = np.zeros((count, len(prior.across)))
    for clip in range(len(groups)):
        if groups[clip] != NOBODY:
            frames[groups[clip]] += graph.frames[clip]
            part_frames[groups[clip], prior.part[clip]] += graph.frames[clip]
            growing[groups[clip]] |= prior.growing[clip]
    parts, into = np.zeros(count, np.int64), np.arange(count)
    for group in range(count):
        for part in range(len(prior.across)):
            if part_frames[group, part] > part_frames[group, parts[group]]:
                parts[group] = part

    for left in range(count, max(counts.least, 1), -1):
        gone, kept, least_loss = -1, -1, np.inf
        for small in range(count):
            for large in range(count):
                if not 0 < frames[small] <= frames[large] or small == large:
                    continue
                match = sums[small, large] / totals[small, large] if totals[small, large] else 0.0
                needed = prior.within if parts[small] == parts[large] else prior.across[parts[small], parts[large]]
                loss = frames[small] * (1 - match) + (1e12 if needed >= 1 else 0)
                if needed < NAMED_MATCH and not growing[small]:
                    needed *= frames[small] / (frames[small] + prior.small_frames)
                if (match > needed or left > counts.most) and loss < least_loss:
                    gone, kept, least_loss = small, large, loss
        if gone < 0:
            break
        for other in range(count):
            sums[kept, other] += sums[gone, other]
            totals[kept, other] += totals[gone, other]
            sums[other, kept], totals[other, kept] = sums[kept, other], totals[kept, other]
            into[other] = kept if into[other] == gone else into[other]
        frames[kept], frames[gone], growing[kept] = frames[kept] + frames[gone], 0, growing[kept] or growing[gone]

    numbers, left = np.zeros(count, np.int64), 0
    for group in range(count):
        numbers[group], left = left, left + (frames[group] > 0)
    for clip in range(len(groups)):
        if groups[clip] != NOBODY:
            groups[clip] = numbers[into[groups[clip]]]
    return left


@inner
def _between_groups(graph: Graph, groups: Indices, count: int) -> tuple[Floats, Floats]:
    """Return two symmetric matrices over the groups.

    One has the weighted probabilities of their pairs of clips, and the other has the weights.
    """
    sums, totals = np.zeros((count, count), np.float32), np.zeros((count, count), np.float32)
    clip_sums, clip_totals = np.zeros(count, np.float32), np.zeros(count, np.float32)
    for clip in range(len(groups)):
        own = groups[clip]
        if own != NOBODY:
            _tally(graph, clip, groups, clip_sums, clip_totals)
            for other in range(count):
                sums[own, other] += graph.weight[clip] * clip_sums[other]
                totals[own, other] += graph.weight[clip] * clip_totals[other]
                sums[other, own], totals[other, own] = sums[own, other], totals[own, other]
    return sums, totals
