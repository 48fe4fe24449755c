"""Runs the real networks over some audio once, and plays what they said to trackers any number of times."""

import numpy as np

from streamseg.apps.evaluation.scoring import Turn
from streamseg.backends.base import Window, Write
from streamseg.timebase import FRAME_S, FRAME_SAMPLES, PYANNOTE, WINDOW_SAMPLES
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.decision import speaker_number
from streamseg.tracking.fitted import Fitted
from streamseg.tracking.tracker import BatchTracker

TRAILING_FRAMES = 90


class Tape:
    """The scores of every window of `audio` and of 1.5 s of silence after it. Clips are embedded when first needed."""

    def __init__(self, backend, audio, hop_frames=15):
        self.frames = (len(audio) // FRAME_SAMPLES + TRAILING_FRAMES) // hop_frames * hop_frames
        audio = np.pad(audio, (0, self.frames * FRAME_SAMPLES - len(audio))).astype(np.float32)
        self._embedder, self._ring = (
            backend.embedder,
            backend.open_ring(1 << (len(audio) + WINDOW_SAMPLES).bit_length()),
        )
        self._embeddings = {}
        self.ends = np.arange(hop_frames, self.frames + 1, hop_frames)
        windows = [
            Window(self._ring, max(end - WINDOW_SAMPLES, 0), end) for end in (self.ends * FRAME_SAMPLES).tolist()
        ]
        self.scores = backend.score([Write(self._ring, 0, audio)], windows)

    def embed(self, frames):
        if (key := frames.tobytes()) not in self._embeddings:
            pieces = frames.clip(0)[None] * FRAME_SAMPLES
            self._embeddings[key] = self._embedder.embed(np.array([self._ring]), pieces, len(frames) * FRAME_SAMPLES)[0]
        return self._embeddings[key]


class Player:
    """One stream, made of tapes one after another. It uses only what `tracking.base.Tracker` promises."""

    def __init__(self, hop_frames=15, latency_frames=59, max_speakers=None, embedder="campplus", speakers=None):
        self.tracker, self.end = BatchTracker(PYANNOTE, Fitted.of(embedder)), 0
        self.tracker.open(0, StreamOptions(hop_frames, latency_frames, max_speakers, speakers))
        self.tracker.restart(0, 0)

    def play(self, tape, *, gap_frames=None):
        """A tape's decisions. With `gap_frames` it ends in a cut, and that much is lost after it."""
        cuts = (tape.ends == tape.frames) & (gap_frames is not None)
        clips = self.tracker.observe(np.zeros_like(tape.ends), self.end + tape.ends, cuts, tape.scores)
        decisions = self.tracker.decide(np.array([tape.embed(frames - self.end) for frames in clips.frames]))
        self.end += tape.frames
        if gap_frames is not None:
            self.end += gap_frames
            self.tracker.restart(0, self.end)
        return list(decisions.split())

    def merge(self, speaker, into):
        self.tracker.merge(0, speaker_number(speaker), speaker_number(into))

    def voiceprint(self, speaker):
        return self.tracker.voiceprints(0).get(speaker_number(speaker))


def turns(decisions):
    """The final speech of some decisions, cut at every hop."""
    return [
        Turn(speaker, (decision.start + start) * FRAME_S, (decision.start + stop) * FRAME_S)
        for decision in decisions
        for speaker, talks in zip(decision.speakers, decision.activity[:, : decision.final] > 0.5, strict=True)
        for start, stop in np.flatnonzero(np.diff(talks, prepend=False, append=False)).reshape(-1, 2).tolist()
    ]
