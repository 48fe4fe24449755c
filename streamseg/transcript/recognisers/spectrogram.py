"""Whisper's log-mel spectrogram. faster-whisper's own takes a host longer than a GPU takes to transcribe the audio."""

import math

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from streamseg.jit import compiled
from streamseg.timebase import Floats

FRAME_LENGTH, FRAME_SHIFT = 400, 160
POWER_FLOOR = 1e-10
RANGE_DECADES = 8.0
"""Power is raised to within this many powers of ten of the utterance's greatest."""
_HANN = np.hanning(FRAME_LENGTH + 1)[:-1].astype(np.float32)


def log_mel(samples: Floats, filters: Floats) -> Floats:
    """`[bands, frames]` for `filters[bands, bins]`, with a frame for each whole `FRAME_SHIFT` of the samples."""
    return _mel_bands(scipy.fft.rfft(_tapered_frames(samples, _HANN)), filters)


@compiled
def _tapered_frames(samples: Floats, taper: Floats) -> Floats:
    """Frames are centred on their times. The audio is mirrored before its start, and is silent after its end."""
    half = FRAME_LENGTH // 2
    padded = np.zeros(len(samples) + FRAME_LENGTH, np.float32)
    for index in range(len(samples)):
        padded[half + index] = samples[index]
    for index in range(half):
        padded[index] = padded[FRAME_LENGTH - index]
    frames = np.empty((len(samples) // FRAME_SHIFT, FRAME_LENGTH), np.float32)
    for frame in range(len(frames)):
        own = padded[frame * FRAME_SHIFT :]
        for index in range(FRAME_LENGTH):
            frames[frame, index] = taper[index] * own[index]
    return frames


@compiled
def _mel_bands(spectra: NDArray[np.complex64], filters: Floats) -> Floats:
    frames, bins = spectra.shape
    bands, power = np.zeros((len(filters), frames), np.float32), np.empty(frames, np.float32)
    for column in range(bins):
        for frame in range(frames):
            value = spectra[frame, column]
            power[frame] = value.real * value.real + value.imag * value.imag
        for band in range(len(filters)):
            weight = filters[band, column]
            if weight:
                for frame in range(frames):
                    bands[band, frame] += weight * power[frame]
    values, greatest = bands.reshape(-1), np.float32(0)
    for index in range(len(values)):
        greatest = max(greatest, values[index])
    floor = np.float32(max(greatest * 10.0**-RANGE_DECADES, POWER_FLOOR))
    for index in range(len(values)):
        values[index] = math.log(max(values[index], floor)) / (4 * math.log(10)) + 1
    return bands
