"""The backend for NVIDIA GPUs: a call is one graph replay and one wait."""

import ctypes
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamseg.backends.base import Embedder, Window, Write
from streamseg.backends.cuda.batching import batch_size
from streamseg.backends.cuda.device import Device, device_errors
from streamseg.backends.cuda.embedder import CudaEmbedder
from streamseg.backends.cuda.rings import Rings
from streamseg.backends.cuda.segmenter import FILES, Chain, DeviceWeights, Workspace, largest_batch
from streamseg.backends.cuda.uploader import Uploader
from streamseg.errors import DeviceError
from streamseg.models.weights import POWERSET, EmbedderWeights, SegmentationWeights
from streamseg.timebase import PYANNOTE, SLOTS, WINDOW_FRAMES, Floats


class CudaBackend:
    """See `Backend`. `eager` launches kernels one by one; `arch`, such as 75, runs an older card's variant."""

    geometry = PYANNOTE

    @device_errors()
    def __init__(
        self,
        segmentation: SegmentationWeights,
        embedder: EmbedderWeights | None,
        *,
        index: int = 0,
        eager: bool = False,
        arch: int | None = None,
    ) -> None:
        self._device = Device(index, eager=eager, arch=arch)
        self._device.load("receive", "ring_write", *FILES)
        self.device = f"cuda:{index}"
        self.batch = largest_batch(self._device)
        self._rings = Rings(self._device)
        self._weights = DeviceWeights(self._device, segmentation)
        self._uploader = Uploader(self._device, self._rings, self.batch)
        self._workspace = Workspace(self._device, 1)
        self._graphs: dict[int, Callable[[], None]] = {}
        self.embedder: Embedder | None = None if embedder is None else CudaEmbedder(self._device, self._rings, embedder)

        # A card that cannot run the kernels fails here, and the first hop is as quick as any other.
        self._graph(1)()
        self._device.wait()

    @device_errors()
    def open_ring(self, capacity: int) -> int:
        return self._rings.open(capacity)

    @device_errors()
    def close_ring(self, ring: int) -> None:
        self._device.wait()  # reports a fault, which freeing would only print
        self._rings.close(ring)

    @device_errors()
    def score(self, writes: Sequence[Write], windows: Sequence[Window]) -> Floats:
        scores = np.empty((len(windows), SLOTS, WINDOW_FRAMES), np.float32)
        for first, count in self._run(writes, windows):
            scores[first : first + count] = self._workspace.scores[:count]
        return scores

    @device_errors()
    def log_probabilities(self, writes: Sequence[Write], windows: Sequence[Window]) -> Floats:
        output = np.empty((len(windows), WINDOW_FRAMES, len(POWERSET)), np.float32)
        for first, count in self._run(writes, windows):
            output[first : first + count] = self._device.download(self._workspace.log_probabilities[:count])
        return output

    def close(self) -> None:
        """Memory goes back to the driver with its last reference."""
        if not hasattr(self, "_device"):
            return
        try:
            with device_errors():
                self._device.wait()
        except DeviceError:
            # After a fault CUDA frees nothing, and CuPy would print a traceback for every attempt, also at exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            return
        self.embedder = None
        del self._graphs, self._workspace, self._uploader, self._weights, self._rings, self._device

    def _run(self, writes: Sequence[Write], windows: Sequence[Window]) -> Iterator[tuple[int, int]]:
        """Yield the first window and the size of each batch, once its results are in the workspace."""
        if writes and not windows:
            self._uploader.write(writes)
        for first in range(0, len(windows), self.batch):
            batch = windows[first : first + self.batch]
            size = min(batch_size(len(batch)), self.batch)
            replay = self._graph(size)
            self._uploader.stage(() if first else writes, batch, size)
            replay()
            self._device.wait(asleep=len(batch) > 1)
            yield first, len(batch)

    def _graph(self, size: int) -> Callable[[], None]:
        if size in self._graphs:
            return self._graphs[size]
        if size > self._workspace.capacity:
            # All sizes share one workspace. It grows in doublings, and graphs hold addresses, so they go with it.
            self._graphs.clear()
            self._workspace = Workspace(self._device, min(1 << (size - 1).bit_length(), self.batch))
        uploader = self._uploader
        stages = Chain(self._device, self._weights, uploader.message, self._workspace, size).stages()

        def work() -> None:
            uploader.launch(size)
            for stage in stages:
                stage.launch()

        self._graphs[size] = self._device.record(work)
        return self._graphs[size]
