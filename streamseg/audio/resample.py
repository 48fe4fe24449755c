"""Any rate to 16 kHz, with the band just under 8 kHz kept.

Segmentation has two filters from 7.5 to 8 kHz, and without that band it ends speech sooner at pauses. soxr's own
filter is 10 dB down at 7.7 kHz and cannot be widened, so from a higher rate it goes only as far as 32 kHz, and a
half-band filter does the rest. That one is 6 dB down at 8 kHz and 80 dB from 9.5 kHz. A steeper one scores the same.
"""

import numpy as np
import soxr

from streamseg.timebase import SAMPLE_RATE, Floats

_REACH = 31
"""How many samples the half-band filter looks each way: 1 ms."""
_DISTANCES = np.arange(-_REACH, _REACH + 1, 2)
_TAPS = np.sinc(_DISTANCES / 2) / 2 * np.kaiser(len(_DISTANCES), 8.0)
"""Those at odd distances. The middle one is a half, and the others are zero."""


class _Halver:
    """32 kHz to 16 kHz. Output `n` is centred on input `2n`."""

    def __init__(self) -> None:
        self._held = np.zeros(_REACH)  # float64, so that the order of a sum does not show in the result

    def halve(self, audio: Floats, *, last: bool) -> Floats:
        held = np.concatenate([self._held, audio, np.zeros(_REACH if last else 0)])
        count = max((len(held) + 1) // 2 - _REACH, 0)
        self._held = held[2 * count :].copy()
        if not count:
            return audio[:0]
        halved: Floats = (np.correlate(held[::2], _TAPS) + held[_REACH::2][:count] / 2).astype(np.float32)
        return halved


class Resampler:
    """One stretch of mono audio. The result does not depend on how it is cut."""

    def __init__(self, rate: int) -> None:
        self._halver = _Halver() if rate > SAMPLE_RATE else None
        middle_rate = 2 * SAMPLE_RATE if self._halver else SAMPLE_RATE
        self._soxr = None if rate == middle_rate else soxr.ResampleStream(rate, middle_rate, 1)

    def resample(self, audio: Floats, *, last: bool = False) -> Floats:
        """With `last`, also what was held back."""
        if self._soxr is not None:
            audio = self._soxr.resample_chunk(audio, last=last)
        return audio if self._halver is None else self._halver.halve(audio, last=last)
