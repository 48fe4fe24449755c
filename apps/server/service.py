"""What all routes share: the engine, the streams, the subscribers, the uploads' queues, and the way to stop."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from streamseg import (
    Engine,
    MqttSink,
    Settings,
    Subscription,
    printable,
)

from .admission.guards import Guard
from .admission.handshake import PendingHandshakes
from .admission.job_queue import JobQueue
from .admission.refusal import Refusal
from .admission.upload_space import UploadSpace
from .archive.archive import Archive
from .process.metrics import Metrics
from .process.peers import Count, Peers
from .streams.backlog import BacklogTotal
from .streams.recognition import Recognition
from .streams.registry import StreamRegistry

SUBSCRIBER_EVENTS = 16_384
PROBES_AT_ONCE = 4
"""This many uploads may be open at a time to have their length read."""
DRAIN_WAIT_S = 15.0
DELIVERY_WAIT_S = 3.0
DEVICE_FAILED = "The server's device has failed.", "Try again when it has restarted."
logger = logging.getLogger("streamseg.server")


class Service:
    """This holds the state of one server. The app's lifespan starts its engine."""

    def __init__(self, settings: Settings, peers: Peers) -> None:
        self.settings = settings
        self.peers = peers
        self.guard = Guard(settings)
        self.engine = Engine(settings)
        self.metrics = Metrics()
        self.recognition = Recognition(settings, peers, self.metrics)
        self.handshakes = PendingHandshakes()
        self.backlog_total = BacklogTotal()
        self.subscriptions: set[Subscription] = set()
        self.subscribers = 0
        self.uploads = UploadSpace()
        self.probing = asyncio.Semaphore(PROBES_AT_ONCE)
        self.upload_queue = JobQueue("uploads")
        self.conversions = JobQueue("meetings to convert")
        self.sources_up: dict[str, bool] = {}
        """This says whether audio comes from each configured source that has not ended."""
        self.archive = Archive(settings)
        self.sink: MqttSink | None = None
        self.streams = StreamRegistry(
            self.engine, peers, self.recognition, self.archive, self.metrics, self.check_running
        )
        self.overload = self.streams.overload
        self._stop_begun = asyncio.Event()
        self._draining: asyncio.Task[None] | None = None
        self._clients: set[asyncio.Future[None]] = set()

    @property
    def stopping(self) -> bool:
        return self._draining is not None

    def observe_batch(self, seconds: float, lag_s: float, windows: int, clips: int) -> None:
        self.metrics.observe_batch(seconds, lag_s, windows, clips)
        self.overload.add_batch(seconds, windows)

    def check_running(self) -> None:
        if self.engine.failure:
            raise Refusal("stopping", *DEVICE_FAILED)
        if self.stopping:
            raise Refusal("stopping", "The server is shutting down.", "Try again later.")

    async def refuse_when_stopping(self) -> None:
        await self._stop_begun.wait()
        self.check_running()

    @contextlib.contextmanager
    def subscribe(self, stream: str | None, *, counted: bool) -> Iterator[Subscription]:
        """Subscribe to events. A subscriber that belongs to another worker is counted by that worker."""
        self.check_running()
        limit = self.settings.max_subscribers
        if counted and self.peers.total(Count.SUBSCRIBERS) >= limit:
            raise Refusal("full", f"The server is full: max_subscribers is {limit}.", "Try again later.")
        with self.engine.subscribe(stream, limit=SUBSCRIBER_EVENTS) as subscription:
            self.subscriptions.add(subscription)
            self._count_subscribers(+counted)
            try:
                yield subscription
            finally:
                self.subscriptions.remove(subscription)
                self._count_subscribers(-counted)

    def _count_subscribers(self, change: int) -> None:
        self.subscribers += change
        self.peers.set_count(Count.SUBSCRIBERS, self.subscribers)

    def mark_source(self, name: str, up: bool | None) -> None:
        """Note whether a configured source gives audio. None is for one that has ended."""
        if up is None:
            self.sources_up.pop(name, None)
        else:
            self.sources_up[name] = up
        self.peers.set_count(Count.SOURCES, len(self.sources_up))
        self.peers.set_count(Count.SOURCES_DOWN, sum(not up for up in self.sources_up.values()))

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Wrap a client's whole connection in this, so that `drain` can wait for its last events and its close."""
        closed = asyncio.get_running_loop().create_future()
        self._clients.add(closed)
        try:
            yield
        finally:
            self._clients.remove(closed)
            closed.set_result(None)

    def count_refusal(self, refusal: Refusal, peer: str) -> None:
        self.metrics.refusals.labels(refusal.cause).inc()
        logger.warning("Refused a client at %s: %s", printable(peer), printable(refusal.loggable))

    async def drain(self) -> None:
        """Refuse newcomers, end every stream, and wait a limited time until the clients have their last events."""
        self._draining = self._draining or asyncio.create_task(self._drain())
        await asyncio.shield(self._draining)

    async def _drain(self) -> None:
        self._stop_begun.set()
        self.streams.end_all()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_WAIT_S):
                while self.peers.total(Count.STREAMS):  # Our clients may be reading another worker's streams.
                    await asyncio.sleep(0.01)
        for subscription in list(self.subscriptions):
            subscription.close()
        if self._clients:
            await asyncio.wait(self._clients, timeout=DELIVERY_WAIT_S)
