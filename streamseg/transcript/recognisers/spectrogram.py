"""Whisper's log-mel spectrograms, for a batch of utterances in three calls.

Each call into a library has to win the interpreter lock back, which takes a busy server longer than the arithmetic.
faster-whisper's own extractor makes a dozen such calls for every utterance.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from streamseg.jit import compiled, inner
from streamseg.timebase import Floats, Indices

FRAME_LENGTH, FRAME_SHIFT = 400, 160
POWER_FLOOR = 1e-10
RANGE_DECADES = 8.0
"""Power is raised to within this many powers of ten of the utterance's greatest."""
_HANN = np.hanning(FRAME_LENGTH + 1)[:-1].astype(np.float32)


def log_mel(utterances: Sequence[Floats], filters: Floats, window: int) -> tuple[Floats, list[int]]:
    """Return `[utterances, bands, window]` for `filters[bands, bins]`, and how many frames each fills.

    The rest are 0.
    """
    chunks: list[Any] = [np.ascontiguousarray(samples[: window * FRAME_SHIFT], np.float32) for samples in utterances]
    audio, lengths = np.frombuffer(bytearray().join(chunks), np.float32), np.array([len(each) for each in chunks])
    spectra, frames = scipy.fft.rfft(_tapered_frames(audio, lengths, _HANN)), lengths // FRAME_SHIFT
    return _features(spectra, frames, filters, window), frames.tolist()


@compiled
def _tapered_frames(audio: Floats, lengths: Indices, taper: Floats) -> Floats:
    """Frames are centred on their times. An utterance is mirrored before its start, and is silent after its end."""
    frames, row, half = np.empty((len(audio) // FRAME_SHIFT, FRAME_LENGTH), np.float32), 0, FRAME_LENGTH // 2
    for length in lengths:
        padded = np.zeros(length + FRAME_LENGTH, np.float32)
        for index in range(length):
            padded[half + index] = audio[index]
        for index in range(half):
            padded[index] = padded[FRAME_LENGTH - index]
        for frame in range(length // FRAME_SHIFT):
            own = padded[frame * FRAME_SHIFT :]
            for index in range(FRAME_LENGTH):
                frames[row + frame, index] = taper[index] * own[index]
        audio, row = audio[length:], row + length // FRAME_SHIFT
    return frames[:row]


@compiled
def _features(spectra: NDArray[np.complex64], frames: Indices, filters: Floats, window: int) -> Floats:
    features = np.zeros((len(frames), len(filters), window), np.float32)
    for utterance, count in enumerate(frames):
        _add_mel_bands(spectra[:count], filters, features[utterance])
        _take_logarithm(features[utterance], count)
        spectra = spectra[count:]
    return features


@inner
def _add_mel_bands(spectra: NDArray[np.complex64], filters: Floats, bands: Floats) -> None:
    power = np.empty(len(spectra), np.float32)
    for column in range(spectra.shape[1]):
        for frame in range(len(power)):
            value = spectra[frame, column]
            power[frame] = value.real * value.real + value.imag * value.imag
        for band in range(len(filters)):
            weight = filters[band, column]
            if weight:
                for frame in range(len(power)):
                    bands[band, frame] += weight * power[frame]


@inner
def _take_logarithm(bands: Floats, frames: int) -> None:
    floor = np.float32(POWER_FLOOR)
    for band in range(len(bands)):
        for frame in range(frames):
            floor = max(floor, bands[band, frame] * np.float32(10.0**-RANGE_DECADES))
    for band in range(len(bands)):
        for frame in range(frames):
            bands[band, frame] = math.log(max(bands[band, frame], floor)) / (4 * math.log(10)) + 1
