"""Notices that the device cannot keep up with real time, so that new streams are refused until it can."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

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
COST_LOOKS = 40
LEAST_MEASURED_S = 4.0
"""What audio costs the CPU is measured over that many looks, if they saw this much of it."""
MOST_LOAD = 0.9
FEW_STREAMS = 3
"""So many are taken whatever the estimate, which other programs on the machine can inflate."""
IDLE_S = 3.0
logger = logging.getLogger("streamseg.server")


class _Sender(NamedTuple):
    received_s: float
    ahead_s: float
    heard_at: float


class Overload:
    """A stream is behind when its audio takes over half of `max_lag` to be decided: before any is skipped.

    One stream too many makes all of them skip, so a CPU also refuses the live stream that it expects to be that one.
    A GPU's cost for a stream falls as its batches grow, and cannot be foreseen in that way.
    """

    def __init__(self, max_lag_s: float, streams: Mapping[str, Stream], peers: Peers) -> None:
        self.since: float | None = None
        """When the present overload began."""
        self.behind = 0
        self.cpu_seconds = 0.0
        """Add the time of each batch on a CPU."""
        self._limit_s, self._streams, self._peers = max_lag_s / 2, streams, peers
        self._looks: deque[bool] = deque(maxlen=LOOKS_KEPT)
        self._costs: deque[tuple[float, float]] = deque(maxlen=COST_LOOKS)  # seconds of the CPU, and of audio
        self._senders: dict[Stream, _Sender] = {}
        self._looked_at = self._behind_at = time.monotonic()
        self._too_many = 0

    def check(self, *, live: bool) -> None:
        """Before a new stream. One that is not live gives way to the others if the device is short of time."""
        if self.since is not None:
            raise Refusal("overload", "The server is overloaded: it cannot keep up with its streams. Try again later.")
        if live and self._is_at_capacity():
            raise Refusal("overload", "One more live stream would overload the server's CPU. Try again later.")

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(LOOK_EVERY_S)
                self.look(time.monotonic())

        task = asyncio.create_task(watch())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def look(self, now: float) -> None:
        self._follow_senders(now)
        paced = [stream for stream, sender in self._senders.items() if sender.ahead_s <= MOST_AHEAD_S]
        self.behind = sum(stream.delay > self._limit_s for stream in paced)
        self._looks.append(self.behind > 0)
        if self.behind:
            self._behind_at, self._too_many = now, len(paced)
        calm_s = CALM_WITH_FEWER_S if len(paced) < self._too_many else CALM_S
        if self.since is None and sum(self._looks) >= LOOKS_BEHIND:
            self.since = now
            logger.warning(
                "Overloaded: %d of %d live streams are over %g s behind, so new streams are refused. "
                "Serve fewer (max_streams), give them a longer hop, or use a faster device.",
                self.behind,
                len(paced),
                self._limit_s,
            )
        elif self.since is not None and now - self._behind_at >= calm_s:
            logger.warning("The overload is over after %.0f s, and new streams are taken again.", now - self.since)
            self.since = None
            self._looks.clear()
        self._peers.set_count(Count.OVERLOADED, self.since is not None)
        self._peers.set_count(Count.STREAMS_BEHIND, self.behind)
        self._peers.set_count(Count.AT_CAPACITY, self.since is not None or self._is_at_capacity())

    def _follow_senders(self, now: float) -> None:
        allowed_s, self._looked_at = FASTEST_PACE * (now - self._looked_at), now
        before, self._senders, audio_s = self._senders, {}, 0.0
        for stream in self._streams.values():
            (earlier_s, ahead_s, heard_at), received_s = before.get(stream, (0.0, 0.0, now)), stream.received
            # A sender that is made to wait does not show its own pace. Live audio may only have come in a burst.
            if ahead_s <= MOST_AHEAD_S or (stream.live and not stream.delay):
                ahead_s = max(0.0, ahead_s + received_s - earlier_s - allowed_s)
            self._senders[stream] = _Sender(received_s, ahead_s, now if received_s > earlier_s else heard_at)
            audio_s += received_s - earlier_s
        self._costs.append((self.cpu_seconds, audio_s))
        self.cpu_seconds = 0.0

    def _is_at_capacity(self) -> bool:
        cpu_s, audio_s = sum(cpu_s for cpu_s, _ in self._costs), sum(audio_s for _, audio_s in self._costs)
        if not cpu_s or audio_s < LEAST_MEASURED_S:
            return False
        count = sum(map(self._needs_time, self._streams.values()))
        return count >= FEW_STREAMS and (count + 1) * cpu_s / audio_s > MOST_LOAD

    def _needs_time(self, stream: Stream) -> bool:
        """Whether it sends audio at the pace of real time, or is live and about to."""
        if not (sender := self._senders.get(stream)) or not (stream.live or sender.received_s):
            return stream.live
        return sender.ahead_s <= MOST_AHEAD_S and self._looked_at - sender.heard_at < IDLE_S and not stream.ended
