"""The streams of one worker by name: opening, resuming and ending them, within the server's limits."""

import asyncio
import functools
import hmac
import logging
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from streamseg import AudioFormat, Engine, Event, Gap, SettingsError, Stream, StreamEnded

from ..admission.demand import Demand
from ..admission.overload import Overload
from ..admission.refusal import Refusal
from ..archive.archive import Archive
from ..process.metrics import Metrics
from ..process.peers import Count, Peers
from ..protocols.codec import Codec, Start
from .captions import caption_publisher
from .connection import Connection
from .recognition import Recognition
from .session import Session

UNSENT_EVENTS = 16_384
"""This leaves room for a producer that sends half an hour of audio before it reads anything."""
LAST_WORDS_WAIT_S = 5.0
LONGEST_RESUMED_GAP_S = 3600.0
CONFIGURED = "standing"
"""The operator's own sources have this protocol, and no estimate of the load refuses them."""
logger = logging.getLogger("streamseg.server")


class StreamRegistry(Mapping[str, Session]):
    """It maps names to the streams that have not sent `stream_ended` yet.

    `check_running` raises a `Refusal` once the server takes no more streams.
    """

    def __init__(
        self,
        engine: Engine,
        peers: Peers,
        recognition: Recognition,
        archive: Archive,
        metrics: Metrics,
        check_running: Callable[[], None],
    ) -> None:
        self._engine, self._settings, self._peers = engine, engine.settings, peers
        self._recognition, self._archive, self._metrics = recognition, archive, metrics
        self._check_running = check_running
        self._running: dict[str, Session] = {}
        self._channels = 0  # `max_streams` counts each split channel as a stream.
        self._ending = False
        self.overload = Overload(engine.settings.max_lag, self._running, peers)
        self.resumable: dict[str, Session] = {}
        """These streams have a key. One that has ended stays until its producer has had its last events."""
        self.away: dict[str, asyncio.TimerHandle] = {}
        """These are the grace periods of the resumable streams that have no producer, the oldest first."""
        self.on_temporary: Callable[[Stream], None] = lambda _: None
        """This is called with each new stream whose name will not come again."""

    def __getitem__(self, name: str) -> Session:
        return self._running[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._running)

    def __len__(self) -> int:
        return len(self._running)

    async def open(self, name: str, start: Start, protocol: str, *, sends_events: bool = False) -> Session:
        """Start a stream. One whose producer has gone gives up its name or its place to it."""
        format, old = start.format or AudioFormat(), self.get(name)
        raw_format = None if format.encoding == "container" else format
        demand = Demand(format.channels if raw_format and format.split_channels else 1, start.tuning.get("hop"))
        # These come first, or a request that is refused would have replaced a dropped stream.
        if protocol != CONFIGURED:
            self.overload.check()
            if start.live:
                self.overload.check_live(demand, instead_of=old)
        if start.transcribe:
            self._recognition.check_room(demand.channels, instead_of=old.transcription if old else None)
        while leaving := self._make_room(name, demand.channels):
            await leaving.finished.wait()
        if start.transcribe:
            self._recognition.check_room(demand.channels)
        if not self._peers.claim(name):
            raise _in_use(name)
        events = self._engine.subscribe(name, limit=UNSENT_EVENTS) if sends_events else None

        def on_audio(start_s: float, samples: np.ndarray) -> None:
            session.add_audio(start_s, samples)

        try:
            stream = self._engine.open(name, format=raw_format, live=start.live, on_audio=on_audio, **start.tuning)
        except SettingsError as error:
            if events is not None:
                events.close()
            self._release_name(name)
            raise Refusal.of("query", error) from None
        stream.events.close()  # Unlike a subscription, these would hold the stream back while they are not read.
        record = self._archive.start(stream, stored=start.stored, keep=start.keep, sound=start.record)
        transcription = self._recognition.start(stream, start.transcribe) if start.transcribe else None
        if transcription and start.transcribe and start.transcribe.captions:
            transcription.readers.append(caption_publisher(stream, record.add_words))
        session = self._running[name] = Session(stream, format, demand, start.key, events, record, transcription)
        stream.on_event = functools.partial(self._see, session)
        if start.key:
            self.resumable[name] = session
        if start.temporary:
            self.on_temporary(stream)
        self._count_channels(demand.channels)
        self._metrics.started.labels(protocol).inc()
        logger.info("Stream %s started (%s)", name, protocol)
        return session

    def admit_channels(self, session: Session, channels: int) -> None:
        """Count a running stream by the channels that it turns out to have, or refuse them."""
        if (more := channels - session.demand.channels) > 0:
            if self._peers.total(Count.STREAMS) + more > self._settings.max_streams:
                raise self._full(channels)
            if session.transcription:
                self._recognition.check_room(channels, instead_of=session.transcription)
            if session.stream.live:
                self.overload.check_live(session.demand._replace(channels=channels), instead_of=session)
        self.set_channels(session, channels)

    def set_channels(self, session: Session, channels: int) -> None:
        if not session.finished.is_set() and channels > session.demand.channels:
            self._count_channels(channels - session.demand.channels)
            session.demand = session.demand._replace(channels=channels)

    def _count_channels(self, change: int) -> None:
        self._channels += change
        self._peers.set_count(Count.STREAMS, self._channels)

    def _full(self, channels: int) -> Refusal:
        if channels > (limit := self._settings.max_streams):
            return Refusal(
                "query", f"Each split channel counts as a stream, and max_streams is {limit}.", "Send fewer."
            )
        return Refusal("full", f"The server is full: max_streams is {limit}.", "Try again later.")

    def _make_room(self, name: str, channels: int) -> Session | None:
        """Return the stream whose end `name` has to wait for, if any."""
        self._check_running()
        if (old := self.resumable.get(name)) and (old.producer is None or old.producer.gone):
            self.abandon(old, "replaced")
        if holder := self.get(name):
            if holder.stream.ended:
                return holder
            raise _in_use(name)
        if (lacking := self._peers.total(Count.STREAMS) + channels - self._settings.max_streams) <= 0:
            return None
        leaving = [session for session in self.values() if session.stream.ended]
        leaving += [session for session in self._absent() if not session.stream.ended]
        if sum(session.demand.channels for session in leaving) < lacking:
            raise self._full(channels)
        if not leaving[0].stream.ended:
            self.abandon(leaving[0], "disconnected")
        return leaving[0]

    def _see(self, session: Session, event: Event) -> None:
        session.record.add(event)
        if session.transcription:
            session.transcription.see(event)
        if session.on_event:
            try:
                session.on_event(event)
            except Exception:  # The engine would stop calling us, and the stream's place would never be given back.
                logger.exception("Stream %s has lost its captions", event.stream)
                session.on_event = None
        if type(event) is Gap:
            self._metrics.gaps.inc()
            self._metrics.gap_seconds.inc(event.end - event.start)
        elif type(event) is StreamEnded:
            logger.info("Stream %s ended after %.1f s of audio (%s)", event.stream, event.duration, event.reason)
            if session.transcription:
                self._recognition.end(session.transcription)
            session.finished.set()
            del self._running[event.stream]
            self._count_channels(-session.demand.channels)
            self._release_name(event.stream)

    async def attach(
        self, producer: Connection, name: str, start: Start, codec: Codec
    ) -> tuple[Session, asyncio.Event]:
        """Open or resume a stream for `producer`. The event is set when another connection resumes it."""
        if start.resume_after is None:
            session = await self.open(name, start, codec.protocol, sends_events=codec.sends_events)
            return session, await session.attach(producer)
        self._check_running()
        found, offer = self.resumable.get(name), (start.key or "").encode(errors="replace")
        if not (found and found.key and hmac.compare_digest(offer, found.key.encode())):
            wrong = "The resume key is wrong, or its grace period is over."
            raise Refusal("resume", wrong, "Connect without it to start anew.")
        if not -1 <= start.resume_after <= (most := found.last_sent.seq):
            raise Refusal(
                "query", f"after is {start.resume_after}.", f"Give the last seq that you got, at most {most}."
            )
        if start.format not in (None, found.format):
            raise Refusal(
                "query", "A run keeps its audio format.", "Resume with the encoding, rate and channels it had."
            )
        if start.resume_from_s is not None:
            if found.is_container:
                raise Refusal("query", "from needs headerless audio.", "Resume a container without it.")
            if not 0 <= start.resume_from_s <= found.stream.received + LONGEST_RESUMED_GAP_S:
                remedy = "Give the stream's time, in seconds, of the first sample that you will send."
                raise Refusal("query", f"from is {start.resume_from_s:g}.", remedy)
        taken_over = await found.attach(producer)
        if not found.key:
            found.detach()
            raise Refusal("resume", "That run is over.", "Connect without resume to start a new one.")
        self._stop_waiting(name)
        return found, taken_over

    def detach(self, session: Session, reason: str) -> None:
        """Handle the end of a connection.

        The session waits for a resume if one is possible, or else ends for `reason`.
        """
        session.detach()
        name, grace_s = session.stream.name, self._settings.resume_grace
        if self.resumable.get(name) is not session or self._ending:
            self.abandon(session, reason)
            return
        if len(self.away) >= self._settings.max_streams:  # That limit leaves out streams that have ended.
            self.abandon(min(self._absent(), key=lambda other: not other.stream.ended), "disconnected")
        notice = f"The producer has dropped. It can resume within {grace_s:g} s."
        session.stream.warn("producer_lost", notice, outage=True)
        self.away[name] = asyncio.get_running_loop().call_later(grace_s, self.abandon, session, "disconnected")

    def abandon(self, session: Session, reason: str) -> None:
        """End a stream, if it still runs, and forget its key and its unsent events."""
        name, session.key = session.stream.name, None
        if self.resumable.get(name) is session:
            del self.resumable[name]
            self._stop_waiting(name)
            self._release_name(name)
        if session.events is not None:
            session.events.close()
        session.stream.end(reason)

    def end_all(self) -> None:
        """End every stream for a shutdown, and wait for no more resumes."""
        self._ending = True
        for session in self._absent():
            self.abandon(session, "shutdown")
        for session in list(self.values()):
            session.end("shutdown", within_s=LAST_WORDS_WAIT_S)

    def _absent(self) -> list[Session]:
        return [self.resumable[name] for name in self.away]

    def _stop_waiting(self, name: str) -> None:
        if timer := self.away.pop(name, None):
            timer.cancel()

    def _release_name(self, name: str) -> None:
        if name not in self and name not in self.resumable:
            self._peers.release(name)


def _in_use(name: str) -> Refusal:
    return Refusal("name", f"The stream {name} is in use.", "Choose another name, or resume with its key.")
