"""What a sample must hold to be enrolled."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from streamseg.diarization.base import Voiceprint
from streamseg.errors import VoiceError
from streamseg.meeting.events import State
from streamseg.meeting.meeting import Meeting
from streamseg.options import MAX_SPEAKERS
from streamseg.timebase import Floats

SETTINGS = {"hop": 0.25, "latency": 2.0, "max_speakers": MAX_SPEAKERS}
LEAST_SPEECH_S = 3.0
"""Five seconds of ordinary speech hold this much once its pauses are taken out."""
SECOND_SPEAKER_S = 1.0
PLENTY_S = {True: 10.0, False: 120.0}
LONGEST_S = {True: 60.0, False: 1800.0}
OPENING_S = 30.0
SECOND_SPEAKER_SHARE = 0.25
"""With hindsight, less than this may be one person's mutters or laughter."""
MARGIN_S = 0.2
"""A meeting's labels may be wrong this close to another person's turn."""
CLEAREST_S = 30.0


class Opening:
    """The start of a sample, to diarize with hindsight. Live, two people who say little can be taken for one."""

    def __init__(self) -> None:
        self._chunks: list[Floats] = []

    def add(self, start: float, samples: Floats) -> None:
        if start < OPENING_S or not self._chunks:
            self._chunks.append(samples.copy())

    @property
    def samples(self) -> Floats:
        return np.concatenate(self._chunks)


def has_plenty(state: State, *, paced: bool) -> bool:
    """Return whether to stop listening. Someone at a microphone is waiting, so that stops sooner than a file."""
    return sum(state.talk_time.values()) >= PLENTY_S[paced] or state.at >= LONGEST_S[paced]


def only_speaker(talk_time: Mapping[str, float]) -> str:
    """The one person in a sample."""
    ranked = sorted(talk_time, key=lambda speaker: -talk_time[speaker])
    if not ranked:
        raise VoiceError("The sample holds no speech.", "Give at least five seconds of one person talking.")
    people = [f"{talk_time[speaker]:.1f} s" for speaker in ranked if talk_time[speaker] >= SECOND_SPEAKER_S]
    if len(people) > 1:
        raise VoiceError(
            f"The sample holds more than one speaker ({len(people)} people, who talk for {', '.join(people)}).",
            "Give a recording of one person alone.",
        )
    return ranked[0]


def check_again(talk_time: Mapping[str, float]) -> None:
    """Refuse a sample in whose opening hindsight has found two people."""
    if talk_time and min(talk_time.values()) >= SECOND_SPEAKER_SHARE * sum(talk_time.values()):
        only_speaker(talk_time)


def check_enough(voiceprint: Voiceprint | None, speech_s: float) -> Voiceprint:
    """Return `voiceprint` if enough speech is behind it."""
    if voiceprint is None or speech_s < LEAST_SPEECH_S:
        raise VoiceError(
            f"There is too little speech to enrol: {speech_s:.1f} s.",
            "Give at least five seconds of one person talking.",
        )
    return voiceprint


def clearest_spans(meeting: Meeting, speaker: str) -> list[tuple[float, float]]:
    """The longest stretches in which a speaker of a meeting talks alone, in order, up to `CLEAREST_S` in all."""
    ids, spans = meeting.ids_of(speaker), []
    edges = []  # Each has a time, and the changes in how many turns of the speaker and of others are open.
    for turn in meeting.turns:
        if turn.speaker in ids:
            edges += [(turn.start, 1, 0), (turn.end, -1, 0)]
        else:
            edges += [(turn.start - MARGIN_S, 0, 1), (turn.end + MARGIN_S, 0, -1)]
    own = others = 0
    for (start, own_change, others_change), (end, _, _) in pairwise(sorted(edges)):
        own, others = own + own_change, others + others_change
        if own and not others:
            spans.append((start, end))
    chosen, left_s = [], CLEAREST_S
    for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
        if left_s > 0:
            chosen.append((start, min(end, start + left_s)))
            left_s -= end - start
    return sorted(chosen)


def check_alone(spans: Sequence[tuple[float, float]]) -> None:
    if (alone_s := _length_s(spans)) < LEAST_SPEECH_S:
        raise VoiceError(
            f"There is too little speech to enrol: this speaker talks alone for {alone_s:.1f} s.",
            "Use a meeting in which they talk for at least five seconds.",
        )


def check_recording(voiceprint: Voiceprint | None, spans: Sequence[tuple[float, float]]) -> Voiceprint:
    """Return the `voiceprint` of a recording's `spans`, if one voice fills at least half of them."""
    if voiceprint is None or voiceprint.seconds < _length_s(spans) / 2:
        raise VoiceError(
            "The recording does not have one voice at the times at which this speaker talks.",
            "Give the whole recording that the meeting was made from, or correct the meeting's speakers.",
        )
    return voiceprint


def _length_s(spans: Sequence[tuple[float, float]]) -> float:
    return sum(end - start for start, end in spans)
