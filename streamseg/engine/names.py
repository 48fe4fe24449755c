"""The names of one stream's speakers."""

from collections.abc import Container

from streamseg.events import SpeakerNamed
from streamseg.tracking.decision import Decision
from streamseg.voices.naming import KnownVoices


class Namer:
    """A speaker is named once, and no name is recognised in two speakers."""

    def __init__(self, voices: KnownVoices) -> None:
        self.voices = voices
        self._names: dict[str, str] = {}

    def assign(self, speaker: str, name: str) -> None:
        self._names[speaker] = name

    def merge(self, speaker: str, into: str) -> None:
        if speaker in self._names:
            self._names.setdefault(into, self._names.pop(speaker))

    def review(self, decision: Decision, shown: Container[str]) -> list[SpeakerNamed]:
        """Try the unnamed speakers whose voiceprints have changed, among those that events have `shown`."""
        for speaker, into in decision.merged:
            self.merge(speaker, into)
        events = []
        for speaker, voiceprint in decision.learned.items():
            if speaker in self._names or speaker not in shown or not self.voices.any():
                continue
            match = self.voices.match(voiceprint)
            if match and match.name not in self._names.values():
                self.assign(speaker, match.name)
                events.append(SpeakerNamed(speaker=speaker, name=match.name, score=match.score))
        return events
