"""The disk and memory that a worker's uploads take together, from their first byte to their answer."""

import contextlib
from collections.abc import Iterator

from .refusal import Refusal

MAX_DISK_BYTES = 8 << 30
MAX_MEMORY_BYTES = 512 << 20
BUFFER_BYTES = 1 << 17
"""Every upload takes this much memory, which limits how many can be under way."""


class UploadSpace:
    """Bytes count as they arrive, so a sender that stalls keeps nobody out."""

    def __init__(self) -> None:
        self.disk = self.memory = self._count = 0

    def __len__(self) -> int:
        return self._count

    @contextlib.contextmanager
    def claim(self) -> "Iterator[Claim]":
        claim = Claim(self)
        claim.add(memory=BUFFER_BYTES)
        self._count += 1
        try:
            yield claim
        finally:
            self._count -= 1
            claim.add(disk=-claim.disk, memory=-claim.memory)


class Claim:
    """This is one upload's part of the space."""

    def __init__(self, space: UploadSpace) -> None:
        self._space = space
        self.disk = self.memory = 0

    def add(self, *, disk: int = 0, memory: int = 0) -> None:
        space = self._space
        if space.disk + disk > MAX_DISK_BYTES or space.memory + memory > MAX_MEMORY_BYTES:
            limits = f"{MAX_DISK_BYTES >> 30} GiB of files or {MAX_MEMORY_BYTES >> 20} MiB of memory"
            raise Refusal("full", f"The server is full: its uploads hold {limits}.", "Try again later.")
        for total in (self, space):
            total.disk += disk
            total.memory += memory
