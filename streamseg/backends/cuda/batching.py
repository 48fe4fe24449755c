"""Fits a call of any size to graphs and buffers of fixed sizes. It needs no GPU."""

from collections.abc import Iterator, Sequence

from streamseg.backends.base import Window, Write

MOST_WRITES = 2048
MOST_SAMPLES = 1 << 22
"""One message to the device holds at most this many writes and samples."""
PART_WINDOWS = 128
"""A larger batch goes to the device in parts, so that the host stages one while the device works on the one before."""


def batch_size(windows: int) -> int:
    """Round up to one of eight sizes per doubling, so that graphs are few and under an eighth of a batch is padding."""
    step = 1 << max(0, windows.bit_length() - 4)
    return -(-windows // step) * step


def writes_by_part(writes: Sequence[Write], windows: Sequence[Window]) -> Sequence[Sequence[Write]]:
    """Return the writes for each part of `windows`. A ring's writes go with its first window, if it has one."""
    if len(windows) <= PART_WINDOWS:
        return [writes]
    parts: list[list[Write]] = [[] for _ in range(0, len(windows), PART_WINDOWS)]
    firsts = {windows[index][0]: index for index in range(len(windows) - 1, -1, -1)}
    for write in writes:
        parts[firsts.get(write[0], 0) // PART_WINDOWS].append(write)
    return parts


def split_writes(writes: Sequence[Write]) -> Sequence[Sequence[Write]]:
    """Split `writes` into messages. A message is written in no order, so its writes to a ring must not overlap."""
    lengths = {ring: len(samples) for ring, _, samples in writes}
    if len(lengths) == len(writes) <= MOST_WRITES and sum(lengths.values()) <= MOST_SAMPLES:
        return [writes]
    messages: list[list[Write]] = [[]]
    ends: dict[int, int] = {}
    room = MOST_SAMPLES
    for write in _cut(writes):
        ring, position, samples = write
        if len(samples) > room or len(messages[-1]) == MOST_WRITES or ends.get(ring, position) != position:
            messages.append([])
            ends, room = {}, MOST_SAMPLES
        messages[-1].append(write)
        ends[ring] = position + len(samples)
        room -= len(samples)
    return messages


def _cut(writes: Sequence[Write]) -> Iterator[Write]:
    """Cut the audio into writes that each fit a message."""
    for write in writes:
        while len(write.samples) > MOST_SAMPLES:
            yield write._replace(samples=write.samples[:MOST_SAMPLES])
            write = Write(write.ring, write.position + MOST_SAMPLES, write.samples[MOST_SAMPLES:])
        yield write
