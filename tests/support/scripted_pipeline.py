"""The real pipeline with stand-ins for its networks, for tests of transports, sinks and screens. It needs no models.

The audio is the script. `voices((1, 0, 2), (2, 2.5, 4))` gives 4 s in which voice 1 talks from 0 to 2 s and voice 2
from 2.5 to 4 s. The three voices are tones, which survive resampling and every codec, and they may overlap. Any other
sound, such as real speech, is voice 1. Ids go by first appearance, and turns are right to two frames (34 ms).

    Engine(pipeline=scripted)           # in this process
    script_every_engine(monkeypatch)    # every Engine of one test, in this process and in those that it starts
    Popen(..., env=os.environ | scripted_environment())
"""

import os
from pathlib import Path

import numpy as np

from streamseg import Engine
from streamseg.diarization.by_track import ByTrack
from streamseg.diarization.constants import LIVE
from streamseg.loading import assemble
from streamseg.models.diarizer import DIMENSIONS, DiarizerWeights
from streamseg.timebase import PYANNOTE, SAMPLE_RATE

TONES_HZ = (474, 1007, 1778)
AMPLITUDE = 0.2
QUIETEST_RMS = 0.003
EMBEDDINGS = np.random.default_rng(0).standard_normal((len(TONES_HZ), DIMENSIONS), np.float32)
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

    device, batch = "cpu", 6

    def __init__(self, geometry=PYANNOTE, *, embeds=False):
        self.geometry, self.rings, self._opened = geometry, {}, 0
        self.embedder = self if embeds else None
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

    def embed(self, rings, pieces, samples):
        """A voice has the same embedding in every stream."""
        places = pieces[..., None] + np.arange(self.geometry.frame_samples)
        clips = [self.rings[ring].take(own, mode="wrap") for ring, own in zip(rings.tolist(), places, strict=True)]
        return EMBEDDINGS[[self._voices(clip).sum(axis=1).argmax() for clip in clips]]

    def close(self):
        self.rings.clear()

    def _score(self, ring, start, end):
        size, frames = self.geometry.frame_samples, self.geometry.window_frames
        samples = np.zeros((frames + self.geometry.blind_frames) * size, np.float32)
        length, ring = min(end - start, len(samples)), self.rings[ring]
        first = ring[(end - length) % len(ring) :][:length]
        samples[len(samples) - length :] = np.concatenate([first, ring[: length - len(first)]])
        early = min(LIVE.early_frames, self.geometry.blind_frames)  # The real network is early by as much.
        return 0.9 * self._voices(samples.reshape(-1, size)[early : early + frames])

    def _voices(self, audio):
        frames, size = audio.shape
        power = np.einsum("fs,fs->f", audio, audio) / size
        tone_power = np.square(np.einsum("fs,ws->fw", audio, self._waves.T.copy())).reshape(-1, 2, 3).sum(axis=1) / 2
        tonal = tone_power.sum(axis=1) > 0.85 * power
        active = ((tonal | np.roll(tonal, 1)) & (tone_power.T > AMPLITUDE**2 / 8)).astype(np.float32)
        other = ~tonal & (power > QUIETEST_RMS**2)
        lasting = np.convolve(other, np.ones(5))[:frames] > 4  # The edge of a tone is no other sound.
        active[0, np.convolve(lasting, np.ones(HOLD_FRAMES))[:frames] > 0] = 1
        return active


def scripted(settings=None, *, embedder="none", geometry=PYANNOTE):
    """With `embedder="campplus"` voices can be saved and recognised; the store then needs the `models` fixture."""
    return assemble(
        ScriptedBackend(geometry, embeds=embedder != "none"), ByTrack(), DiarizerWeights.of(embedder), embedder
    )


def scripted_environment():
    """Variables under which every Engine of a Python process and of its children is scripted."""
    paths = [str(Path(__file__).with_name("scripted_site")), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def script_every_engine(monkeypatch):
    monkeypatch.setitem(Engine.__init__.__kwdefaults__, "pipeline", scripted)
    monkeypatch.setenv("PYTHONPATH", scripted_environment()["PYTHONPATH"])
