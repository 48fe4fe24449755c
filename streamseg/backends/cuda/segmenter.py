"""The segmentation network as a chain of kernel launches. docs/contributing/kernels.md walks through it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg.backends.cuda import packing
from streamseg.backends.cuda.batching import PART_WINDOWS
from streamseg.backends.cuda.device import Device, DeviceArray, Shape
from streamseg.backends.cuda.packing import CONV_CHANNELS, UNITS
from streamseg.models.weights import POWERSET, SegmentationWeights
from streamseg.timebase import SLOTS, WINDOW_FRAMES, WINDOW_SAMPLES, Floats

FILES = ("unfold", "sinc", "conv_pool", "normalize", "lstm_input", "lstm_single", "lstm_batch", "classify")

# These mirror constants of the kernels.
SINC_STRIDE, SINC_CHANNELS = 10, 80
POOLED_FRAMES = (5325, 1773, WINDOW_FRAMES)
POOLED_PARTS = (84, 56, 19)
UNFOLD_PARTS = 32
TILE_ROWS = 32
PROJECTION_STAGES = 3
BATCH_COLUMNS = 8

BLOCKS_PER_MULTIPROCESSOR = 8
"""The convolutions run about this many blocks on each: enough to even out the load, and few enough to reuse weights."""
SINGLES_PER_MULTIPROCESSOR = 0.4
"""Up to this many windows each get blocks of their own in the recurrence, and all still run at once."""
MOST_EARLY_WINDOWS = 4
"""In larger batches, a kernel that starts early has its blocks crowded onto the multiprocessors that were free."""


class Stage(NamedTuple):
    name: str
    launch: Callable[[], None]


class Workspace:
    """Every buffer for batches of up to `capacity` windows: 2 MB a window. The kernels' headers give the layouts.

    The front end's buffers hold one part of a batch.
    """

    def __init__(self, device: Device, capacity: int) -> None:
        def fp16(*shape: int) -> DeviceArray:
            return device.zeros(shape, np.float16)

        self.capacity, part = capacity, min(capacity, PART_WINDOWS)
        self.scores: Floats = device.pinned((capacity, SLOTS, WINDOW_FRAMES), np.float32)
        self.sums = device.zeros((part, UNFOLD_PARTS, 2), np.float64)
        self.anchors = fp16(part, WINDOW_SAMPLES // SINC_STRIDE)
        self.features = fp16(capacity, WINDOW_FRAMES, CONV_CHANNELS)
        self.gates = fp16(capacity, WINDOW_FRAMES, 2, UNITS, 4)
        self.states = fp16(capacity, WINDOW_FRAMES, 2 * UNITS)
        self.log_probabilities = device.zeros((capacity, WINDOW_FRAMES, len(POWERSET)), np.float32)

        # The two largest buffers of the front end are done with before the gates are first written.
        spare, samples = self.gates.reshape(-1), part * WINDOW_SAMPLES
        self.emphasised = spare[:samples].reshape(part, WINDOW_SAMPLES)
        sinc = spare[samples : samples + part * POOLED_FRAMES[0] * SINC_CHANNELS]
        self.pooled = [
            sinc.reshape(part, -1, SINC_CHANNELS),
            *(fp16(part, n, CONV_CHANNELS) for n in POOLED_FRAMES[1:]),
        ]
        self.moments = [
            device.zeros((part, parts, pooled.shape[-1], 2), np.float32)
            for parts, pooled in zip(POOLED_PARTS, self.pooled, strict=True)
        ]


class DeviceWeights:
    """The network's weights, packed and uploaded."""

    def __init__(self, device: Device, weights: SegmentationWeights) -> None:
        def upload(arrays: Iterable[Any]) -> list[DeviceArray]:
            return [device.upload(array) for array in arrays]

        *inner, last = weights.norms
        self.sinc = upload(packing.sinc(weights))
        self.norms = upload([*map(packing.norm_before_conv, inner), packing.norm(last)])
        self.convs = upload(map(packing.conv, weights.convs))
        self.inputs = [upload(packing.lstm_input(layer)) for layer in weights.lstm]
        self.recurrent = upload(map(packing.lstm_recurrent, weights.lstm))
        self.head = upload(packing.head(weights))


def largest_batch(device: Device) -> int:
    """Return how many windows the recurrence runs at once on this card, up to 512."""
    return min(512, BATCH_COLUMNS * max(1, device.multiprocessors // 2))


@dataclass(frozen=True)
class Chain:
    """The launches for a number of `windows`: the front end for each part of a batch, and then the back end for all."""

    device: Device
    weights: DeviceWeights
    work: Workspace
    windows: int

    def front(self, spans: DeviceArray, first: int) -> list[Stage]:
        """Return the stages that turn `spans` into `work.features[first:]`."""
        return [*self._unfold(spans), self._sinc(), self._conv(0), self._conv(1), self._normalize(first)]

    def back(self) -> list[Stage]:
        """Return the stages that turn `work.features` into `work.scores`."""
        stages = []
        for layer in range(len(self.weights.inputs)):
            stages += [self._project(layer), self._recur(layer)]
        return [*stages, self._classify()]

    def _unfold(self, spans: DeviceArray) -> Iterator[Stage]:
        work, grid = self.work, (UNFOLD_PARTS, self.windows)
        yield self._stage("unfold", "measure_windows", grid, 256, [spans, work.sums])
        arguments = [spans, work.sums, packing.EMPHASIS, work.emphasised, work.anchors]
        yield self._stage("unfold", "unfold", grid, 256, arguments)

    def _sinc(self) -> Stage:
        work = self.work
        arguments = [work.emphasised, work.anchors, *self.weights.sinc, work.pooled[0], work.moments[0]]
        return self._stage("sinc", "sinc_pool", (self._blocks(0), self.windows), 64, arguments)

    def _conv(self, index: int) -> Stage:
        name, work, made = ("conv_pool_first", "conv_pool_second")[index], self.work, index + 1
        arguments = [*self._normalised(index), self.weights.convs[index], work.pooled[made], work.moments[made]]
        return self._stage("conv_pool", name, (self._blocks(made), self.windows), 128, arguments)

    def _normalize(self, first: int) -> Stage:
        arguments = [*self._normalised(2), self.work.features[first:]]
        return self._stage("normalize", "normalize", (self._blocks(2), self.windows), 256, arguments)

    def _project(self, layer: int) -> Stage:
        name, source = ("project_states", self.work.states) if layer else ("project_features", self.work.features)
        arguments = [source, self.windows * WINDOW_FRAMES, *self.weights.inputs[layer], self.work.gates]
        shared_bytes = PROJECTION_STAGES * TILE_ROWS * (source.shape[-1] + 8) * 2
        return self._stage("lstm_input", name, (4, self._row_parts(4)), 256, arguments, shared_bytes)

    def _recur(self, layer: int) -> Stage:
        arguments = [self.work.gates, self.weights.recurrent[layer], self.work.states]
        if self.windows <= SINGLES_PER_MULTIPROCESSOR * self.device.multiprocessors:
            spread = 4 if self.device.arch >= 90 else 1
            return self._stage("lstm_single", "recur_single", (2 * spread, self.windows), 512 // spread, arguments)
        grid = 2, -(-self.windows // BATCH_COLUMNS)
        return self._stage("lstm_batch", "recur_batch", grid, 256, [*arguments, self.windows])

    def _classify(self) -> Stage:
        work = self.work
        arguments = [work.states, self.windows * WINDOW_FRAMES, *self.weights.head, work.log_probabilities, work.scores]
        return self._stage("classify", "classify", self._row_parts(1), 256, arguments)

    def _blocks(self, pooled: int) -> int:
        """Return how many blocks compute one window's `work.pooled[pooled]`."""
        return min(POOLED_PARTS[pooled], -(-BLOCKS_PER_MULTIPROCESSOR * self.device.multiprocessors // self.windows))

    def _normalised(self, pooled: int) -> list[Any]:
        """Return the arguments of a kernel that normalises `work.pooled[pooled]` as it reads it."""
        return [self.work.pooled[pooled], self.work.moments[pooled], POOLED_PARTS[pooled], self.weights.norms[pooled]]

    def _row_parts(self, blocks_per_part: int) -> int:
        """Return how many parts the batch's frames need, so that each multiprocessor gets one block."""
        tiles = -(-self.windows * WINDOW_FRAMES // TILE_ROWS)
        return min(tiles, max(1, self.device.multiprocessors // blocks_per_part))

    def _stage(self, file: str, name: str, grid: Shape, block: int, arguments: list[Any], shared: int = 0) -> Stage:
        kernel = self.device.kernel(file, name, shared, early=self.windows <= MOST_EARLY_WINDOWS)
        return Stage(name, partial(kernel, grid, block, *arguments))
