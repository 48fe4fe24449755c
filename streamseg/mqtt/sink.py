"""Publishes every stream of an engine to an MQTT broker, and keeps its events while the broker is away."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from typing import Self

from msgspec.structs import replace
from paho.mqtt.client import topic_matches_sub

from streamseg.engine.engine import Engine
from streamseg.engine.stream import Stream
from streamseg.errors import BrokerError, StreamsegError
from streamseg.meeting.events import CaptionDraft, Event, Frames, State, StreamEnded
from streamseg.mqtt import home_assistant
from streamseg.mqtt.broker import Broker, BrokerRefused, Link
from streamseg.mqtt.outbox import Message, Outbox
from streamseg.mqtt.topics import OFFLINE, ONLINE, message_of, state_topic, status_topic, voice_topic
from streamseg.mqtt.voice_topics import VoiceTopics
from streamseg.mqtt.watch import watch
from streamseg.settings import Settings

RECONNECT_GRACE_S = 2.0
"""After an outage the backlog is held this long, so that subscribers can reconnect first."""
FLUSH_S = 5.0
GIVE_UP_S = 30.0
HOLD_BACK_MESSAGES = 10_000
WAITING_EVENTS = 16_384
"""This is the subscription's limit. It fills only with `wait`, while HOLD_BACK_MESSAGES are in the outbox."""
BEHIND_MESSAGES = 4096
"""When this many messages are in the outbox, provisional frames are not sent."""
ENDED_STREAMS = 1000

_log = logging.getLogger("streamseg.mqtt")


class MqttSink:
    """Publishes as `engine.settings` say, for as long as its `async with` lasts.

    Entering raises BrokerError if the broker refuses us; one that is merely down is waited for, while events are
    buffered. With `wait`, a full buffer holds back streams that are not live instead of dropping, and a broker that
    takes nothing for 30 s ends them, and raises BrokerError on leaving.

    With `hold_ends`, each `stream_ended` waits until the sink is left, so that `publish` can still add to its run.
    """

    def __init__(self, engine: Engine, *, wait: bool = False, hold_ends: bool = False) -> None:
        self.undelivered = False
        """After the `async with`, this says whether messages were left that the broker had not taken."""
        self._hold_ends = hold_ends
        self._held_by_run: dict[str, list[Event]] = {}
        self._engine, self._wait, self._settings = engine, wait, engine.settings
        self._broker = Broker(self._settings)
        self._prefix = self._settings.mqtt_prefix
        self._status = status_topic(self._prefix, engine.node)
        self._outbox = Outbox()
        self._voices = VoiceTopics(self._settings, self._put)
        self._household = self._voices.household
        self._running: dict[str, State] = {}
        self._ended: dict[str, State] = {}
        self._deviceless_runs: set[str] = set()
        self._online = self._interrupted = False
        self._outage: BrokerError | None = None
        self._failure: BrokerError | None = None
        self._progress_at = time.monotonic()
        self._wake_publisher, self._first_try_over = asyncio.Event(), asyncio.Event()

    @staticmethod
    def watch(settings: Settings, stream: str | None = None) -> AsyncGenerator[Event]:
        """The events on the broker, of one stream or all: the retained states first.

        It adds warnings of its own: `disconnected`, `connected` and `node_offline`. Only a refusal at the start raises.
        """
        return watch(settings, stream)

    @staticmethod
    async def check(settings: Settings) -> str:
        """Connect once, and publish nothing. Returns the broker's URL without credentials, or raises with a remedy."""
        broker = Broker(settings)
        async with broker.connect():
            return broker.label

    async def publish(self, stream: Stream, event: Event) -> None:
        """Work as `stream.publish` does.

        With `hold_ends`, it also works once the stream has ended, as a late caption needs.
        """
        if not (self._hold_ends and stream.state.ended):
            stream.publish(event)
            return
        while self._events and not self._collector.done():
            await asyncio.sleep(0.01)
        while stream.run not in self._held_by_run and not self._collector.done():
            await asyncio.sleep(0.01)
        if held := self._held_by_run.get(stream.run):
            self._accept(replace(event, stream=stream.name, run=stream.run, seq=held[0].seq))
            held[:] = [replace(last, seq=last.seq + 1) for last in held]
            self._wake_publisher.set()

    def skip_device(self, stream: Stream) -> None:
        """Give Home Assistant no device for a stream whose name will not come again. Call it right after `open`."""
        self._deviceless_runs.add(stream.run)

    async def __aenter__(self) -> Self:
        await self._voices.read_store()
        self._follower = asyncio.create_task(self._voices.follow_store(), name="streamseg-mqtt-voices")
        self._events = self._engine.subscribe(limit=WAITING_EVENTS, wait=self._wait, states=True)
        self._collector = asyncio.create_task(self._collect(), name="streamseg-mqtt-collect")
        self._publisher = asyncio.create_task(self._stay_connected(), name="streamseg-mqtt-publish")
        self._publisher.add_done_callback(lambda _: self._first_try_over.set())
        try:
            await self._first_try_over.wait()
            if isinstance(self._outage, BrokerRefused):
                raise self._outage
        except BaseException:
            await self._stop()
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._failure is None:
                await self._flush(lossless=self._wait and kind is None)
        finally:
            await self._stop()
        if self._failure is not None and (kind is None or issubclass(kind, StreamsegError)):
            raise self._failure  # This is why a writer found its stream ended.
        if self._outbox or self._collector.cancelled():
            self.undelivered = True
            if self._wait and kind is None:
                raise self._undelivered()
            _log.error("%s", self._undelivered())

    async def _flush(self, *, lossless: bool) -> None:
        """Publish what is left and then `offline`, for as long as the broker keeps taking messages."""
        while any(stream.ended for stream in self._engine.streams.values()):  # Their last events are to come.
            await asyncio.sleep(0.01)
        self._events.close()
        self._collector.add_done_callback(lambda _: self._wake_publisher.set())
        earliest = time.monotonic() + FLUSH_S
        while not self._publisher.done() and (self._outbox or self._online or not self._collector.done()):
            limit_s = GIVE_UP_S if lossless and not self._interrupted else FLUSH_S
            if time.monotonic() > max(earliest, self._progress_at + limit_s):
                break
            await asyncio.wait([self._publisher], timeout=0.1)

    async def _stop(self) -> None:
        self._events.close()
        tasks = (self._collector, self._publisher, self._follower)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        for task in tasks:
            if not task.cancelled():
                task.result()

    def _undelivered(self) -> BrokerError:
        cause = self._outage or f"The broker {self._broker.label} does not answer. Check that it runs."
        return BrokerError(f"At least {len(self._outbox) + len(self._events)} messages were not published. {cause}")

    async def _collect(self) -> None:
        while events := await self._events.batch():
            if not self._outbox:
                self._progress_at = time.monotonic()
            for event in events:
                if self._wait and len(self._outbox) >= HOLD_BACK_MESSAGES and not await self._wait_for_room():
                    self._give_up()
                    return
                if self._hold_ends and (isinstance(event, StreamEnded) or event.run in self._held_by_run):
                    self._held_by_run.setdefault(event.run, []).append(event)
                else:
                    self._accept(event)
            self._wake_publisher.set()
        for event in itertools.chain.from_iterable(self._held_by_run.values()):
            self._accept(event)
        self._voices.publish(self._household.leave())

    async def _wait_for_room(self) -> bool:
        """Wait until the outbox has room. It returns False if the broker takes nothing for too long."""
        self._wake_publisher.set()
        while len(self._outbox) >= HOLD_BACK_MESSAGES:
            if time.monotonic() > self._progress_at + GIVE_UP_S:
                return False
            await asyncio.sleep(0.01)
        return True

    def _give_up(self) -> None:
        self._failure = self._undelivered()
        self._events.close()
        for stream in list(self._engine.streams.values()):
            if not stream.live:
                stream.end("error")

    def _accept(self, event: Event) -> None:
        if isinstance(event, State):
            event, presences = self._household.see(event, datetime.now(UTC))
            self._remember(event)
            if self._online or event.ended:  # Otherwise `_restore` sends the newest, and only that matters.
                self._outbox.put(message_of(self._prefix, event))
                self._voices.publish(presences)
        elif isinstance(event, CaptionDraft) or (isinstance(event, Frames) and not event.final):
            if self._wait or (self._online and len(self._outbox) < BEHIND_MESSAGES):
                self._outbox.put(message_of(self._prefix, event))
        else:
            self._outbox.put(message_of(self._prefix, event), event)
            self._household.add(event)
            if isinstance(event, StreamEnded):
                self._interrupted = event.reason != "end"  # Somebody is waiting for the process to stop.

    def _put(self, message: Message) -> None:
        self._outbox.put(message)
        self._wake_publisher.set()

    def _remember(self, state: State) -> None:
        if state.stream not in self._running:
            self._announce(state)
        if state.ended:
            self._deviceless_runs.discard(state.run)
        self._running.pop(state.stream, None)
        self._ended.pop(state.stream, None)
        (self._ended if state.ended else self._running)[state.stream] = state
        if len(self._ended) > ENDED_STREAMS:  # Calls have new names each time, and would fill the broker too.
            oldest = self._ended.pop(next(iter(self._ended)))
            self._outbox.put(Message(state_topic(self._prefix, oldest.stream), b"", retain=True))

    def _announce(self, state: State) -> None:
        if self._settings.home_assistant and state.run not in self._deviceless_runs:
            self._outbox.put(home_assistant.discovery(self._settings, self._engine.node, state.stream))

    def _restore(self) -> None:
        """Send the retained messages again, for a broker or a Home Assistant that has restarted."""
        self._voices.announce(self._household.voices)
        for state in self._running.values():
            self._announce(state)
        for state in (*self._ended.values(), *self._running.values()):
            self._outbox.put(message_of(self._prefix, state))

    async def _stay_connected(self) -> None:
        delays, will = self._broker.retry_delays(), Message(self._status, OFFLINE, retain=True)
        while True:
            try:
                async with self._broker.connect(will, self._wake_publisher) as link:
                    return await self._serve(link)
            except BrokerError as error:
                self._report(error)
                if self._online:
                    delays = self._broker.retry_delays()
                self._outage, self._online = error, False
                self._first_try_over.set()
            await asyncio.sleep(next(delays))

    def _report(self, error: BrokerError) -> None:
        """Log an outage once, and again if it turns into a refusal. A refusal at the start is raised instead."""
        if type(error) is not type(self._outage) and (
            self._first_try_over.is_set() or not isinstance(error, BrokerRefused)
        ):
            _log.warning("%s Events are kept until it answers.", error)

    async def _serve(self, link: Link) -> None:
        await link.subscribe(voice_topic(self._prefix, None))
        await link.send([Message(self._status, ONLINE, retain=True)])
        births = [home_assistant.birth_topic(self._settings)] if self._settings.home_assistant else []
        await link.subscribe(self._status, *births)
        self._receive(link)  # By now the broker has said when each voice was last heard.
        if self._outage is not None:
            _log.info("Connected to the broker %s; %d messages are waiting", self._broker.label, len(self._outbox))
            await asyncio.sleep(RECONNECT_GRACE_S)
            self._restore()
        else:
            self._voices.announce(self._household.voices)
        self._online, self._outage = True, None
        self._first_try_over.set()
        while self._outbox or not self._collector.done():
            for warning in self._outbox.take_losses():
                _log.warning("%s: %s", warning.stream, warning.message)
                await link.send([message_of(self._prefix, warning)])
            if messages := self._outbox.round():
                await link.send(messages)
                self._outbox.sent()
                self._progress_at = time.monotonic()
            await link.until(lambda: self._outbox or link.inbox or self._collector.done())
            self._receive(link)
        await link.send([Message(self._status, OFFLINE, retain=True)])  # An orderly disconnect cancels the will.

    def _receive(self, link: Link) -> None:
        while link.inbox:
            message = link.inbox.popleft()
            topic, payload = message.topic, bytes(message.payload)
            if topic == self._status and payload == OFFLINE:  # It is the late will of a process with our name.
                self._outbox.put(Message(self._status, ONLINE, retain=True))
            elif topic == home_assistant.birth_topic(self._settings) and payload == ONLINE:
                self._restore()
            elif topic_matches_sub(voice_topic(self._prefix, None), topic):
                self._voices.receive(message)
