"""Altered copies of a recording: through other channels, and changed in ways that should not matter."""

import io

import numpy as np
import soundfile
import soxr
from scipy.fft import next_fast_len
from scipy.signal import butter, oaconvolve, resample, sosfilt

from streamseg.audio.resample import Resampler

RATE = 16_000
REVERBERATION_S = 0.5
NOISE_DB = -20
COPIES = ((0, 0, None), (37, -6, "OPUS"), (101, 2, "VORBIS"), (163, -12, "PCM_16"), (229, -3, "OPUS"))
"""Each copy has the samples cut from its start, a gain in dB and an encoding. The first is the recording itself."""


def copy(audio, index):
    shift, gain_db, encoding = COPIES[index]
    audio = audio[shift:] * 10 ** (gain_db / 20)
    if encoding:
        file = io.BytesIO()
        kind = "WAV" if encoding == "PCM_16" else "OGG"
        level = 0.85 if encoding == "OPUS" else None
        with soundfile.SoundFile(file, "w", RATE, 1, encoding, format=kind, compression_level=level) as out:
            for start in range(0, len(audio), RATE):  # libsndfile's Vorbis encoder crashes on long writes
                out.write(audio[start : start + RATE].clip(-1, 1))
        file.seek(0)
        audio = soundfile.read(file)[0]
    return audio.astype(np.float32)


def phone(audio):
    """Limit the audio to 300 to 3400 Hz, and pass it through 8-bit mu-law at 8 kHz."""
    narrow = sosfilt(butter(4, [300, 3400], "band", fs=8000, output="sos"), soxr.resample(audio, RATE, 8000))
    codes = np.round(127 * np.log1p(255 * np.abs(narrow).clip(max=1)) / np.log(256))
    return soxr.resample(np.sign(narrow) * (256 ** (codes / 127) - 1) / 255, 8000, RATE)


def room(audio):
    """Add white noise, and one reverberation for everyone that is as strong as the direct sound."""
    random = np.random.default_rng(0)
    times = np.arange(round(REVERBERATION_S * RATE)) / RATE
    response = random.standard_normal(len(times)) * 10 ** (-3 * times / REVERBERATION_S) * (times > 0.0025)
    response /= np.linalg.norm(response)
    response[0] = 1
    wet = oaconvolve(audio, response)[: len(audio)]
    return audio.std() * (wet / wet.std() + 10 ** (NOISE_DB / 20) * random.standard_normal(len(audio)))


def from_48k(audio):
    """Resample the whole band to 48 kHz, and bring it back as a microphone's audio is brought back."""
    padded = np.pad(audio, (0, next_fast_len(len(audio), real=True) - len(audio)))
    return Resampler(3 * RATE).resample(resample(padded, 3 * len(padded))[: 3 * len(audio)], last=True)


def dull(audio):
    """Remove the band above 7.6 kHz, as many resamplers do."""
    return soxr.resample(soxr.resample(audio, RATE, 3 * RATE), 3 * RATE, RATE)
