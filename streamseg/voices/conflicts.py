"""One name is one voice, and one voice has one name."""

from collections.abc import Mapping

from streamseg.diarization.base import Voiceprint
from streamseg.diarization.constants import NAMING
from streamseg.diarization.gallery import Gallery
from streamseg.errors import VoiceConflictError
from streamseg.models.diarizer import DiarizerWeights

ADDING = 0.5
"""An added sample is often from another microphone, so it need only be more likely that voice than a stranger's."""


def check_conflicts(
    name: str,
    voiceprint: Voiceprint,
    known: Mapping[str, Voiceprint],
    weights: DiarizerWeights,
    *,
    add: bool,
    replace: bool,
) -> None:
    """Refuse a name that another voice has, unless `replace`, and always a voice that has another name."""

    def same_speaker(other: str) -> float:
        return float(Gallery(weights, {other: known[other]}).probabilities(voiceprint)[0])

    if name in known and not replace and same_speaker(name) < (ADDING if add else NAMING):
        raise VoiceConflictError(
            f"{name!r} is the name of a known voice, and this does not sound like it.",
            "Choose another name. "
            'To store it all the same, give --replace ("replace": true in a message, replace=1 in a URL).',
        )
    if known:
        nearest = list(known)[Gallery(weights, known).probabilities(voiceprint).argmax()]
        # Among many voices, one may be alike by chance.
        if nearest != name and same_speaker(nearest) >= max(NAMING, len(known) / (len(known) + 1)):
            error = VoiceConflictError(
                f"This voice is known as {nearest!r}, and a voice with two names is given neither.",
                f"To call it {name!r}, use `streamseg voices rename OLD NEW`, or remove that voice first.",
            )
            error.known_as = nearest
            raise error
