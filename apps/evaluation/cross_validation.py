"""Chooses among trials of the diarizer's calibration, and says what that gains on recordings that had no say in it."""

from collections.abc import Sequence
from typing import NamedTuple

from .scoring import Score

LEAST_RECORDINGS = 5
LEAST_SPEECH_S = 600.0
LEAST_GAIN = 0.2
"""A gain of fewer points of DER than this is taken for chance."""


class Choice(NamedTuple):
    trial: int
    """This is 0, which stands for the thresholds in use, where there is a `doubt`."""
    before: Score
    after: Score
    """This scores each recording under the trial that is best for all the others."""
    doubt: str | None


def choose(scores: Sequence[Sequence[Score]]) -> Choice:
    """Choose by `scores[trial][recording]`. The first trial wins a tie."""
    recordings = range(len(scores[0]))

    def best(left_out: int | None = None) -> int:
        errors = [sum((row[each] for each in recordings if each != left_out), Score()).der for row in scores]
        return errors.index(min(errors))

    before, after = sum(scores[0], Score()), sum((scores[best(each)][each] for each in recordings), Score())
    doubt = None
    if len(recordings) < LEAST_RECORDINGS or before.speech_s < LEAST_SPEECH_S:
        doubt = (
            f"There is too little data to gain: {len(recordings)} recording(s) with {before.speech_s / 60:.1f} minutes "
            f"of speech. Give at least {LEAST_RECORDINGS}, with {LEAST_SPEECH_S / 60:.0f} minutes in all."
        )
    elif after.der > before.der - LEAST_GAIN:
        doubt = "No other thresholds do better on recordings that were left out. More recordings may show some."
    return Choice(0 if doubt else best(), before, after, doubt)
