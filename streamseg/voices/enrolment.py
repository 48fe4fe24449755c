"""What a sample must hold to be enrolled."""

from collections.abc import Mapping

import numpy as np

from streamseg.diarization.base import Voiceprint
from streamseg.errors import VoiceError
from streamseg.meeting.events import State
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


class Opening:
    """The start of a sample, to diarize with hindsight. Live, two people who say little can be taken for one."""

    def __init__(self) -> None:
        self._pieces: list[Floats] = []

    def add(self, start: float, samples: Floats) -> None:
        if start < OPENING_S or not self._pieces:
            self._pieces.append(samples.copy())

    @property
    def samples(self) -> Floats:
        return np.concatenate(self._pieces)


def has_plenty(state: State, *, paced: bool) -> bool:
    """Whether to stop listening. Someone at a microphone is waiting, so that stops sooner than a file."""
    return sum(state.talk_time.values()) >= PLENTY_S[paced] or state.at >= LONGEST_S[paced]


def only_speaker(talk_time: Mapping[str, float]) -> str:
    """The one person in a sample."""
    ranked = sorted(talk_time, key=lambda speaker: -talk_time[speaker])
    if not ranked:
        raise VoiceError("The sample holds no speech. Give at least five seconds of one person talking.")
    people = [f"{talk_time[speaker]:.1f} s" for speaker in ranked if talk_time[speaker] >= SECOND_SPEAKER_S]
    if len(people) > 1:
        raise VoiceError(
            f"The sample holds more than one speaker ({len(people)} people, who talk for {', '.join(people)}). "
            "Give a recording of one person alone."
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
            f"There is too little speech to enrol: {speech_s:.1f} s. Give at least five seconds of one person talking."
        )
    return voiceprint
