"""Notices that the device cannot keep up with real time, so that new streams are refused until it can."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping

from streamseg import Stream

from .peers import Count, Peers
from .refusal import Refusal

LOOK_EVERY_S = 0.25
LOOKS_KEPT = 12
LOOKS_BEHIND = 5
"""Overload begins when streams were behind at this many of the looks that are kept. One slow batch is not enough."""
CALM_S = 15.0
"""It ends when none has been behind for this long. Skipping audio brings a few calm seconds, and they do not count."""
CALM_WITH_FEWER_S = 3.0
"""The same once a stream has left."""
FASTEST_PACE = 1.25
MOST_AHEAD_S = 1.5
"""A sender that is further ahead of `FASTEST_PACE` times real time is sending a recording."""
logger = logging.getLogger("streamseg.server")


class Overload:
    """A stream is behind when its audio takes over half of `max_lag` to be decided: before any is skipped."""

    def __init__(self, max_lag_s: float, peers: Peers) -> None:
        self.since: float | None = None
        """When the present overload began."""
        self.behind = 0
        self._limit_s, self._peers = max_lag_s / 2, peers
        self._looks: deque[bool] = deque(maxlen=LOOKS_KEPT)
        self._senders: dict[Stream, tuple[float, float]] = {}  # seconds received, and seconds ahead
        self._looked_at = self._behind_at = time.monotonic()
        self._too_many = 0

    def check(self) -> None:
        if self.since is not None:
            raise Refusal("overload", "The server is overloaded: it cannot keep up with its streams. Try again later.")

    @contextlib.asynccontextmanager
    async def watching(self, streams: Mapping[str, Stream]) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(LOOK_EVERY_S)
                self.look(streams.values(), time.monotonic())

        task = asyncio.create_task(watch())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def look(self, streams: Iterable[Stream], now: float) -> None:
        live = self._real_time(streams, now)
        self.behind = sum(stream.delay > self._limit_s for stream in live)
        self._looks.append(self.behind > 0)
        if self.behind:
            self._behind_at, self._too_many = now, len(live)
        calm_s = CALM_WITH_FEWER_S if len(live) < self._too_many else CALM_S
        if self.since is None and sum(self._looks) >= LOOKS_BEHIND:
            self.since = now
            logger.warning(
                "Overloaded: %d of %d live streams are over %g s behind, so new streams are refused. "
                "Serve fewer (max_streams), give them a longer hop, or use a faster device.",
                self.behind,
                len(live),
                self._limit_s,
            )
        elif self.since is not None and now - self._behind_at >= calm_s:
            logger.warning("The overload is over after %.0f s, and new streams are taken again.", now - self.since)
            self.since = None
            self._looks.clear()
        self._peers.set_count(Count.OVERLOADED, self.since is not None)
        self._peers.set_count(Count.STREAMS_BEHIND, self.behind)

    def _real_time(self, streams: Iterable[Stream], now: float) -> list[Stream]:
        """Those whose senders keep to the pace of real time. The others make their own audio wait."""
        allowed_s, self._looked_at = FASTEST_PACE * (now - self._looked_at), now
        before, self._senders = self._senders, {}
        for stream in streams:
            (earlier_s, ahead_s), received_s = before.get(stream, (0.0, 0.0)), stream.received
            if stream.live or ahead_s <= MOST_AHEAD_S:  # once a sender is made to wait, its own pace does not show
                ahead_s = max(0.0, ahead_s + received_s - earlier_s - allowed_s)
            self._senders[stream] = received_s, ahead_s
        return [stream for stream, (_, ahead_s) in self._senders.items() if ahead_s <= MOST_AHEAD_S]
