"""A pipeline without networks, for tests of transports, sinks and screens. It needs no model files.

The audio is the script. `voices((1, 0, 2), (2, 2.5, 4))` gives 4 s in which voice 1 talks from 0 to 2 s and voice 2
from 2.5 to 4 s. The three voices are tones, which survive resampling and every codec, and they may overlap. Any other
sound, such as real speech, is voice 1. Ids go by first appearance, and turns are right to two frames (34 ms).

    Engine(pipeline=scripted)           # in this process
    script_every_engine(monkeypatch)    # every Engine of one test, in this process and in those that it starts
    Popen(..., env=os.environ | scripted_environment())
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from streamseg import Engine
from streamseg.pipeline.pipeline import Pipeline
from streamseg.timebase import PYANNOTE, SAMPLE_RATE
from streamseg.tracking.base import Clips, StreamOptions
from streamseg.tracking.decision import Decision, Decisions, Voiceprint, speaker_id

TONES_HZ = (474, 1007, 1778)
AMPLITUDE = 0.2
QUIETEST_RMS = 0.003
HOLD_FRAMES = 12
"""A sound that is not a tone counts for this long, so that speech does not end a turn at every syllable."""


def voices(*turns, seconds=None, rate=SAMPLE_RATE):
    """Float32 audio of `turns`, each (voice from 1 to 3, start, end). It lasts `seconds`, or until the last ends."""
    audio = np.zeros(round((seconds or max(end for *_, end in turns)) * rate), np.float32)
    for voice, start, end in turns:
        part = audio[round(start * rate) : round(end * rate)]
        part += AMPLITUDE * np.sin(2 * np.pi * TONES_HZ[voice - 1] * np.arange(len(part)) / rate)
    return audio


class ScriptedBackend:
    """Patch `score` to make the device slow or faulty."""

    device, batch, embedder = "cpu", 6, None

    def __init__(self, geometry=PYANNOTE):
        self.geometry, self.rings, self._opened = geometry, {}, 0
        phases = 2 * np.pi * np.outer(np.arange(geometry.frame_samples), TONES_HZ) / SAMPLE_RATE
        self._waves = np.hstack([np.cos(phases), np.sin(phases)]).astype(np.float32) * 2 / geometry.frame_samples

    def open_ring(self, capacity):
        self._opened += 1
        self.rings[self._opened] = np.zeros(capacity, np.float32)
        return self._opened

    def close_ring(self, ring):
        del self.rings[ring]

    def score(self, writes, windows):
        for ring, position, samples in writes:
            self.rings[ring].put(np.arange(len(samples)) + position % len(self.rings[ring]), samples, mode="wrap")
        scores = np.array([self._score(*window) for window in windows], np.float32)
        return scores.reshape(-1, len(TONES_HZ), self.geometry.window_frames)

    def close(self):
        self.rings.clear()

    def _score(self, ring, start, end):
        size, frames = self.geometry.frame_samples, self.geometry.window_frames
        samples = np.zeros((frames + self.geometry.blind_frames) * size, np.float32)
        length, ring = min(end - start, len(samples)), self.rings[ring]
        first = ring[(end - length) % len(ring) :][:length]
        samples[len(samples) - length :] = np.concatenate([first, ring[: length - len(first)]])
        audio = samples.reshape(-1, size)[:frames]
        power = np.einsum("fs,fs->f", audio, audio) / size
        tone_power = np.square(np.einsum("fs,ws->fw", audio, self._waves.T.copy())).reshape(-1, 2, 3).sum(axis=1) / 2
        tonal = tone_power.sum(axis=1) > 0.85 * power
        heard = ((tonal | np.roll(tonal, 1)) & (tone_power.T > AMPLITUDE**2 / 8)).astype(np.float32)
        other = ~tonal & (power > QUIETEST_RMS**2)
        lasting = np.convolve(other, np.ones(5))[:frames] > 4  # the edge of a tone is no other sound
        heard[0, np.convolve(lasting, np.ones(HOLD_FRAMES))[:frames] > 0] = 1
        return 0.9 * heard


@dataclass
class _Stream:
    options: StreamOptions
    decided: int = 0
    speakers: dict = field(default_factory=dict)  # by voice
    ids_given: int = 0


class ScriptedTracker:
    """A voice is a person. Its voiceprint is the same in every stream."""

    def __init__(self, geometry=PYANNOTE):
        self._blind_frames, self._streams, self._decisions = geometry.blind_frames, {}, []

    def expect(self, gallery):
        pass

    def open(self, slot, options):
        self._streams[slot] = _Stream(options)

    def restart(self, slot, frame):
        self._streams[slot].decided = frame

    def observe(self, slots, ends, cuts, scores):
        self._decisions = list(map(self._decide, slots.tolist(), ends.tolist(), cuts, scores))
        return Clips(np.zeros(0, np.int64), np.zeros((0, 0), np.int64))

    def decide(self, embeddings):
        return Decisions.join(self._decisions)

    def merge(self, slot, speaker, into):
        speakers = self._streams[slot].speakers
        speakers |= {voice: into for voice, number in speakers.items() if number == speaker}

    def voiceprints(self, slot):
        vectors = np.eye(len(TONES_HZ), 192, dtype=np.float32)
        return {number: Voiceprint(vectors[voice], 10.0) for voice, number in self._streams[slot].speakers.items()}

    def _decide(self, slot, end, cut, scores):
        stream, newest = self._streams[slot], end - self._blind_frames
        start, options = stream.decided, stream.options
        stream.decided = max(start, newest if cut else end + options.hop_frames - options.latency_frames)
        scores = scores[:, scores.shape[1] - max(newest - start, 0) :]
        rows = {}
        for voice in sorted(np.flatnonzero(scores.any(axis=1)).tolist(), key=lambda voice: scores[voice].argmax()):
            if voice not in stream.speakers:
                stream.ids_given += 1
                last = max(stream.speakers.values(), default=1)
                limit = options.speakers or options.max_speakers or len(TONES_HZ)
                stream.speakers[voice] = stream.ids_given if stream.ids_given <= limit else last
            number = stream.speakers[voice]
            rows[number] = np.maximum(scores[voice], rows.get(number, 0))
        activity = np.array(list(rows.values()), np.float32).reshape(len(rows), scores.shape[1])
        learned = {speaker_id(number): voice for number, voice in self.voiceprints(slot).items() if number in rows}
        return Decision(start, stream.decided - start, list(map(speaker_id, rows)), activity, learned=learned)


def scripted(settings=None, *, embedder="none", geometry=PYANNOTE):
    """With `embedder="campplus"` voices can be saved and recognised; the store then needs the `models` fixture."""
    return Pipeline(ScriptedBackend(geometry), ScriptedTracker(geometry), embedder)


def scripted_environment():
    """Variables under which every Engine of a Python process and of its children is scripted."""
    paths = [str(Path(__file__).with_name("scripted_site")), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def script_every_engine(monkeypatch):
    monkeypatch.setitem(Engine.__init__.__kwdefaults__, "pipeline", scripted)
    monkeypatch.setenv("PYTHONPATH", scripted_environment()["PYTHONPATH"])
