"""Cuts the speech of a stream into pieces for a recogniser, by the final frames. No I/O and no clock."""

from collections import deque
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamseg import Event, Frames, StreamEnded, StreamWarning

Samples: TypeAlias = NDArray[np.float32]

RATE = 16_000
MAX_UTTERANCE_S = 8.0
MIN_SPEECH_S = 0.15
MARGIN_S = 0.2
_SEARCH_S = 3.0
_QUIET_SAMPLES = RATE // 10


class Utterance(NamedTuple):
    start: float
    samples: Samples

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    @property
    def end(self) -> float:
        return self.start + self.seconds

    def before(self, time_s: float) -> "Utterance":
        return Utterance(self.start, self.samples[: round((time_s - self.start) * RATE)])

    def after(self, time_s: float) -> "Utterance":
        return Utterance(time_s, self.samples[round((time_s - self.start) * RATE) :])


class AudioBuffer:
    """A stream's 16 kHz audio, by its times."""

    def __init__(self) -> None:
        self.end_s = 0.0
        self._blocks: deque[tuple[int, Samples]] = deque()

    def add(self, start_s: float, samples: Samples) -> None:
        self._blocks.append((round(start_s * RATE), samples))
        self.end_s = start_s + len(samples) / RATE

    def drop_before(self, time_s: float) -> None:
        while self._blocks and self._blocks[0][0] + len(self._blocks[0][1]) < time_s * RATE:
            self._blocks.popleft()

    def samples(self, start_s: float, end_s: float) -> Samples:
        """Audio lost in a gap reads as silence."""
        start, end = round(start_s * RATE), round(end_s * RATE)
        samples = np.zeros(end - start, np.float32)
        for at, block in self._blocks:
            if at >= end:
                break
            first, last = max(start, at), min(end, at + len(block))
            if first < last:
                samples[first - start : last - start] = block[first - at : last - at]
        return samples


def _pause_needed_s(length_s: float, handover: bool) -> float:
    """The longer its first word has waited, the shorter the pause that ends an utterance.

    A short one does before another speaker too, because Whisper is apt to leave a second voice out.
    """
    if length_s >= 4 or (handover and length_s >= 1):
        return 0.1
    return 0.25 if length_s >= 2 else 0.5


def speech_in(frames: Frames) -> list[tuple[int, set[str]]]:
    """The frames in which somebody speaks, and who does."""
    speech: dict[int, set[str]] = {}
    for speaker, activity in frames.speakers.items():
        for frame, probability in enumerate(activity):
            if probability > 0.5:
                speech.setdefault(frame, set()).add(speaker)
    return sorted(speech.items())


class UtteranceCutter:
    """Holds audio only until it is decided. Audio in which nobody speaks never comes out."""

    def __init__(self) -> None:
        self._audio = AudioBuffer()
        self._start_s: float | None = None
        self._speakers: set[str] = set()
        self._speech_end_s = self._cut_s = 0.0

    def add_audio(self, start_s: float, samples: Samples) -> None:
        """Take 16 kHz audio, ahead of the events about it."""
        self._audio.add(start_s, samples)

    def add_event(self, event: Event) -> list[Utterance]:
        """The utterances that `event` completes."""
        if isinstance(event, StreamEnded):
            return self._end(event.duration)
        if (
            isinstance(event, StreamWarning) and event.code == "source_lost"
        ):  # all so far is decided, and no more may come
            return self._end(self._speech_end_s)
        if not (isinstance(event, Frames) and event.final):
            return []
        utterances = []
        for frame, speakers in speech_in(event):
            time_s = event.start + frame * event.step
            utterances += self._end_at_pause(time_s, handover=speakers.isdisjoint(self._speakers))
            self._speakers = speakers
            if self._start_s is None:
                self._start_s = time_s
            self._speech_end_s = time_s + event.step
            if self._speech_end_s - self._start_s >= MAX_UTTERANCE_S:
                cut_s = self._quietest(time_s - _SEARCH_S, time_s)
                utterances.append(self._take(self._start_s, cut_s))
                self._start_s = cut_s
        utterances += self._end_at_pause(event.end, handover=False)
        self._audio.drop_before((event.end if self._start_s is None else self._start_s) - MARGIN_S)
        return utterances

    def _end_at_pause(self, now_s: float, *, handover: bool) -> list[Utterance]:
        if self._start_s is None:
            return []
        pause_s = _pause_needed_s(self._speech_end_s - self._start_s, handover)
        return self._end(self._speech_end_s + pause_s) if now_s - self._speech_end_s >= pause_s else []

    def _end(self, silent_to_s: float) -> list[Utterance]:
        start_s, self._start_s = self._start_s, None
        if start_s is None or self._speech_end_s - start_s < MIN_SPEECH_S:
            return []
        return [self._take(start_s, min(self._speech_end_s + MARGIN_S, silent_to_s))]

    def _take(self, speech_s: float, end_s: float) -> Utterance:
        start_s, self._cut_s = max(self._cut_s, speech_s - MARGIN_S), end_s
        return Utterance(start_s, self._audio.samples(start_s, end_s))

    def _quietest(self, start_s: float, end_s: float) -> float:
        """Where speech without a pause is least likely to be cut inside a word."""
        energy = np.cumsum(np.square(self._audio.samples(start_s, end_s), dtype=np.float64))
        return (
            start_s + (int(np.argmin(energy[_QUIET_SAMPLES:] - energy[:-_QUIET_SAMPLES])) + _QUIET_SAMPLES / 2) / RATE
        )
