"""What all routes share: the engine, the streams and subscribers with their limits, and the way to stop."""

import asyncio
import contextlib
import functools
import hmac
import logging
from collections.abc import Iterator

import numpy as np

from streamseg import (
    AudioFormat,
    Engine,
    Event,
    Gap,
    MqttSink,
    Settings,
    SettingsError,
    StreamEnded,
    Subscription,
    printable,
)

from .admission.demand import Demand
from .admission.guards import Guard
from .admission.handshake import PendingGreetings
from .admission.job_queue import JobQueue
from .admission.overload import Overload
from .admission.upload_space import UploadSpace
from .process.peers import Count, Peers
from .protocols.codec import Codec, Start
from .recognition import Recognition
from .refusal import Refusal
from .routes.metrics import Metrics
from .streams.backlog import BacklogTotal
from .streams.connection import Connection
from .streams.records import Records
from .streams.session import ServedStream
from .streams.transcription import Transcription

UNSENT_EVENTS = 16_384
"""Room for a producer that sends half an hour of audio before it reads anything."""
SUBSCRIBER_EVENTS = 16_384
PROBES_AT_ONCE = 4
"""Uploads that are being opened to read their length."""
DRAIN_WAIT_S = 15.0
DELIVERY_WAIT_S = 3.0
LAST_WORDS_WAIT_S = 5.0
STANDING = "standing"
"""The protocol of the operator's own sources, which no estimate of the load refuses."""
DEVICE_FAILED = "The server's device has failed. Try again when it has restarted."
logger = logging.getLogger("streamseg.server")


class Service:
    """The state of one server. The app's lifespan starts its engine."""

    def __init__(self, settings: Settings, peers: Peers) -> None:
        self.settings = settings
        self.peers = peers
        self.guard = Guard(settings)
        self.engine = Engine(settings)
        self.recognition = Recognition(settings)
        self.greetings = PendingGreetings()
        self.backlog_total = BacklogTotal()
        self.streams: dict[str, ServedStream] = {}
        """Those that have not sent `stream_ended` yet."""
        self.overload = Overload(settings.max_lag, self.streams, peers)
        self.resumable: dict[str, ServedStream] = {}
        """Those that have a key. One that has ended stays until its producer has had its last events."""
        self.away: dict[str, asyncio.TimerHandle] = {}
        """The grace periods of the resumable streams that have no producer, the oldest first."""
        self.subscriptions: set[Subscription] = set()
        self.subscribers = 0
        self.uploads = UploadSpace()
        self.probing = asyncio.Semaphore(PROBES_AT_ONCE)
        self.recordings = JobQueue("uploads")
        self.conversions = JobQueue("meetings to convert")
        self.sources_up: dict[str, bool] = {}
        """Whether audio comes from each standing source that has not ended."""
        self.records = Records()
        self.reading_records = asyncio.Lock()
        """Held while a thread makes a meeting of a record. Many would crowd the loop out of the interpreter."""
        self.sink: MqttSink | None = None
        self.metrics = Metrics()
        self._channels = 0  # of all streams, as `max_streams` counts them
        self._stop_begun = asyncio.Event()
        self._draining: asyncio.Task[None] | None = None
        self._clients: set[asyncio.Future[None]] = set()

    @property
    def open_streams(self) -> int:
        return len(self.streams)

    @property
    def stopping(self) -> bool:
        return self._draining is not None

    def observe_batch(self, seconds: float, lag_s: float, windows: int, clips: int) -> None:
        self.metrics.observe_batch(seconds, lag_s, windows, clips)
        self.overload.add_batch(seconds, windows)

    def check_running(self) -> None:
        if self.engine.failure:
            raise Refusal("stopping", DEVICE_FAILED)
        if self.stopping:
            raise Refusal("stopping", "The server is shutting down. Try again later.")

    async def refuse_when_stopping(self) -> None:
        await self._stop_begun.wait()
        self.check_running()

    async def open(self, name: str, start: Start, protocol: str, *, sends_events: bool = False) -> ServedStream:
        """Start a stream. One whose producer has gone gives up its name or its place to it."""
        format, old = start.format or AudioFormat(), self.streams.get(name)
        raw_format = None if format.encoding == "container" else format
        demand = Demand(format.channels if raw_format and format.split_channels else 1, start.tuning.get("hop"))
        # These come first, or a request that is refused would have replaced a dropped stream.
        self.overload.check()
        if start.live and protocol != STANDING:
            self.overload.check_live(demand, instead_of=old)
        if start.transcribe:
            self.recognition.check_room(0 if old and old.transcription else 1)
        while leaving := self._make_room(name, demand.channels):
            await leaving.finished.wait()
        transcription = Transcription(self.recognition, start.transcribe) if start.transcribe else None
        if not self.peers.claim(name):
            raise _in_use(name)
        events = self.engine.subscribe(name, limit=UNSENT_EVENTS) if sends_events else None

        def on_audio(start_s: float, samples: np.ndarray) -> None:
            served.add_audio(start_s, samples)

        try:
            stream = self.engine.open(name, format=raw_format, live=start.live, on_audio=on_audio, **start.tuning)
        except SettingsError as error:
            if events is not None:
                events.close()
            self._release_name(name)
            raise Refusal("query", str(error)) from None
        stream.events.close()  # unlike a subscription, these would hold the stream back while they are not read
        recorder = self.records.start(name, stream.run)
        served = self.streams[name] = ServedStream(stream, format, demand, start.key, events, recorder, transcription)
        stream.on_event = functools.partial(self._see, served)
        if start.key:
            self.resumable[name] = served
        if start.temporary and self.sink:
            self.sink.skip_device(stream)
        self._count_channels(demand.channels)
        self.metrics.started.labels(protocol).inc()
        logger.info("Stream %s started (%s)", name, protocol)
        return served

    def admit_channels(self, served: ServedStream, channels: int) -> None:
        """Count a running stream by the channels that it turns out to have, or refuse them."""
        if (more := channels - served.demand.channels) > 0:
            if self.peers.total(Count.STREAMS) + more > self.settings.max_streams:
                raise self._full(channels)
            if served.stream.live:
                self.overload.check_live(served.demand._replace(channels=channels), instead_of=served)
        self.set_channels(served, channels)

    def set_channels(self, served: ServedStream, channels: int) -> None:
        if not served.finished.is_set() and channels > served.demand.channels:
            self._count_channels(channels - served.demand.channels)
            served.demand = served.demand._replace(channels=channels)

    def _count_channels(self, change: int) -> None:
        self._channels += change
        self.peers.set_count(Count.STREAMS, self._channels)

    def _full(self, channels: int) -> Refusal:
        if channels > (limit := self.settings.max_streams):
            return Refusal("query", f"Each split channel counts as a stream, and max_streams is {limit}. Send fewer.")
        return Refusal("full", f"The server is full: max_streams is {limit}. Try again later.")

    def _make_room(self, name: str, channels: int) -> ServedStream | None:
        """The stream whose end `name` has to wait for, if any."""
        self.check_running()
        if (old := self.resumable.get(name)) and (old.producer is None or old.producer.gone):
            self.abandon(old, "replaced")
        if holder := self.streams.get(name):
            if holder.stream.ended:
                return holder
            raise _in_use(name)
        if (lacking := self.peers.total(Count.STREAMS) + channels - self.settings.max_streams) <= 0:
            return None
        leaving = [served for served in self.streams.values() if served.stream.ended]
        leaving += [served for served in self._absent() if not served.stream.ended]
        if sum(served.demand.channels for served in leaving) < lacking:
            raise self._full(channels)
        if not leaving[0].stream.ended:
            self.abandon(leaving[0], "disconnected")
        return leaving[0]

    def _see(self, served: ServedStream, event: Event) -> None:
        served.recorder.add(event)
        if served.transcription:
            served.transcription.see(event)
        if served.on_event:
            try:
                served.on_event(event)
            except Exception:  # the engine would stop calling us, and the stream's place would never be given back
                logger.exception("Stream %s has lost its captions", event.stream)
                served.on_event = None
        if type(event) is Gap:
            self.metrics.gaps.inc()
            self.metrics.gap_seconds.inc(event.end - event.start)
        elif type(event) is StreamEnded:
            logger.info("Stream %s ended after %.1f s of audio (%s)", event.stream, event.duration, event.reason)
            served.finished.set()
            del self.streams[event.stream]
            if served.transcription and not served.captions:  # it was for its client alone
                self.records.forget(event.stream)
            else:
                self.records.end(event.stream)
            self._count_channels(-served.demand.channels)
            self._release_name(event.stream)

    async def attach(
        self, producer: Connection, name: str, start: Start, codec: Codec
    ) -> tuple[ServedStream, asyncio.Event]:
        """Open or resume a stream for `producer`. The event is set when another connection resumes it."""
        if start.resume_after is None:
            served = await self.open(name, start, codec.protocol, sends_events=codec.sends_events)
            return served, await served.attach(producer)
        self.check_running()
        found, offer = self.resumable.get(name), (start.key or "").encode(errors="replace")
        if not (found and found.key and hmac.compare_digest(offer, found.key.encode())):
            wrong = "The resume key is wrong, or its grace period is over."
            raise Refusal("resume", f"{wrong} Connect without it to start anew.")
        if not -1 <= start.resume_after <= (most := found.last_sent.seq):
            raise Refusal("query", f"after is {start.resume_after}. Give the last seq that you got, at most {most}.")
        if start.format not in (None, found.format):
            raise Refusal("query", "A run keeps its audio format. Resume with the encoding, rate and channels it had.")
        taken_over = await found.attach(producer)
        if not found.key:
            found.detach()
            raise Refusal("resume", "That run is over. Connect without resume to start a new one.")
        self._stop_waiting(name)
        return found, taken_over

    def detach(self, served: ServedStream, reason: str) -> None:
        """Its connection is over. Wait for a resume if one is possible, or else end it for `reason`."""
        served.detach()
        name, grace_s = served.stream.name, self.settings.resume_grace
        if self.resumable.get(name) is not served or self.stopping:
            self.abandon(served, reason)
            return
        if len(self.away) >= self.settings.max_streams:  # which does not count those that have ended
            self.abandon(min(self._absent(), key=lambda other: not other.stream.ended), "disconnected")
        notice = f"The producer has dropped. It can resume within {grace_s:g} s."
        served.stream.warn("producer_lost", notice, outage=True)
        self.away[name] = asyncio.get_running_loop().call_later(grace_s, self.abandon, served, "disconnected")

    def abandon(self, served: ServedStream, reason: str) -> None:
        """End a stream, if it still runs, and forget its key and its unsent events."""
        name, served.key = served.stream.name, None
        if self.resumable.get(name) is served:
            del self.resumable[name]
            self._stop_waiting(name)
            self._release_name(name)
        if served.events is not None:
            served.events.close()
        served.stream.end(reason)

    def _absent(self) -> list[ServedStream]:
        return [self.resumable[name] for name in self.away]

    def _stop_waiting(self, name: str) -> None:
        if timer := self.away.pop(name, None):
            timer.cancel()

    def _release_name(self, name: str) -> None:
        if name not in self.streams and name not in self.resumable:
            self.peers.release(name)

    @contextlib.contextmanager
    def subscribe(self, stream: str | None, *, counted: bool) -> Iterator[Subscription]:
        """Another worker's subscriber is counted there."""
        self.check_running()
        limit = self.settings.max_subscribers
        if counted and self.peers.total(Count.SUBSCRIBERS) >= limit:
            raise Refusal("full", f"The server is full: max_subscribers is {limit}. Try again later.")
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
        """Note whether a standing source gives audio. None is for one that has ended."""
        if up is None:
            self.sources_up.pop(name, None)
        else:
            self.sources_up[name] = up
        self.peers.set_count(Count.SOURCES, len(self.sources_up))
        self.peers.set_count(Count.SOURCES_DOWN, sum(not up for up in self.sources_up.values()))

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Around a client's whole connection, so that `drain` can wait for its last events and its close."""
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
        for served in self._absent():
            self.abandon(served, "shutdown")
        for served in list(self.streams.values()):
            served.end("shutdown", within_s=LAST_WORDS_WAIT_S)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_WAIT_S):
                while self.peers.total(Count.STREAMS):  # our clients may be reading another worker's streams
                    await asyncio.sleep(0.01)
        for subscription in list(self.subscriptions):
            subscription.close()
        if self._clients:
            await asyncio.wait(self._clients, timeout=DELIVERY_WAIT_S)


def _in_use(name: str) -> Refusal:
    return Refusal("name", f"The stream {name} is in use. Choose another name, or resume with its key.")
