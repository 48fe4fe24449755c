"""Says which clips are no voice, from what both networks make of them. Each function also takes arrays."""

from typing import Any

from streamseg.diarization.constants import SURE_SPEECH, UNCLAIMED_DOUBT
from streamseg.jit import inner
from streamseg.models.diarizer import Thresholds


@inner
def claim(clips: Any) -> Any:
    """The segmentation's probability that a clip is speech, or 0 if it is unclaimed sound."""
    return clips["speech"] * (1 - clips["unclaimed"])


@inner
def is_no_voice(non_speech: Any, claims: Any, thresholds: Thresholds) -> Any:
    """`non_speech` is the probability that the diarizer's network gives."""
    return (
        (claims < SURE_SPEECH) & (non_speech > UNCLAIMED_DOUBT) & ((claims == 0) | (non_speech > thresholds.non_speech))
    )
