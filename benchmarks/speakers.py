"""What the benchmarks of names share: who talks when in the corpus, enrolment, and replays with known voices."""

import contextlib
import pickle
from typing import NamedTuple

import numpy as np
import soundfile

import streamseg
from benchmarks.audio import corpus
from streamseg.apps.evaluation.rttm import read_labels
from streamseg.config import load_settings
from streamseg.diarization.gallery import Gallery
from streamseg.loading import open_pipeline
from streamseg.replay import events_of, observe, replay_live
from streamseg.settings import stream_options
from streamseg.voices.file import VoiceFile
from streamseg.voices.naming import voiceprints_of

RATE = 16_000


class Recording(NamedTuple):
    name: str
    audio: np.ndarray
    talks: dict[str, np.ndarray]
    """For each speaker, this says whether they talk at each sample."""

    @property
    def kind(self):
        return self.name.partition("-")[0]

    def alone(self, speaker):
        """The samples at which the speaker talks and nobody else does."""
        others = [talks for who, talks in self.talks.items() if who != speaker]
        return np.flatnonzero(self.talks[speaker] & ~np.any(others, axis=0))


def recordings_of(sets):
    return [_read(rttm) for rttm in sorted(corpus().glob("*.rttm")) if rttm.name.startswith(tuple(sets))]


def _read(rttm):
    (path,) = (path for path in rttm.parent.glob(f"{rttm.stem}.*") if path != rttm)
    audio, talks = soundfile.read(path, dtype="int16")[0], {}
    for speaker, start, end in read_labels(rttm).turns:
        talks.setdefault(speaker, np.zeros(len(audio), bool))[round(start * RATE) : round(end * RATE)] = True
    return Recording(rttm.stem, audio, talks)


def cached(path, make):
    """The result of `make`, which is kept at `path` if there is one."""
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    made = make()
    if path:
        path.write_bytes(pickle.dumps(made))
    return made


async def enrolled_voices(engine, samples):
    """The voiceprints of the samples that an engine accepts. Its store, which must be a scratch one, is left empty."""
    for name, audio in samples.items():
        with contextlib.suppress(streamseg.VoiceError):
            await engine.enroll(name, audio, rate=RATE)
    store = VoiceFile(engine.settings.voices)
    voices = voiceprints_of(store.all_entries())
    store.path.unlink(missing_ok=True)
    return voices


class Player:
    """Observes audio as a live stream at the default settings, and replays that with any known voices."""

    def __init__(self, **settings):
        settings = load_settings(**settings)
        self.pipeline = open_pipeline(settings)
        self._options = stream_options(settings, self.pipeline.device, self.pipeline.geometry)

    def observe(self, audio):
        return observe(self.pipeline, audio.astype(np.float32), self._options)

    def events(self, observations, known):
        gallery = Gallery(self.pipeline.weights, known) if known else None
        return events_of(self.pipeline, *replay_live(self.pipeline, [observations], self._options, gallery))
