"""Events as the bytes of a file: JSON Lines or RTTM."""

from collections.abc import Callable

from streamseg.meeting.events import Event, TurnEnded, encode_event
from streamseg.text import printable_json


def jsonl(event: Event) -> bytes:
    """Return one line for every event."""
    return printable_json(encode_event(event)) + b"\n"


def rttm(event: Event, file_id: str | None = None) -> bytes:
    """Return one line for every turn, when it ends; nothing for other events."""
    if not isinstance(event, TurnEnded):
        return b""
    # Both ends are rounded before subtracting, so that turns that touch still touch.
    start, end = round(event.start, 3), round(event.end, 3)
    times = f"{start:.3f} {end - start:.3f}"
    return f"SPEAKER {file_id or event.stream} 1 {times} <NA> <NA> {event.speaker} <NA> <NA>\n".encode()


FORMATS: dict[str, Callable[[Event], bytes]] = {"jsonl": jsonl, "rttm": rttm}
