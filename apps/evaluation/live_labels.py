"""What the engine makes of a recording, gathered from its events."""

from dataclasses import dataclass, field

import streamseg

from .scoring import Turn


@dataclass
class LiveLabels:
    """These are the labels as they were first made final.

    A later merge changes nothing, because a consumer has acted.
    """

    turns: list[Turn] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)
    decided_s: float = 0.0
    merges: list[streamseg.SpeakerMerged] = field(default_factory=list)

    @property
    def merged_turns(self) -> list[Turn]:
        """The turns under the ids that their speakers have in the end."""
        ids: dict[str, str] = {}
        for merge in reversed(self.merges):
            ids[merge.speaker] = ids.get(merge.into, merge.into)
        return [turn._replace(speaker=ids.get(turn.speaker, turn.speaker)) for turn in self.turns]

    def add(self, event: streamseg.Event) -> None:
        if isinstance(event, streamseg.TurnEnded):
            self.turns.append(Turn(event.speaker, event.start, event.end))
        elif isinstance(event, streamseg.SpeakerMerged):
            self.merges.append(event)
        elif isinstance(event, streamseg.Frames) and event.final:
            self.ids.update(event.speakers)
            self.decided_s = event.end
