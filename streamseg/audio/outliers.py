"""Takes impossible samples out of float audio. The result does not depend on how the input is cut."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.timebase import Floats

MAX_AMPLITUDE = 32768.0
"""Floats on the scale of 16-bit integers pass; anything larger could overflow in a model."""
SUSPECT = 4.0
"""A larger sample is an outlier if it dwarfs those around it. The network would scale 10 s of speech away under it."""
_DWARFS = 30.0
_REACH = 64
_NEIGHBOURS = [distance for distance in range(-_REACH, _REACH + 1, 8) if distance]


class OutlierFilter:
    """NaN, infinite samples and isolated outliers become zeros. A suspect waits for the 64 samples that follow it."""

    def __init__(self, channels: int) -> None:
        self._before: NDArray[Any] = np.zeros((_REACH, channels), np.float32)
        self._held = self._before[:0]

    def clean(self, samples: NDArray[Any], *, last: bool = False) -> tuple[Floats, int | None]:
        """Return the `[samples, channels]` that are final, and the index of the first that was bad.

        With `last`, the samples are empty, and what was held back is returned.
        """
        if not len(self._held) and (last or np.abs(samples).max() <= SUSPECT):  # NaN fails too.
            self._remember(samples := samples.astype(np.float32))
            return samples, None
        samples = np.concatenate([self._held, samples])
        bad = ~np.isfinite(samples)
        finite = np.where(bad, 0, samples).clip(-1e30, 1e30).astype(np.float32)  # A float64 could overflow a float32.
        waits = not last and np.abs(finite[-_REACH:]).max(initial=0) > SUSPECT
        count = max(len(samples) - _REACH, 0) if waits else len(samples)
        sizes = np.abs(np.concatenate([self._before, finite, np.zeros_like(self._before)]), dtype=np.float32)
        own = sizes[_REACH:][:count]
        least, peers = own / _DWARFS, np.zeros(own.shape, np.uint8)
        for distance in _NEIGHBOURS:
            peers += sizes[_REACH + distance :][:count] > least
        bad = bad[:count] | ((own > SUSPECT) & (peers <= 2))
        self._held = samples[count:].copy()
        self._remember(finite[:count])
        cleaned = np.where(bad, np.float32(0), finite[:count]).clip(-MAX_AMPLITUDE, MAX_AMPLITUDE)
        return cleaned, int(bad.any(axis=1).argmax()) if bad.any() else None

    def _remember(self, samples: NDArray[Any]) -> None:
        if len(samples) < _REACH:
            samples = np.concatenate([self._before, samples])
        self._before = samples[-_REACH:]
