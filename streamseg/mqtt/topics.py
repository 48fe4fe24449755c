"""Where on the broker each thing goes."""

from urllib.parse import quote, unquote

from streamseg.meeting.events import Event, Frames, State, encode_event
from streamseg.mqtt.outbox import Message

ONLINE, OFFLINE = b"online", b"offline"


def state_topic(prefix: str, stream: str) -> str:
    return f"{prefix}/{stream}/state"


def status_topic(prefix: str, node: str) -> str:
    return f"{prefix}/status/{node}"


def voice_topic(prefix: str, name: str | None) -> str:
    """A name is any text, so it is percent-encoded. None gives the filter for all voices."""
    return f"{prefix}/voices/{'+' if name is None else quote(name, safe='')}/state"


def name_in_topic(topic: str) -> str:
    return unquote(topic.split("/")[-2])


def message_of(prefix: str, event: Event) -> Message:
    if isinstance(event, Frames):
        return Message(f"{prefix}/{event.stream}/frames", encode_event(event), qos=0)
    if isinstance(event, State):
        return Message(state_topic(prefix, event.stream), encode_event(event), retain=True)
    return Message(f"{prefix}/{event.stream}/events", encode_event(event))
