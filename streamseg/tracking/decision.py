"""Who speaks in which frames: for one hop, and as arrays for a batch of hops."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.timebase import Floats, Indices

_NOTHING: Mapping[str, "Voiceprint"] = MappingProxyType({})


@functools.lru_cache(maxsize=1024)
def speaker_id(number: int) -> str:
    return f"S{number}"


def speaker_number(speaker: str) -> int:
    return int(speaker[1:])


class Voiceprint(NamedTuple):
    """The unit-length mean of a person's unit-length clip embeddings, and how much distinct speech is behind it."""

    vector: Floats
    seconds: float


class Decision(NamedTuple):
    """One hop's result.

    `activity[i, j]` is the probability that `speakers[i]` talks in frame `start + j`; over 0.5 is speech. The
    first `final` columns are final and follow the last decision's without a hole, except after a cut. The rest
    are provisional. Silent speakers may be left out. `merged` holds (speaker, into) and takes effect before the
    frames. `learned` holds the voiceprints that this hop made or changed.
    """

    start: int
    final: int
    speakers: Sequence[str]
    activity: NDArray[np.floating[Any]]
    merged: Sequence[tuple[str, str]] = ()
    learned: Mapping[str, Voiceprint] = _NOTHING


class Decisions(NamedTuple):
    """The `Decision` of each hop of a batch. A tracker must not change these arrays once it has returned them."""

    spans: Indices
    """`[hops, 4]`: a hop's first frame, how many frames are final, how many there are, and how many speakers."""
    speakers: Indices
    """`[rows]`: the speakers of the first hop, then those of the second, and so on."""
    activity: NDArray[np.floating[Any]]
    """`[rows, frames]`: their probabilities from their hop's first frame on, padded to the longest hop."""
    merged: Mapping[int, Sequence[tuple[int, int]]]
    """(speaker, into), by the index of the hop. Most hops have no entry."""
    learned: Mapping[int, Mapping[int, Voiceprint]]
    """The changed voiceprints as they were after a hop, by the index of the hop and then by speaker."""

    @classmethod
    def join(cls, decisions: Sequence[Decision]) -> "Decisions":
        spans = [(each.start, each.final, each.activity.shape[1], len(each.speakers)) for each in decisions]
        speakers = [speaker_number(speaker) for each in decisions for speaker in each.speakers]
        activity = np.zeros((len(speakers), max((span[2] for span in spans), default=0)), np.float32)
        merged, learned, row = {}, {}, 0
        for hop, each in enumerate(decisions):
            activity[row : row + len(each.speakers), : each.activity.shape[1]] = each.activity
            row += len(each.speakers)
            if each.merged:
                merged[hop] = [(speaker_number(speaker), speaker_number(into)) for speaker, into in each.merged]
            if each.learned:
                learned[hop] = {speaker_number(speaker): voice for speaker, voice in each.learned.items()}
        return cls(np.array(spans, np.int64).reshape(-1, 4), np.array(speakers, np.int64), activity, merged, learned)

    def split(self) -> Iterator[Decision]:
        speakers, row = [speaker_id(number) for number in self.speakers.tolist()], 0
        merged = {hop: [(speaker_id(a), speaker_id(b)) for a, b in pairs] for hop, pairs in self.merged.items()}
        learned = {hop: {speaker_id(n): voice for n, voice in each.items()} for hop, each in self.learned.items()}
        for hop, (start, final, frames, count) in enumerate(self.spans.tolist()):
            rows, row = slice(row, row + count), row + count
            activity = self.activity[rows, :frames]
            yield Decision(start, final, speakers[rows], activity, merged.get(hop, ()), learned.get(hop, _NOTHING))
