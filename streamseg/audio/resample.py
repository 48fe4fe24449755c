"""Resamples any rate to 16 kHz, and keeps the band just under 8 kHz.

Segmentation has two filters from 7.5 to 8 kHz, and without that band it ends speech sooner at pauses. soxr's own
filter is 10 dB down at 7.7 kHz and cannot be widened, so the usual higher rates go through our polyphase filter, and
soxr takes the unusual ones only as far as 32 kHz.
"""

import soxr

from streamseg.timebase import SAMPLE_RATE, Floats

_USUAL_FROM = 22_050
_USUAL_STEP = 50
"""A rate that is a multiple of this needs at most 320 phases."""


class Resampler:
    """This resamples one continuous stretch of mono audio. The result does not depend on how the audio is cut."""

    def __init__(self, rate: int) -> None:
        is_usual = rate >= _USUAL_FROM and rate % _USUAL_STEP == 0
        middle_rate = rate if is_usual else 2 * SAMPLE_RATE if rate > SAMPLE_RATE else SAMPLE_RATE
        self._soxr = None if rate == middle_rate else soxr.ResampleStream(rate, middle_rate, 1)
        self._decimator = None
        if middle_rate > SAMPLE_RATE:
            from streamseg.audio.polyphase import Decimator  # This loads Numba.

            self._decimator = Decimator(middle_rate)

    def resample(self, audio: Floats, *, last: bool = False) -> Floats:
        """With `last`, this also returns what was held back."""
        if self._soxr is not None:
            audio = self._soxr.resample_chunk(audio, last=last)
        return audio if self._decimator is None else self._decimator.decimate(audio, last=last)
