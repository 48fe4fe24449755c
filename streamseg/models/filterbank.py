"""The constants of Kaldi's log-mel filterbank, which both embedders read.

Each frame has its mean removed and is pre-emphasised (its first sample against itself), tapered and zero-padded for
the FFT. The power in the first 256 bins goes through the mel banks, is raised to `POWER_FLOOR`, and its log is taken.
"""

import numpy as np

from streamseg.timebase import SAMPLE_RATE, Floats

FRAME_LENGTH = 400
FRAME_SHIFT = 160
FFT_SIZE = 512
MEL_BINS = 80
PREEMPHASIS = 0.97
POWER_FLOOR = 2.0**-23
_LOWEST_HZ = 20


def frame_count(samples: int) -> int:
    """Return how many whole frames a clip holds."""
    return 1 + (samples - FRAME_LENGTH) // FRAME_SHIFT


def taper(name: str) -> Floats:
    """Return the `povey` or `hamming` window, `[400]`."""
    window = {"povey": np.hanning(FRAME_LENGTH) ** 0.85, "hamming": np.hamming(FRAME_LENGTH)}[name]
    return window.astype(np.float32)


def mel_banks() -> Floats:
    """Return `[80, 256]` triangles, evenly spaced in mel from 20 Hz to 8 kHz."""
    bins = np.log1p(np.arange(FFT_SIZE // 2) * SAMPLE_RATE / FFT_SIZE / 700)
    centres, step = np.linspace(np.log1p(_LOWEST_HZ / 700), np.log1p(SAMPLE_RATE / 2 / 700), MEL_BINS + 2, retstep=True)
    banks: Floats = (1 - np.abs(bins - centres[1:-1, None]) / step).clip(min=0).astype(np.float32)
    return banks
