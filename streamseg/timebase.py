"""The grid that everything falls on. Time is a count of samples or frames until an event is written."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

SAMPLE_RATE = 16_000


def seconds(samples: int) -> float:
    """The time of a sample as events carry it. One division, so equal samples give equal, short decimals."""
    return samples / SAMPLE_RATE


class Geometry(NamedTuple):
    """The shape of a segmentation network's input and output. Its backend hands this to the pipeline."""

    frame_samples: int
    """Frame `n` is the samples from `n * frame_samples` up to the next frame's."""
    window_samples: int
    window_frames: int
    blind_frames: int
    """This many of a window's newest frames get no score, because the network needs audio after a frame."""
    local_speakers: int
    """The network tells this many people apart in one window. Their order changes from window to window."""

    @property
    def frame_s(self) -> float:
        return seconds(self.frame_samples)

    def frames_covering(self, samples: int) -> int:
        """Return how many frames it takes to hold the first `samples` samples."""
        return -(-samples // self.frame_samples)


PYANNOTE = Geometry(frame_samples=270, window_samples=160_000, window_frames=589, blind_frames=2, local_speakers=3)
"""This is segmentation-3.0's geometry. The window that ends at sample `270m` yields frames `m - 591` to `m - 3`."""

# Short names for code that is written for this one network. All other code is given a `Geometry`.
FRAME_SAMPLES, WINDOW_SAMPLES, WINDOW_FRAMES, BLIND_FRAMES, SLOTS = PYANNOTE
FRAME_S = PYANNOTE.frame_s
frames_covering = PYANNOTE.frames_covering
