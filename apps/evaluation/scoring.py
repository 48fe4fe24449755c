"""Diarization error rate and speaker counts: exact in time, overlap scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

LEAST_COUNTED_S = 2.0
"""Someone who truly speaks for less is left out of the speaker counts."""


class Turn(NamedTuple):
    speaker: str
    start: float
    end: float


Span: TypeAlias = tuple[float, float]


class Scope(NamedTuple):
    """Scoring covers the `regions`, or everything if they are None.

    It leaves out `skipped`, and `collar_s` on each side of a true edge.
    """

    regions: Sequence[Span] | None = None
    skipped: Sequence[Span] = ()
    collar_s: float = 0.0


@dataclass(frozen=True)
class Score:
    """A score holds seconds and counts, summed over `files`. A second in which two people speak counts twice."""

    speech_s: float = 0.0
    miss_s: float = 0.0
    false_alarm_s: float = 0.0
    confusion_s: float = 0.0
    true_speakers: int = 0
    found_speakers: int = 0
    miscounted_speakers: int = 0
    files: int = 0

    def __add__(self, other: "Score") -> "Score":
        return Score(**{key: value + getattr(other, key) for key, value in vars(self).items()})

    @property
    def der(self) -> float:
        """The diarization error rate, in percent."""
        return self.percent(self.miss_s + self.false_alarm_s + self.confusion_s)

    @property
    def count_error(self) -> float:
        """Return the mean error of a file's speaker count."""
        return self.miscounted_speakers / max(self.files, 1)

    def percent(self, seconds: float) -> float:
        """Return `seconds` as a share of the true speech. Where there is none, any error is 100."""
        return 100 * seconds / self.speech_s if self.speech_s else 100.0 * (seconds > 0)


def score(
    reference: Sequence[Turn], hypothesis: Sequence[Turn], ids: Iterable[str] = (), scope: Scope | None = None
) -> Score:
    """Score one recording under the best one-to-one match of found to true speakers.

    `ids` are further ids to count as found, though they have no turn. A speaker's turns that overlap count once.
    """
    regions, skipped, collar_s = scope or Scope()
    ref, hyp = _Speech(reference), _Speech(hypothesis)
    collars = ref.spans.reshape(-1, 1) + np.array([-collar_s, collar_s])
    edges = np.unique(
        np.concatenate([np.ravel(each) for each in (ref.spans, hyp.spans, collars, skipped, regions or ())])
    )
    labelled_s = np.diff(edges) * (_count(skipped, edges) == 0) * (regions is None or _count(regions, edges) > 0)
    scored_s = labelled_s * (_count(collars, edges) == 0)

    together = np.zeros((len(ref.speakers), len(hyp.speakers)))
    places = edges.searchsorted(ref.spans)
    for column in range(len(hyp.speakers)):
        together[:, column] = ref.totals(places, scored_s * _count(hyp.spans[hyp.owners == column], edges))
    people, matches = linear_sum_assignment(together, maximize=True)

    speaking, claimed = _count(ref.spans, edges), _count(hyp.spans, edges)
    counted = ref.totals(places, labelled_s).round(6) >= LEAST_COUNTED_S
    excused = np.count_nonzero(~counted[people] & (together[people, matches] > 0))
    out_of_scope = np.count_nonzero(hyp.totals(edges.searchsorted(hyp.spans), labelled_s) == 0)
    true_speakers = int(counted.sum())
    found_speakers = len({*ids, *hyp.speakers}) - int(excused + out_of_scope)
    return Score(
        speech_s=float(speaking @ scored_s),
        miss_s=float((speaking - claimed).clip(min=0) @ scored_s),
        false_alarm_s=float((claimed - speaking).clip(min=0) @ scored_s),
        confusion_s=max(
            0.0, round(float(np.minimum(speaking, claimed) @ scored_s - together[people, matches].sum()), 9)
        ),
        true_speakers=true_speakers,
        found_speakers=found_speakers,
        miscounted_speakers=abs(found_speakers - true_speakers),
        files=1,
    )


class _Speech:
    """This holds turns as `[spans, 2]`, with the index of each one's speaker.

    A speaker's overlapping turns are joined.
    """

    def __init__(self, turns: Sequence[Turn]) -> None:
        self.speakers: list[str] = []
        spans: list[list[float]] = []
        owners = []
        for speaker, start, end in sorted(turns):
            if self.speakers[-1:] != [speaker]:
                self.speakers.append(speaker)
            elif start < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
                continue
            spans.append([start, end])
            owners.append(len(self.speakers) - 1)
        self.spans, self.owners = np.array(spans).reshape(-1, 2), np.array(owners, int)

    def totals(self, places: NDArray[np.intp], seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each speaker's sum of `seconds`, which has a value between each two edges.

        `places` are the spans' edges.
        """
        so_far = np.concatenate([[0], seconds.cumsum()])
        return np.bincount(self.owners, so_far[places[:, 1]] - so_far[places[:, 0]], len(self.speakers)).astype(float)


def _count(spans: Sequence[Span] | NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return how many of `spans` lie between each two edges."""
    starts, ends = (
        np.bincount(each, minlength=len(edges)) for each in edges.searchsorted(np.reshape(spans, (-1, 2)).T)
    )
    return (starts - ends).cumsum()[:-1]
