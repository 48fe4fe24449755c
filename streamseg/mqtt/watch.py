"""The reading side of MQTT: the events that any node publishes."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator

from paho.mqtt.client import MQTTMessage

from streamseg.errors import BrokerError, StreamsegError
from streamseg.meeting.events import Event, State, StreamWarning, decode_event
from streamseg.mqtt.broker import Broker, BrokerRefused
from streamseg.mqtt.topics import OFFLINE, status_topic
from streamseg.settings import Settings
from streamseg.text import check_stream_name

_MAX_STREAMS = 100_000


async def watch(settings: Settings, stream: str | None) -> AsyncGenerator[Event]:
    broker, prefix = Broker(settings), settings.mqtt_prefix
    streams = f"{prefix}/{'+' if stream is None else check_stream_name(stream)}"
    lost = has_connected = False
    delays = broker.retry_delays()

    def warning(code: str, message: str) -> StreamWarning:
        return StreamWarning(stream=stream or "", code=code, message=message)

    while True:
        try:
            async with broker.connect() as link:
                # A broker sends what it retains in the order of these topics.
                if not await link.subscribe(
                    f"{streams}/state", status_topic(prefix, "+"), f"{streams}/events", f"{streams}/frames"
                ):
                    raise BrokerRefused(
                        f"The broker {broker.label} does not let us read {prefix}/#.", "Check its access rules."
                    )
                if lost:
                    yield warning("connected", f"Connected to the broker {broker.label}.")
                lost, has_connected, behind = False, True, False
                delays = broker.retry_delays()
                running: dict[str, State] = {}
                while True:
                    if link.is_full and not behind:
                        yield warning("events_dropped", "Events come faster than they are read, and some are dropped.")
                    behind = link.is_full
                    await link.until(lambda: link.inbox)
                    for event in _events(prefix, link.inbox.popleft(), running):
                        if stream in (None, event.stream):  # Some brokers send more than was asked for.
                            yield event
        except BrokerError as error:
            if isinstance(error, BrokerRefused) and not has_connected:
                raise
            if not lost:
                lost = True
                yield warning("disconnected", str(error))
        await asyncio.sleep(next(delays))


def _events(prefix: str, message: MQTTMessage, running: dict[str, State]) -> Iterator[Event]:
    """Yield the events in one message.

    A node that dies cannot end its streams, so its will becomes a warning for each.
    """
    topic, payload = message.topic, bytes(message.payload)
    if topic.startswith(status_topic(prefix, "")):
        node = topic.rpartition("/")[2]
        for state in [state for state in running.values() if state.node == node and payload == OFFLINE]:
            del running[state.stream]
            text = f"The node {node}, which ran this stream, is offline."
            yield StreamWarning(stream=state.stream, run=state.run, seq=state.seq, code="node_offline", message=text)
        return
    event = None
    with contextlib.suppress(StreamsegError):  # Anyone may publish anything here.
        event = decode_event(payload)
    if isinstance(event, State):
        running.pop(event.stream, None)
        if not event.ended and len(running) < _MAX_STREAMS:
            running[event.stream] = event
    if event is not None:
        yield event
