"""What the pipeline has found in hops of audio. Kept, observations can be replayed without the audio."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamseg.models.diarizer import Clips
from streamseg.timebase import Floats

Records: TypeAlias = NDArray[np.void]
ROW = np.dtype(
    [(name, np.int64) for name in ("channel", "start", "final", "cut", "first_frame", "frames", "first_clip", "clips")]
)
"""A row is one channel of one hop.

Its frames begin at the stream's frame `start`, and the first `final` of them will not be seen again. After a `cut`, no
audio follows. The other fields say where its frames and its new clips are in the arrays of `Observations`.
"""


class Observations(NamedTuple):
    """The hops of one stream or of several, stream after stream. Each hop has a row for each of its channels."""

    rows: Records
    clip_numbers: NDArray[np.int32]
    """`[frames, tracks]`: the clip that each frame of speech belongs to."""
    probability: Floats
    """`[frames, tracks]`: how sure the segmentation is of that speech."""
    clips: Clips
    embeddings: Floats

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Join one or more parts end to end."""
        joined = cls(*map(np.concatenate, zip(*parts, strict=True)))
        for first, count in ("first_frame", "frames"), ("first_clip", "clips"):
            joined.rows[first] = joined.rows[count].cumsum() - joined.rows[count]
        return joined

    @property
    def channels(self) -> int:
        """Return the number of channels, given that these are the observations of one stream."""
        return int(self.rows["channel"].max(initial=0)) + 1
