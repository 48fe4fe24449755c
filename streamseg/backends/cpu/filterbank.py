"""Kaldi's log-mel filterbank."""

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.cpu.matrices import multiply, packed
from streamseg.jit import compiled
from streamseg.models.filterbank import (
    FFT_SIZE,
    FRAME_LENGTH,
    FRAME_SHIFT,
    POWER_FLOOR,
    PREEMPHASIS,
    mel_banks,
    taper,
)
from streamseg.models.tensors import Doubles
from streamseg.timebase import Floats


class Filterbank:
    """Turns a clip's samples into `[frames, 80]`, without removing their mean over time."""

    def __init__(self, taper_name: str, gain: float) -> None:
        self._taper, self._banks = taper(taper_name) * np.float64(gain), packed(mel_banks())

    def __call__(self, clip: Floats) -> Floats:
        # The spectrum is in float64, or the rounding of the loudest bins would fill the quietest.
        spectrum = np.fft.rfft(_frames(clip.astype(np.float64), self._taper))
        log_mel: Floats = np.log(np.maximum(_mel(spectrum, self._banks), POWER_FLOOR))
        return log_mel


@compiled
def _frames(clip: Doubles, window: Doubles) -> Doubles:
    frames = np.zeros((1 + (len(clip) - FRAME_LENGTH) // FRAME_SHIFT, FFT_SIZE))
    for index in range(len(frames)):
        samples, mean = clip[index * FRAME_SHIFT :], 0.0
        for i in range(FRAME_LENGTH):
            mean += samples[i] / FRAME_LENGTH
        frames[index, 0] = (1 - PREEMPHASIS) * (samples[0] - mean) * window[0]
        for i in range(1, FRAME_LENGTH):
            frames[index, i] = (samples[i] - mean - PREEMPHASIS * (samples[i - 1] - mean)) * window[i]
    return frames


@compiled
def _mel(spectrum: NDArray[np.complex128], banks: Floats) -> Floats:
    power = np.empty((len(spectrum), FFT_SIZE // 2), np.float32)
    for frame in range(len(spectrum)):
        for i in range(FFT_SIZE // 2):
            value = spectrum[frame, i]
            power[frame, i] = value.real * value.real + value.imag * value.imag
    return multiply(power, banks)
