"""The meetings of running streams, and of those that have lately ended."""

import asyncio
import time
from typing import NamedTuple

from streamseg import MeetingRecorder

HISTORY_S = 86_400.0
WORD_BYTES = 16 << 20
"""About 100,000 words: ten hours of talk."""
KEPT_S = 3600.0
MOST_ENDED = 200


class Record(NamedTuple):
    started: float
    run: str
    recorder: MeetingRecorder


class Records:
    """By stream name. A new run replaces the last one's."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._ended: dict[str, asyncio.TimerHandle] = {}  # the oldest first

    def find(self, name: str) -> Record | None:
        return self._records.get(name)

    def start(self, name: str, run: str) -> MeetingRecorder:
        self.forget(name)
        record = self._records[name] = Record(time.time(), run, MeetingRecorder(HISTORY_S, word_bytes=WORD_BYTES))
        return record.recorder

    def end(self, name: str) -> None:
        self._ended[name] = asyncio.get_running_loop().call_later(KEPT_S, self.forget, name)
        if len(self._ended) > MOST_ENDED:
            self.forget(next(iter(self._ended)))

    def forget(self, name: str) -> None:
        if timer := self._ended.pop(name, None):
            timer.cancel()
        self._records.pop(name, None)
