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
    return rttm_line(file_id or event.stream, event.start, event.end, event.speaker).encode()


def rttm_line(file_id: str, start: float, end: float, label: str) -> str:
    """Return a turn's line. Both ends are rounded before subtracting, so that turns that touch still touch."""
    start, end = round(start, 3), round(end, 3)
    return f"SPEAKER {file_id} 1 {start:.3f} {end - start:.3f} <NA> <NA> {label} <NA> <NA>\n"


FORMATS: dict[str, Callable[[Event], bytes]] = {"jsonl": jsonl, "rttm": rttm}
