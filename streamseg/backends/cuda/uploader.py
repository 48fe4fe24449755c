"""Takes what a graph replay needs to the device, as one message: the windows to cut, the writes, and their samples."""

import struct
from collections.abc import Sequence

import numpy as np

from streamseg.backends.base import Window, Write
from streamseg.backends.cuda.batching import MOST_SAMPLES, MOST_WRITES, PART_WINDOWS, split_writes
from streamseg.backends.cuda.device import Device, DeviceArray
from streamseg.backends.cuda.rings import Rings

SPAN_WORDS, WRITE_WORDS = 4, 5
"""A `Span` (kernels/unfold.cu) and a `Write` (kernels/ring_write.cu) are this many 64-bit words long."""
MOST_BLOCKS = 64


class Uploader:
    """Sends messages. One for `size` windows holds `size` spans, the count of writes, the writes, and the samples."""

    def __init__(self, device: Device, rings: Rings) -> None:
        self._device, self._places = device, rings.places
        self._receive = device.kernel("receive", "receive")
        self._write = device.kernel("ring_write", "write_rings", early=True)
        words = SPAN_WORDS * PART_WINDOWS + 2 + WRITE_WORDS * MOST_WRITES + MOST_SAMPLES // 2
        self._length = device.pinned(1, np.int32)
        self._staged = device.pinned(2 * words, np.float32)
        self._floats = self._staged.data
        self.message: DeviceArray = device.zeros(words, np.int64)

    def stage(self, writes: Sequence[Write], windows: Sequence[Window], size: int) -> None:
        """Prepare the next launch's message, with empty windows up to `size`. The last launch must have ended.

        Writes that cannot share a message with the last of them are carried out at once.
        """
        *earlier, last = split_writes(writes)
        for message in earlier:
            self.write(message)
        self._fill(last, windows, size)

    def write(self, writes: Sequence[Write]) -> None:
        """Carry out `writes` at once, with no graph."""
        for message in split_writes(writes):
            self._fill(message, [], 0)
            self.launch(0)
            self._device.wait()

    def launch(self, size: int) -> None:
        """Queue the upload and the writes of whatever is staged when they run, for a part of `size`, or of none."""
        count = self.message[SPAN_WORDS * size :]
        blocks = min(size, MOST_BLOCKS) or MOST_BLOCKS
        self._receive(blocks, 512, self._length, self._staged, self.message)
        self._write((16, blocks), 256, count, count[1:], self.message)

    def _fill(self, writes: Sequence[Write], windows: Sequence[Window], size: int) -> None:
        head: list[int] = []
        places, floats = self._places, self._floats
        for ring, start, end in windows:
            head += places[ring]
            head += start, end
        head += [0] * (SPAN_WORDS * size - len(head))
        head.append(len(writes))
        end = 2 * (len(head) + WRITE_WORDS * len(writes))
        for ring, position, samples in writes:
            start, end = end, end + len(samples)
            head += places[ring]
            head += position, start, end - start
            # We copy through a memoryview, because NumPy would give up the GIL for each of hundreds of short copies.
            floats[start:end] = np.asarray(samples, np.float32)  # type: ignore[call-overload]
        struct.pack_into(f"{len(head)}q", floats, 0, *head)
        self._length[0] = -(-end // 4)
