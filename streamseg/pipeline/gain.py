"""Raises a very quiet stream before the networks hear it.

Their filterbank has a fixed floor, and their normalisation a fixed epsilon. Under those, voices grow alike.
"""

import math

import numpy as np

from streamseg.timebase import SAMPLE_RATE, Floats

LOUDEST_POWER = 1e-5
"""-50 dBFS. Nothing is raised above this. More would make speech of the faint sounds before a louder voice."""
QUIETEST_POWER = 1e-6
"""-60 dBFS. Nor is the background raised above this, so a quiet room stays quiet for whoever speaks next."""
MOST_GAIN = 64.0
FORGET_DB_PER_S = 0.25
_FORGET_PER_SAMPLE = 10 ** (FORGET_DB_PER_S / 10 / SAMPLE_RATE)


class Gain:
    """For one stream. Give it the same hops, and it gives the same bits."""

    __slots__ = ("_loudest", "_quietest")

    def __init__(self) -> None:
        self._loudest, self._quietest = 0.0, 1.0

    def __call__(self, hop: Floats) -> Floats:
        factor = self._factor(float(hop.dot(hop)), len(hop))
        return hop if factor == 1 else hop * np.float32(factor)

    def each(self, samples: Floats, hop_samples: int) -> Floats:
        """The same for any number of hops. Audio that is loud enough is not copied."""
        whole, rest = np.split(samples, [len(samples) - len(samples) % hop_samples])
        hops = whole.reshape(-1, hop_samples)
        factors = [self._factor(energy, hop_samples) for energy in np.vecdot(hops, hops).tolist()]
        factors.append(self._factor(float(rest.dot(rest)), len(rest)))
        if max(factors) == 1:
            return samples
        return samples * np.array(factors, np.float32).repeat(hop_samples)[: len(samples)]

    def _factor(self, energy: float, samples: int) -> float:
        if not energy:
            return 1
        power, forget = energy / samples, _FORGET_PER_SAMPLE**samples
        self._loudest, self._quietest = max(power, self._loudest / forget), min(power, self._quietest * forget)
        room = min(LOUDEST_POWER / self._loudest, QUIETEST_POWER / self._quietest)
        return 1 if room <= 1 else min(math.sqrt(room), MOST_GAIN)
