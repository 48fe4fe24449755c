"""What the engine asks of a device.

A backend is made, used and closed on one thread. Only a GPU's `score`, `embed` and `run` may be called on another,
one call at a time. Positions are samples since a stream's first; a ring holds the newest `capacity` of them, at
`position % capacity`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamseg.models.diarizer import CLIP, CONTEXT_CLIPS, MOST_KEYS, Clips, DiarizerWeights
from streamseg.timebase import Floats, Geometry, Indices


class Write(NamedTuple):
    """A write is new audio for a ring, with `samples[0]` at `position`.

    One call writes at most a ring's capacity to it.
    """

    ring: int
    position: int
    samples: Floats


class Window(NamedTuple):
    """A window is a ring's samples `[start, end)`. They may not exceed its length, and zeros go before fewer."""

    ring: int
    start: int
    end: int


class Embedder(Protocol):
    """Turns clips of the rings into voiceprints."""

    def embed(self, rings: Indices, pieces: Indices, samples: int) -> Floats:
        """Return `[clips, dimensions]` embeddings, not normalised, in an array that the caller may keep.

        Clip `c` is the first `samples` samples of the frame-long pieces of `rings[c]` that start at the positions
        `pieces[c]`, joined. Any number of clips; `samples` is from 8000 to a window.
        """


class Request(NamedTuple):
    """A request is work for the diarizer's network.

    New clips are stored first, and then each query is compared with the keys of its block.
    """

    clips: Clips
    embeddings: Floats
    clip_memories: Indices
    context: Indices
    """`[clips, CONTEXT_CLIPS]`: the row to store each clip in, then those of the clips before it, or `NO_KEY`."""
    memories: Indices
    """The memory of each block."""
    keys: NDArray[np.int32]
    """`[blocks, MOST_KEYS]`: one or more rows, and then `NO_KEY`."""
    queries: Indices
    blocks: Indices
    """The row and the block of each query. The blocks are in ascending order, and each has a query."""


NO_KEY = -1
_NONE = np.zeros(0, np.int64)
NO_CLIPS = np.zeros(0, CLIP), np.zeros((0, 0), np.float32), _NONE, np.zeros((0, CONTEXT_CLIPS), np.int64)
"""The first fields of a request that only compares."""
NO_QUERIES = _NONE, np.zeros((0, MOST_KEYS), np.int32), _NONE, _NONE
"""The last fields of a request that only stores."""


class Scores(NamedTuple):
    """The network's answer to a request, in contiguous arrays that the caller may keep."""

    same: Floats
    """`[queries, MOST_KEYS]`: the probability that both are one person. It is undefined where there is no key."""
    weight: Floats
    """This says how much each query should count in a vote."""
    non_speech: Floats
    """The probability that a query is no voice."""


class Network(Protocol):
    """The diarizer's network, with the clips that it remembers."""

    def open_memory(self, rows: int) -> int:
        """Make a memory for so many clips, and return its id."""

    def close_memory(self, memory: int) -> None:
        """Free a memory. Its id may be handed out again."""

    def run(self, request: Request) -> Scores:
        """The answer to a query does not depend on the other queries, or on the other memories in the request."""


class Backend(Protocol):
    """Owns the rings and the networks. A failure of the device raises `DeviceError`."""

    @property
    def device(self) -> str:
        """Return `cpu` or `cuda:N`."""

    @property
    def geometry(self) -> Geometry:
        """The shape of its segmentation network."""

    @property
    def batch(self) -> int:
        """Return how many windows of one stream are worth scoring in one call."""

    @property
    def embedder(self) -> Embedder | None:
        """It is None under `--embedder none`."""

    def network(self, weights: DiarizerWeights) -> Network:
        """Load the diarizer's network onto the device."""

    def open_ring(self, capacity: int) -> int:
        """Make a ring and return its id. `capacity` is a power of two. What it holds at first is undefined."""

    def close_ring(self, ring: int) -> None:
        """Free a ring. Its id may be handed out again."""

    def score(self, writes: Sequence[Write], windows: Sequence[Window]) -> Floats:
        """Apply `writes`, then return `[windows, local speakers, frames]` probabilities, which the caller may keep.

        Either may be empty or of any length. The windows of one ring come in the order of their ends, and audio
        that a window has covered is never written again.
        """

    def log_probabilities(self, writes: Sequence[Write], windows: Sequence[Window]) -> Floats:
        """Score as `score` does, but return `[windows, frames, classes]` before powerset decoding, for checks."""

    def close(self) -> None:
        """Free everything."""
