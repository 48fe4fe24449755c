"""Refuses new streams while the device cannot keep up with real time, and those for which a CPU has no time."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from ..process.peers import Count, Peers
from ..streams.session import Session
from .demand import Demand, Speed
from .refusal import Refusal

CHECK_EVERY_S = 0.25
CHECKS_KEPT = 12
CHECKS_BEHIND = 5
"""Overload begins when streams were behind at this many of the checks that are kept. One slow batch is not enough."""
CALM_S = 15.0
"""It ends when none has been behind for this long. Skipping audio brings a few calm seconds, and they do not count."""
CALM_WITH_FEWER_S = 3.0
"""It ends after this shorter calm if a stream has left meanwhile."""
FASTEST_PACE = 1.25
MOST_AHEAD_S = 1.5
"""A sender that is further ahead of `FASTEST_PACE` times real time is sending a recording."""
COST_CHECKS = 40
LEAST_MEASURED_WINDOWS = 16
"""The CPU's cost per window is measured only if the checks that are kept saw at least this many windows."""
MOST_LOAD = 0.9
FEW_STREAMS = 3
"""This many ordinary streams are admitted whatever the estimate, which other programs on the machine can inflate."""
IDLE_S = 3.0
logger = logging.getLogger("streamseg.server")


class _Sender(NamedTuple):
    received_s: float
    ahead_s: float
    received_at: float


class Overload:
    """A stream is behind when its audio takes over half of `max_lag` to be decided: before any is skipped.

    One stream too many makes others skip, so a CPU also refuses the live stream that it expects to be that one.
    A GPU's cost for a stream falls as its batches grow, and cannot be foreseen in that way.
    """

    def __init__(self, max_lag_s: float, streams: Mapping[str, Session], peers: Peers) -> None:
        self.since: float | None = None
        """The present overload began at this time."""
        self.behind = 0
        self.speed: Speed | None = None
        """This is measured at the start, and used when there has been no work lately. A GPU has none."""
        self._limit_s, self._streams, self._peers = max_lag_s / 2, streams, peers
        self._checks: deque[bool] = deque(maxlen=CHECKS_KEPT)
        self._cpu_s, self._windows = 0.0, 0  # These count from the last check.
        self._costs: deque[tuple[float, int]] = deque(maxlen=COST_CHECKS)
        self._window_s: float | None = None  # This is None unless it was measured lately.
        self._senders: dict[Session, _Sender] = {}
        self._checked_at = self._behind_at = time.monotonic()
        self._too_many = 0

    def add_batch(self, seconds: float, windows: int) -> None:
        if windows:
            self._cpu_s, self._windows = self._cpu_s + seconds, self._windows + windows

    def check(self) -> None:
        """Refuse a new stream during an overload."""
        if self.since is not None:
            raise Refusal(
                "overload", "The server is overloaded: it cannot keep up with its streams.", "Try again later."
            )

    def check_live(self, demand: Demand, instead_of: Session | None = None) -> None:
        """Refuse a live stream that the CPU has no time for. A stream that is not live gives way instead."""
        if instead_of and instead_of.stream.live and self._weight(demand) <= self._weight(instead_of.demand):
            return
        if (weight := self._weight(demand)) > (capacity := self._capacity()):
            cost = f"This stream costs as much as {weight:.0f}, and the CPU holds {capacity:.0f}."
            raise Refusal("overload", cost, "Use fewer channels, a longer hop, or no live=1.")
        if self._load(instead_of) + weight > capacity:
            raise Refusal("overload", "This live stream would overload the server's CPU.", "Try again later.")

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(CHECK_EVERY_S)
                self.update(time.monotonic())

        self._checked_at = time.monotonic()  # The time that loading took must not excuse a sender's pace.
        task = asyncio.create_task(watch())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def update(self, now: float) -> None:
        self._follow_senders(now)
        self._measure()
        paced = [
            session.stream
            for session, sender in self._senders.items()
            if sender.ahead_s <= MOST_AHEAD_S and not self._gives_way(session)
        ]
        self.behind = sum(stream.delay > self._limit_s for stream in paced)
        self._checks.append(self.behind > 0)
        if self.behind:
            self._behind_at, self._too_many = now, len(paced)
        calm_s = CALM_WITH_FEWER_S if len(paced) < self._too_many else CALM_S
        if self.since is None and sum(self._checks) >= CHECKS_BEHIND:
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
            self._checks.clear()
        self._peers.set_count(Count.OVERLOADED, self.since is not None)
        self._peers.set_count(Count.STREAMS_BEHIND, self.behind)
        self._peers.set_count(Count.AT_CAPACITY, self.since is not None or self._load() + 1 > self._capacity())

    def _follow_senders(self, now: float) -> None:
        allowed_s, self._checked_at = FASTEST_PACE * (now - self._checked_at), now
        before, self._senders = self._senders, {}
        for session in self._streams.values():
            stream = session.stream
            (earlier_s, ahead_s, received_at), received_s = before.get(session, (0.0, 0.0, now)), session.received_s
            # A sender that is made to wait does not show its own pace. Live audio may only have come in a burst.
            if ahead_s <= MOST_AHEAD_S or (stream.live and not stream.delay):
                ahead_s = max(0.0, ahead_s + received_s - earlier_s - allowed_s)
            self._senders[session] = _Sender(received_s, ahead_s, now if received_s > earlier_s else received_at)

    def _measure(self) -> None:
        self._costs.append((self._cpu_s, self._windows))
        self._cpu_s, self._windows = 0.0, 0
        cpu_s, windows = map(sum, zip(*self._costs, strict=True))
        self._window_s = cpu_s / windows if windows >= LEAST_MEASURED_WINDOWS else None

    def _capacity(self) -> float:
        """Return how many ordinary streams the CPU holds, each of one channel at the server's own hop."""
        if not self.speed or not (window_s := self._window_s or self.speed.window_s):
            return math.inf
        return max(FEW_STREAMS, MOST_LOAD * self.speed.hop_s / window_s)

    def _weight(self, demand: Demand) -> float:
        return demand.channels * (self.speed.hop_s / demand.hop_s if self.speed and demand.hop_s else 1.0)

    def _load(self, without: Session | None = None) -> float:
        return sum(
            self._weight(session.demand)
            for session in (self._streams.values() if self.speed else ())
            if session is not without and self._needs_time(session) and not self._gives_way(session)
        )

    def _gives_way(self, session: Session) -> bool:
        """A costly stream that is not live waits for the others, like a recording. It must not keep them out."""
        return not session.stream.live and self._weight(session.demand) > max(1.0, self._capacity() / 2)

    def _needs_time(self, session: Session) -> bool:
        """Return whether the stream sends audio at the pace of real time, or is live and about to."""
        stream = session.stream
        if not (sender := self._senders.get(session)) or not (stream.live or sender.received_s):
            return stream.live
        return sender.ahead_s <= MOST_AHEAD_S and self._checked_at - sender.received_at < IDLE_S and not stream.ended
