"""The streams' audio on the device."""

from itertools import chain

import numpy as np

from streamseg.backends.cuda.device import Device, DeviceArray, address
from streamseg.timebase import Indices


class Rings:
    """Every ring is an allocation of its own, which kernels find through a `Ring` (kernels/ring.cuh)."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._arrays: dict[int, DeviceArray] = {}
        self._free: list[int] = []
        self.places: dict[int, tuple[int, int]] = {}
        """Every open ring has an address and a mask, which the kernels read as a `Ring`."""

    def open(self, capacity: int) -> int:
        array = self._device.zeros(capacity, np.float32)
        ring = self._free.pop() if self._free else len(self._arrays)
        self._arrays[ring], self.places[ring] = array, (address(array), capacity - 1)
        return ring

    def close(self, ring: int) -> None:
        del self._arrays[ring], self.places[ring]
        self._free.append(ring)

    def array(self, ring: int) -> DeviceArray:
        return self._arrays[ring]

    def describe(self, rings: Indices) -> Indices:
        """Return `[len(rings), 2]`, in which each row has the bytes of a `Ring`."""
        words = chain.from_iterable(map(self.places.__getitem__, rings.tolist()))
        return np.fromiter(words, np.int64, 2 * len(rings)).reshape(-1, 2)
