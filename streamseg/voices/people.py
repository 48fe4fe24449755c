"""One set of speaker ids for several recordings."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamseg.diarization.base import Found, Voiceprint, speaker_id
from streamseg.diarization.gallery import Gallery
from streamseg.models.diarizer import DiarizerWeights
from streamseg.voices.identity import stranger_odds

SAME_PERSON_ODDS = 3.0
"""A speaker must be so many times as likely to be someone earlier as to be new. Merging ids later is easy."""


class People:
    """Give the same one to `diarize` for several recordings, and a person has one id in all their meetings.

    It holds voiceprints, and only in memory.
    """

    def __init__(self) -> None:
        self._count = 0
        self._voiceprints: dict[str, Voiceprint] = {}
        self._ids_by_name: dict[str, str] = {}

    def link(self, found: Found, weights: DiarizerWeights) -> dict[int, str]:
        """The engine calls this for the id of each person of a recording. Newcomers get theirs in order of speaking."""
        persons = list(dict.fromkeys(person for person, _, _ in found.turns))
        names = {person: found.names[person][0] for person in persons if person in found.names}
        ids = {person: self._ids_by_name[name] for person, name in names.items() if name in self._ids_by_name}
        named_ids = set(self._ids_by_name.values())
        for person, id in self._likely_pairs(persons, found.voiceprints, weights):
            if person not in ids and id not in ids.values() and not (person in names and id in named_ids):
                ids[person] = id
        for person in persons:
            if person not in ids:
                self._count += 1
                ids[person] = speaker_id(self._count)
            if voiceprint := found.voiceprints.get(person):
                earlier = self._voiceprints.get(ids[person])
                self._voiceprints[ids[person]] = Voiceprint.joined([earlier, voiceprint]) if earlier else voiceprint
        self._ids_by_name |= {name: ids[person] for person, name in names.items()}
        return ids

    @property
    def names(self) -> dict[str, str]:
        """The name of each id that has been recognised as a known voice in any recording so far."""
        return {id: name for name, id in self._ids_by_name.items()}

    def _likely_pairs(
        self, persons: Sequence[int], voiceprints: Mapping[int, Voiceprint], weights: DiarizerWeights
    ) -> list[tuple[int, str]]:
        """Pair each person with the earlier ids that they may be, the likeliest first."""
        gallery, pairs = Gallery(weights, self._voiceprints), []
        for person in persons:
            if person in voiceprints:
                odds = gallery.odds(voiceprints[person])
                likely = np.flatnonzero(odds >= SAME_PERSON_ODDS * stranger_odds(odds))
                pairs += [(-odds[place], person, gallery.names[place]) for place in likely]
        return [(person, id) for _, person, id in sorted(pairs)]
