"""Colours, and lines of exact width. Text goes to the terminal as segments, so nothing in it is ever read as markup."""

import zlib
from typing import TypeAlias

from rich.cells import cell_len, set_cell_size
from rich.color import Color, blend_rgb
from rich.segment import Segment
from rich.style import Style

import streamseg

Line: TypeAlias = list[Segment]

BACKGROUND = "#0d1117"
PANEL = "#1b2230"
TEXT = Style(color="#e6edf3")
STRONG = Style(color="#ffffff", bold=True)
MUTED = Style(color="#8b96a8")
RULE = Style(color="#303a4a")
ACCENT = Style(color="#58d6ff", bold=True)
GOOD = Style(color="#4ade80", bold=True)
ALARM = Style(color="#ffb454", bold=True)
_SPEAKERS = "#38c6f4 #ff6b9d #ffc53d #5ee08a #b18cff #ff8a4c #2fe0c8 #7c9cff #d4e157 #f583f0 #ff6b6b #c9b79c"
_PALETTE = [Style(color=colour) for colour in _SPEAKERS.split()]
_MAX_CHARACTERS = 1000


def colour_of(speaker: str) -> Style:
    number = speaker[1:]
    index = int(number) - 1 if number.isdecimal() and len(number) < 9 else zlib.crc32(speaker.encode())
    return _PALETTE[index % len(_PALETTE)]


def faint(style: Style) -> Style:
    assert style.color is not None
    mixed = blend_rgb(style.color.get_truecolor(), Color.parse(BACKGROUND).get_truecolor(), 0.45)
    return Style(color=mixed.hex)


def shorten(text: str, width: int) -> str:
    """Return anyone's text, made safe and at most `width` cells wide."""
    text = streamseg.printable(text[:_MAX_CHARACTERS])
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1).rstrip() + "…" if width > 0 else ""


def fit(text: str, width: int) -> str:
    """Return anyone's text, made safe and exactly `width` cells wide."""
    return set_cell_size(shorten(text, width), max(width, 0))


def width_of(line: Line) -> int:
    return sum(segment.cell_length for segment in line)


def spread(left: Line, right: Line, width: int) -> Line:
    """Return one line with `right` at its right edge. Where both do not fit, `left` is cut."""
    return [*Segment.adjust_line_length(left, max(0, width - width_of(right))), *right]


def clock(time_s: float) -> str:
    minutes, seconds = divmod(int(time_s), 60)
    return f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
