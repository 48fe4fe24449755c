"""Recognises packets that were read before: on each reconnection FFmpeg starts a live playlist three segments back."""

from collections import OrderedDict

REMEMBERED_PACKETS = 8192
"""About three minutes of AAC at 48 kHz."""


class Repeats:
    """A sender that starts anew uses its timestamps again, so a packet is recognised by its bytes too."""

    def __init__(self) -> None:
        self._seen: OrderedDict[int, None] = OrderedDict()
        self._rejoining = False

    def rejoin(self) -> None:
        """Only the first packets after this can be repeats: within a connection, a jingle may well come twice."""
        self._rejoining = True

    def is_repeat(self, timestamp: int | None, data: bytes) -> bool:
        key = hash((timestamp, data))
        if self._rejoining and key in self._seen:
            return True
        self._rejoining = False
        self._seen[key] = None
        if len(self._seen) > REMEMBERED_PACKETS:
            self._seen.popitem(last=False)
        return False
