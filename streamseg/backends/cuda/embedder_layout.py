"""Lays out the embedders' weights as the kernels read them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.backends.cuda.packing import halves
from streamseg.timebase import Floats


def fragments(matrix: Floats, columns: int) -> NDArray[Any]:
    """Lay out `[outputs, inputs]` as `[outputs / columns, inputs / 16, columns / 16]` (kernels/fragments.cuh)."""
    outputs, inputs = matrix.shape
    pairs = halves(matrix).view(np.uint32)
    # An output is (group, the lane that sums it, fragment, tile, odd); a pair of inputs is (step, half, lane).
    split = pairs.reshape(outputs // columns, 4, columns // 16, 2, 2, inputs // 16, 2, 4)
    return np.ascontiguousarray(split.transpose(0, 5, 2, 1, 4, 7, 3, 6))


def channels_last(weight: Floats, bands: int) -> Floats:
    """Reorder axis 1 from the models' (channel, band) to the kernels' (band, channel)."""
    outputs, inputs, *taps = weight.shape
    return weight.reshape(outputs, inputs // bands, bands, *taps).swapaxes(1, 2).reshape(weight.shape)
