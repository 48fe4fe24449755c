"""The backend for NVIDIA GPUs: a call is one graph replay for each 128 windows, and one wait."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from streamseg.backends.base import Embedder, Window, Write
from streamseg.backends.cuda.batching import PART_WINDOWS, batch_size, writes_by_part
from streamseg.backends.cuda.device import Device, device_errors
from streamseg.backends.cuda.diarizer import CudaNetwork
from streamseg.backends.cuda.embedder import CudaEmbedder
from streamseg.backends.cuda.rings import Rings
from streamseg.backends.cuda.segmenter import FILES, Chain, DeviceWeights, Stage, Workspace, largest_batch
from streamseg.backends.cuda.uploader import Uploader
from streamseg.errors import DeviceError
from streamseg.models.diarizer import DiarizerWeights
from streamseg.models.weights import POWERSET, EmbedderWeights, SegmentationWeights
from streamseg.timebase import PYANNOTE, SLOTS, WINDOW_FRAMES, Floats


class CudaBackend:
    """The `Backend` for one NVIDIA GPU. `Device` explains `eager` and `arch`."""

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
        self._uploaders = [Uploader(self._device, self._rings)]  # Each part of a batch has one.
        self._workspace = Workspace(self._device, 1)
        self._graphs: dict[tuple[int, int, bool], Callable[[], None]] = {}
        self.embedder: Embedder | None = None if embedder is None else CudaEmbedder(self._device, self._rings, embedder)

        # A card that cannot run the kernels fails here, and the first hop is as quick as any other.
        self._graph(0, 1, last=True)()
        self._device.wait()

    def network(self, weights: DiarizerWeights) -> CudaNetwork:
        return CudaNetwork(self._device, weights)

    @device_errors()
    def open_ring(self, capacity: int) -> int:
        return self._rings.open(capacity)

    @device_errors()
    def close_ring(self, ring: int) -> None:
        self._device.wait()  # This reports a fault, which freeing would only print.
        self._rings.close(ring)

    def score(self, writes: Sequence[Write], windows: Sequence[Window]) -> Floats:
        scores = np.empty((len(windows), SLOTS, WINDOW_FRAMES), np.float32)
        with self._device:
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
        del self._graphs, self._workspace, self._uploaders, self._weights, self._rings, self._device

    def _run(self, writes: Sequence[Write], windows: Sequence[Window]) -> Iterator[tuple[int, int]]:
        """Yield the first window and the size of each batch, once its results are in the workspace."""
        if writes and not windows:
            self._uploaders[0].write(writes)
        for first in range(0, len(windows), self.batch):
            batch = windows[first : first + self.batch]
            size = min(batch_size(len(batch)), self.batch)
            if size > self._workspace.capacity:
                self._grow(size)
            for part, needed in enumerate(writes_by_part(() if first else writes, batch)):
                start, stop = part * PART_WINDOWS, min((part + 1) * PART_WINDOWS, size)
                replay = self._graph(start, stop, last=stop == size)
                self._uploaders[part].stage(needed, batch[start:stop], stop - start)
                replay()
            self._device.wait(asleep=len(batch) > 1)
            yield first, len(batch)

    def _grow(self, size: int) -> None:
        """All sizes share one workspace. It grows in doublings, and graphs hold addresses, so they go with it."""
        self._graphs.clear()
        self._workspace = Workspace(self._device, min(1 << (size - 1).bit_length(), self.batch))
        while len(self._uploaders) * PART_WINDOWS < self._workspace.capacity:
            self._uploaders.append(Uploader(self._device, self._rings))

    def _graph(self, start: int, stop: int, *, last: bool) -> Callable[[], None]:
        """Return the replay for the part of a batch from the window `start` to `stop`."""
        if (start, stop, last) not in self._graphs:
            uploader, stages = self._uploaders[start // PART_WINDOWS], self._stages(start, stop, last=last)

            def work() -> None:
                uploader.launch(stop - start)
                for stage in stages:
                    stage.launch()

            self._graphs[start, stop, last] = self._device.record(work)
        return self._graphs[start, stop, last]

    def _stages(self, start: int, stop: int, *, last: bool) -> list[Stage]:
        chain = partial(Chain, self._device, self._weights, self._workspace)
        front = chain(stop - start).front(self._uploaders[start // PART_WINDOWS].message, start)
        return front + chain(stop).back() if last else front
