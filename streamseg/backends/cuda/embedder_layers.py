"""The layers that the embedders are made of. Each keeps its weights on the device, and queues its kernel when called.

Arrays are flat workspaces; the header of each kernel's file gives the shapes that it sees in them.
"""

import math

import numpy as np

from streamseg.backends.cuda.device import Device, DeviceArray
from streamseg.backends.cuda.embedder_layout import fragments
from streamseg.backends.cuda.packing import halves
from streamseg.models import filterbank
from streamseg.models.weights import Layer
from streamseg.timebase import Floats, Indices

FRAMES_PER_BLOCK = 8
"""A block of the kernels `fbank` and `stem` takes this many frames."""
WIDEST_MEL = 17


class Filterbank:
    """Computes the log-mel features of clips, with kernels/fbank.cu."""

    def __init__(self, device: Device, taper: str, gain: float) -> None:
        banks = filterbank.mel_banks()
        first_bins = np.minimum((banks > 0).argmax(1), banks.shape[1] - WIDEST_MEL)
        tables = (
            filterbank.taper(taper) * gain,
            np.exp(-2j * np.pi * np.arange(filterbank.FFT_SIZE) / filterbank.FFT_SIZE).astype(np.complex64),
            first_bins.astype(np.int32),
            np.take_along_axis(banks, first_bins[:, None] + np.arange(WIDEST_MEL), 1).T,
        )
        self._tables = device.upload(np.frombuffer(b"".join(table.tobytes() for table in tables), np.uint8))
        self._kernel = device.kernel("fbank", "fbank")

    def __call__(self, clips: Indices, features: DeviceArray, frames: int) -> None:
        grid = math.ceil(frames / FRAMES_PER_BLOCK), len(clips)
        self._kernel(grid, 32 * FRAMES_PER_BLOCK, clips, clips.shape[1], self._tables, features, frames)


class Stem:
    """Runs the first convolution, with kernels/stem.cu."""

    def __init__(self, device: Device, layer: Layer) -> None:
        self._weights = device.upload(np.vstack([layer.weight.T.reshape(9, -1), layer.bias]))
        self._kernel = device.kernel("stem", "stem", early=True)

    def __call__(self, features: DeviceArray, output: DeviceArray, clips: int, frames: int) -> None:
        grid = math.ceil(frames / FRAMES_PER_BLOCK), clips
        self._kernel(grid, 4 * filterbank.MEL_BINS, features, self._weights, output, frames)


class Convolution:
    """Runs a convolution of kernels/conv2d.cuh, in a shape that `file` defines.

    The input has `bands` bands, and `stride` is (mel, time). Without a shortcut, a `floor` may replace the ReLU's zero.
    """

    def __init__(
        self,
        device: Device,
        file: str,
        layer: Layer,
        bands: int,
        stride: tuple[int, int] = (1, 1),
        shortcut: Layer | None = None,
        floor: Floats | float = 0.0,
    ) -> None:
        self._outputs, channels = layer.weight.shape[:2]
        slices = channels // 32
        parts = [layer.weight]
        if shortcut:
            parts += [shortcut.weight, shortcut.weight - halves(shortcut.weight)]
        by_tap = [part.swapaxes(2, 3).reshape(self._outputs, slices, 32, -1).swapaxes(2, 3) for part in parts]
        self._weights = device.upload(fragments(np.concatenate(by_tap, 2).reshape(self._outputs, -1), 32))
        finish = layer.bias, shortcut.bias if shortcut else np.broadcast_to(floor, self._outputs)
        self._finish = device.upload(np.array(finish, np.float32))

        band_stride, self._time_stride = stride
        name = f"conv_{channels}_{bands}_{self._time_stride}_{band_stride}_{int(shortcut is not None)}"
        self._kernel = device.kernel(file, name, early=True)
        self.bands = bands // band_stride
        """The output has this many frequency bands."""
        self._warps = max(slices, 4)
        self._tile_pixels = (32 if stride == (1, 1) and slices <= 4 else 16) * self._warps // slices
        # Registers leave room for about eight warps on a multiprocessor.
        self._resident_blocks = max(device.multiprocessors * max(8 // self._warps, 1) // (self._outputs // 32), 1)

    def __call__(
        self,
        source: DeviceArray,
        output: DeviceArray,
        clips: int,
        frames: int,
        *,
        residual: DeviceArray = None,
        shortcut: DeviceArray = None,
        pitch: int = 0,
    ) -> int:
        """Return the output's frames. `pitch` spaces its pixels further apart than their channels."""
        output_frames = math.ceil(frames / self._time_stride)
        tiles = clips * math.ceil(output_frames * self.bands / self._tile_pixels)
        grid = min(tiles, self._resident_blocks), self._outputs // 32
        arrays = source, self._weights, self._finish, residual, output, shortcut
        self._kernel(grid, 32 * self._warps, *arrays, clips, frames, pitch or self._outputs)
        return output_frames


class Pooling:
    """Pools a clip's frames into statistics, with kernels/pooling.cu."""

    def __init__(self, device: Device, channels: int) -> None:
        self._channels = channels
        self._kernel = device.kernel("pooling", "pool_statistics", early=True)

    def __call__(
        self, source: DeviceArray, output: DeviceArray, clips: int, frames: int, pitch: int, mask: DeviceArray = None
    ) -> None:
        self._kernel((self._channels // 64, clips), 256, source, mask, output, frames, pitch)


class Projection:
    """Projects the statistics to an embedding, with kernels/projection.cu."""

    def __init__(self, device: Device, layer: Layer) -> None:
        self._outputs, self._inputs = layer.weight.shape
        self._weights, self._bias = device.upload(halves(layer.weight)), device.upload(layer.bias)
        self._kernel = device.kernel("projection", "project", early=True)

    def __call__(self, statistics: DeviceArray, output: DeviceArray, clips: int) -> None:
        grid = self._outputs // 8, math.ceil(clips / 16)
        self._kernel(grid, 1024, statistics, self._weights, self._bias, output, clips, self._inputs)
