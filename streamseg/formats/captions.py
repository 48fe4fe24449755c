"""Captions as text, WebVTT, SRT and JSON Lines. Each format gives the text to append to its file. This does no I/O."""

import html
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable

from msgspec.structs import replace

from streamseg.meeting.events import Caption, encode_event
from streamseg.text import printable
from streamseg.transcript.cues import LINE_COLUMNS
from streamseg.transcript.text import is_closing, is_right_to_left, width

READABLE_MS = 1000
_LEAST_MS = 200
_BREAKABLE = ("CJK UNIFIED", "HIRAGANA LETTER", "KATAKANA LETTER")
UNKNOWN = "Unknown"
_OPENS_MARKUP = re.compile(r"<(?=[A-Za-z/!]|.*>)|&(?=#?\w+;)|\\(?=[Nnh])|--(?=>)", re.DOTALL)
_OPENS_STYLE = re.compile(r"\{(?=\\|\w:|.*\})", re.DOTALL)


class CaptionWriter(ABC):
    """Gives the text of one file of captions: its `header`, and then what `render` makes of each caption."""

    header = ""

    def __init__(self, offset_s: Callable[[], float] = float) -> None:
        """`offset_s` tells how long after the picture the sound starts. Subtitles are on the player's clock."""
        self._offset_s = offset_s

    @abstractmethod
    def render(self, caption: Caption, next_s: float) -> str:
        """`next_s` is when the next caption starts, or infinity if that is not known yet."""


class Text(CaptionWriter):
    """This writes one line for each caption, for people to read."""

    def render(self, caption: Caption, next_s: float) -> str:
        return f"{clock(caption.start)[:-2]}  {_label(caption)}: {printable(caption.text)}\n"


class JsonLines(CaptionWriter):
    """The `caption` events of the server, with nothing in a line that a terminal would obey."""

    def render(self, caption: Caption, next_s: float) -> str:
        line = encode_event(caption).decode()
        return "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in line) + "\n"


class Subtitles(CaptionWriter):
    """This writes one cue at a time. A short one stays up long enough to be read, unless the next is due."""

    _count = _end_ms = 0

    def render(self, caption: Caption, next_s: float) -> str:
        start_ms = max(round(caption.start * 1000), self._end_ms)
        readable_ms = round(min(start_ms + READABLE_MS, next_s * 1000))
        self._end_ms = max(round(caption.end * 1000), readable_ms, start_ms + _LEAST_MS)
        offset_s = self._offset_s()
        return self.block(replace(caption, start=start_ms / 1000 + offset_s, end=self._end_ms / 1000 + offset_s))

    @abstractmethod
    def block(self, caption: Caption) -> str:
        """Return a cue at the caption's very times. One without text shows who speaks."""


class WebVtt(Subtitles):
    header = "WEBVTT\n\n"

    def block(self, caption: Caption) -> str:
        voice = html.escape(_label(caption), quote=False)
        text = html.escape(_directed(_wrap(printable(caption.text)), caption.text), quote=False) or voice
        return f"{clock(caption.start)} --> {clock(caption.end)}\n<v {voice}>{text}\n\n"


class SubRip(Subtitles):
    """SRT has no escapes, and FFmpeg shows an entity as it is. So an invisible word joiner breaks what would be markup.

    Players hide whatever is between braces, so there the first becomes a full-width one.
    """

    def block(self, caption: Caption) -> str:
        self._count += 1
        text = _wrap(f"{_label(caption)}: {printable(caption.text)}" if caption.text else _label(caption))
        text = _OPENS_STYLE.sub("｛", _OPENS_MARKUP.sub("\\g<0>\u2060", text))
        times = f"{clock(caption.start, ',')} --> {clock(caption.end, ',')}"
        return f"{self._count}\n{times}\n{_directed(text, caption.text)}\n\n"


CAPTION_FORMATS: dict[str, type[CaptionWriter]] = {"text": Text, "vtt": WebVtt, "srt": SubRip, "jsonl": JsonLines}


def _label(caption: Caption) -> str:
    return " ".join(printable(caption.name or "").split()) or caption.speaker or UNKNOWN


def clock(time_s: float, point: str = ".") -> str:
    ms = round(time_s * 1000)
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"


def _directed(cue: str, spoken: str) -> str:
    """Return `cue` with marks that make each line run the way that the `spoken` text does.

    Players go by a line's first letter, which may be that of a name or of a foreign word.
    """
    if is_right_to_left(spoken):
        return "\n".join(f"\u200f{line}\u200f" for line in cue.split("\n"))
    return "\n".join("\u200e" * any(map(is_right_to_left, line)) + line for line in cue.split("\n"))


def _wrap(text: str) -> str:
    """Return `text` in two even lines if it needs them, and in more only if it must."""
    if width(text) <= LINE_COLUMNS:
        return text
    breaks = [(text[:at].rstrip(), text[at:].lstrip()) for at in range(1, len(text)) if _can_break(text, at)]
    if not breaks:
        return text
    head, tail = min(breaks, key=lambda halves: max(map(width, halves)))
    if max(width(head), width(tail)) > LINE_COLUMNS:
        head, tail = next((pair for pair in reversed(breaks) if width(pair[0]) <= LINE_COLUMNS), breaks[0])
    return f"{head}\n{_wrap(tail)}"


def _can_break(text: str, at: int) -> bool:
    """A line can break at a space, or before a Chinese or Japanese character that follows another or a comma."""
    before, after = (unicodedata.name(c, "").startswith(_BREAKABLE) for c in text[at - 1 : at + 1])
    return text[at] == " " or (after and (before or is_closing(text[at - 1])))
