"""Recognises enrolled voices among a stream's speakers."""

from collections.abc import Mapping

from streamseg.events import SpeakerNamed
from streamseg.tracking.decision import Voiceprint
from streamseg.voices.naming import KnownVoices


def recognise(voices: KnownVoices, speaker: str, heard: Voiceprint, names: Mapping[str, str]) -> SpeakerNamed | None:
    """Name `speaker`, unless they have one of the stream's `names` already, or their match is another speaker's."""
    if speaker in names or not voices.any():
        return None
    match = voices.match(heard)
    if match is None or match.name in names.values():
        return None
    return SpeakerNamed(speaker=speaker, name=match.name, score=match.score)
