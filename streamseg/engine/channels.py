"""The channels of one stream, each heard apart in a slot of the pipeline, under one set of ids. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamseg.engine.bleed import Bleed, Verdict
from streamseg.timebase import Floats, Geometry
from streamseg.tracking.decision import Decision, Voiceprint, speaker_id, speaker_number

SPEECH = 0.5
HABIT = 0.995
"""What remains of a voice's record of bleed after each frame that it is heard in: half of it after 2.3 s."""


@dataclass
class _Voice:
    """Someone whom the tracker hears in one channel. Only speech of the channel's own earns an id."""

    id: str | None = None
    bleed: float = 0.0  # the share of its recent frames that were only bleed, less the share that were not


class Channels:
    """Joins the decisions on each channel into those on the stream.

    With a `limit` on the ids, one is kept for every channel that has none yet, so that channels stay apart.
    """

    def __init__(self, count: int, geometry: Geometry, limit: int | None) -> None:
        self._bleed, self._limit = Bleed(count, geometry), limit
        self._voices: list[dict[str, _Voice]] = [{} for _ in range(count)]  # by the tracker's id
        self._latest: list[str | None] = [None] * count  # who last spoke in each channel
        self._ids_given = 0

    def join(self, samples: Floats, position: int, decisions: Sequence[Decision]) -> Decision:
        """One hop: its `[samples, channels]` from the sample `position` on, and the decision on each channel."""
        self._bleed.add(samples, position)
        start, final, frames = decisions[0].start, decisions[0].final, decisions[0].activity.shape[1]
        present, alone = self._bleed.judge(start, start + frames)
        merged = [pair for channel, each in enumerate(decisions) for pair in self._follow_merges(channel, each)]
        heard = [
            (channel, *row)
            for channel, decision in enumerate(decisions)
            for row in self._own_speech(channel, decision, Verdict(present[channel], alone[channel]))
        ]
        rows: dict[str, np.ndarray] = {}
        for channel, voice, activity in sorted(heard, key=lambda row: int((row[2] > SPEECH).argmax())):
            if (activity[:final] > SPEECH).any():  # a guess gets no id, as bleed takes a moment to recognise
                self._latest[channel] = voice.id = voice.id or self._new_id(channel)
            if voice.id:
                rows[voice.id] = np.maximum(activity, rows.get(voice.id, 0))
        speakers = sorted(rows, key=speaker_number)
        activity = np.array([rows[speaker] for speaker in speakers]).reshape(len(rows), frames)
        learned = self._by_id([decision.learned for decision in decisions])
        return Decision(start, final, speakers, activity, merged, learned)

    def merge(self, speaker: str, into: str) -> None:
        """Call `speaker` by the id `into` from now on, in whichever channels they are."""
        self._latest = [into if id == speaker else id for id in self._latest]
        for voices in self._voices:
            for voice in voices.values():
                voice.id = into if voice.id == speaker else voice.id

    def voiceprints(self, by_channel: Sequence[Mapping[int, Voiceprint]]) -> dict[int, Voiceprint]:
        """The tracker's voiceprints of each channel, by the stream's ids."""
        joined = self._by_id([{speaker_id(number): each for number, each in found.items()} for found in by_channel])
        return {speaker_number(speaker): voiceprint for speaker, voiceprint in joined.items()}

    def _by_id(self, by_channel: Sequence[Mapping[str, Voiceprint]]) -> dict[str, Voiceprint]:
        found = [
            (voice.id, voiceprint)
            for voices, voiceprints in zip(self._voices, by_channel, strict=True)
            for speaker, voiceprint in voiceprints.items()
            if (voice := voices.get(speaker)) and voice.id and voice.bleed <= 0
        ]
        return dict(sorted(found, key=lambda pair: pair[1].seconds))  # of several, the one from the most speech

    def _follow_merges(self, channel: int, decision: Decision) -> list[tuple[str, str]]:
        voices, merged = self._voices[channel], []
        for speaker, into in decision.merged:
            gone, kept = voices.pop(speaker, _Voice()), voices.setdefault(into, _Voice())
            if kept.id is None:
                voices[into] = gone
            elif gone.id not in (None, kept.id) and not any(self._has(each, gone.id) for each in self._voices):
                merged.append((str(gone.id), kept.id))
                self.merge(*merged[-1])
        return merged

    def _own_speech(self, channel: int, decision: Decision, verdict: Verdict) -> list[tuple[_Voice, np.ndarray]]:
        """Each voice's activity without the bleed.

        Where the channel has speech of its own over bleed, the network may hear both. The levels cannot tell which
        voice is which there, so one that has lately been bleed is left out, and earns no id.
        """
        talks = decision.activity[:, : decision.final] > SPEECH
        present, alone = (flags[: decision.final] for flags in verdict)
        evidence = np.where(alone, 1, np.where(present & (talks.sum(axis=0) > 1), 0, -1))
        rows = []
        for speaker, activity, frames in zip(decision.speakers, decision.activity, talks, strict=True):
            voice = self._voices[channel].setdefault(speaker, _Voice())
            for value in evidence[frames & (evidence != 0)].tolist():
                voice.bleed = HABIT * voice.bleed + (1 - HABIT) * value
            if voice.bleed <= 0 or voice.id:
                rows.append((voice, np.where(verdict.present if voice.bleed > 0 else verdict.alone, 0, activity)))
        return rows

    def _new_id(self, channel: int) -> str:
        latest = self._latest[channel]
        kept = self._latest.count(None) if latest else 0
        if self._limit is not None and self._ids_given + kept >= self._limit:
            return latest or next(id for id in reversed(self._latest) if id)
        self._ids_given += 1
        return speaker_id(self._ids_given)

    @staticmethod
    def _has(voices: Mapping[str, _Voice], id: str | None) -> bool:
        return any(voice.id == id for voice in voices.values())
