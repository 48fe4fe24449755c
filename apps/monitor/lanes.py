"""The scrolling chart: the input, the floor, a lane for each speaker, overlap, and a time axis.

Everything that colour says is also said by a shape or a label.
"""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from .style import ALARM, MUTED, RULE, STRONG, TEXT, Line, clock, colour_of, faint, fit, shorten
from .view import FRAME_S, SPEECH, History, Lane, StreamView, frame_at

BLOCKS = " ▁▂▃▄▅▆▇█"
PROVISIONAL = "▒"
GAP = "╱"
OVERLAP = "▲"
FLOOR = "◆"
_MAX_LANE_ROWS = 6
_FIXED_ROWS = 3  # These are the floor, the overlap and the axis.
_AUDIBLE = 0.1
_TICKS_S = (1, 2, 5, 10, 15, 30, 60)

Cell = tuple[str, Style]


def _join(cells: Iterable[Cell]) -> Line:
    runs = itertools.groupby(cells, key=lambda cell: cell[1])
    return [Segment("".join(glyph for glyph, _ in run), style) for style, run in runs]


def _left_to_right(name: str) -> str:
    """Return `name` with an invisible mark after it if it runs from right to left, or it would reorder the rest of its
    row.
    """
    return name + "\u200e" * any(unicodedata.bidirectional(character) in ("R", "AL") for character in name)


class Chart:
    """One picture of a stream. A column is `zoom` frames of a fixed grid, so its shape stays as it scrolls."""

    def __init__(self, view: StreamView, width: int, zoom: int) -> None:
        self._view, self._zoom = view, zoom
        self._lanes = view.lanes()
        self._speaking = view.speaking()
        self._total_s = sum(lane.talk_s for lane in self._lanes)

        self._id_width = min(7, max([2, *(cell_len(lane.speaker[:9]) for lane in self._lanes)]))
        self._longest_name = width // 5
        longest = max((cell_len(shorten(lane.title, self._longest_name)) for lane in self._lanes), default=0)
        self._name_width = max(longest, 1)
        self._talk_width = max(4, len(clock(self._total_s)))
        self._bar_width = 10 if width >= 100 else 0
        self._left = self._name_width + self._id_width + 6
        self._columns = max(1, width - self._left - self._talk_width - self._bar_width - (9 if self._bar_width else 8))

        now = frame_at(view.now_s)
        self._end = -(-now // zoom) * zoom
        self._first = self._end - self._columns * zoom
        self._starts = np.arange(self._first, self._end, zoom)
        self._filled = np.clip(now - self._starts, 1, zoom)
        self._provisional = (self._starts + self._filled / 2 > frame_at(view.decided_s)).tolist()
        self._activity = {lane.speaker: view.activity(lane, self._first, self._end) for lane in self._lanes}
        talkers = sum((values > SPEECH for values in self._activity.values()), np.zeros(self._end - self._first))
        self._overlap = (talkers.reshape(-1, zoom).max(axis=1) >= 2).tolist()
        self._ground = self._ground_cells()

    def lines(self, height: int, selected: str | None, loudness: History | None) -> list[Line]:
        """Return exactly `height` lines.

        Lanes grow into the room there is; with too little, the longest silent give way.
        """
        room = height - _FIXED_ROWS
        spare = room - max(len(self._lanes), 3)
        input_rows = 0 if loudness is None or spare < 1 else min(4, max(1, spare // 4))
        room -= input_rows
        shown = self._most_recent(max(1, room - 1), selected) if len(self._lanes) > room else self._lanes
        rows = max(1, min(_MAX_LANE_ROWS, room // max(len(shown), 3)))

        lanes = [line for lane in shown for line in self._lane(lane, rows, lane.speaker == selected)]
        if hidden := len(self._lanes) - len(shown):
            lanes.append([Segment(f"   + {hidden} more, silent for longer: ↑ and ↓ reach them", MUTED)])
        if not self._lanes:
            lanes = [*[[]] * (rows - 1), [self._margin(""), Segment("Nobody has spoken yet.", MUTED)]]
        top = self._input(loudness, input_rows) if loudness is not None and input_rows else []
        body = [*top, self._floor(), *lanes, *[[]] * (room - len(lanes)), self._overlaps(), self._axis()]
        return body[: max(height, 0)]

    def _most_recent(self, count: int, selected: str | None) -> list[Lane]:
        def rank(lane: Lane) -> tuple[bool, bool, float]:
            return lane.speaker == selected, lane.speaker in self._speaking, lane.last_speech_s

        kept = {lane.speaker for lane in sorted(self._lanes, key=rank, reverse=True)[:count]}
        return [lane for lane in self._lanes if lane.speaker in kept]

    def _means(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        means: NDArray[np.float64] = np.minimum(values.reshape(-1, self._zoom).sum(axis=1) / self._filled, 1)
        return means

    def _column_of(self, time_s: float) -> int:
        return (frame_at(time_s) - self._first) // self._zoom

    def _ground_cells(self) -> list[Cell]:
        """Return what a lane shows where its speaker is silent: a rule, a gap, or nothing before we began to watch."""
        since_s = self._view.first_frames_s
        began = self._columns if since_s is None else self._column_of(since_s)
        cells = [("▁" if column >= began else " ", RULE) for column in range(self._columns)]
        for start_s, end_s in self._view.gaps:
            for column in range(max(0, self._column_of(start_s)), min(self._columns, self._column_of(end_s) + 1)):
                cells[column] = (GAP, MUTED)
        return cells

    def _bars(self, eighths: Sequence[int], styles: Sequence[Style], rows: int, *, hatch: bool) -> list[Line]:
        """Return bars of these heights, top row first. With `hatch`, provisional columns get a glyph of their own."""
        lines = []
        for row in reversed(range(rows)):
            cells = []
            for column, (height, style) in enumerate(zip(eighths, styles, strict=True)):
                part = min(8, height - 8 * row)
                if part <= 0:
                    cells.append((" ", RULE) if row else self._ground[column])
                elif hatch and self._provisional[column]:
                    cells.append((PROVISIONAL if part > 4 or not row else " ", style))
                else:
                    cells.append((BLOCKS[part], style))
            lines.append(_join(cells))
        return lines

    def _margin(self, text: str) -> Segment:
        return Segment(f"{text:>{self._left - 1}} ", MUTED)

    def _lane(self, lane: Lane, rows: int, selected: bool) -> list[Line]:
        colour = colour_of(lane.speaker)
        fainter = faint(colour)
        means = self._means(self._activity[lane.speaker])
        tallest = 7 if rows == 1 else 8 * rows - (4 if rows == 2 else 8)  # This leaves a space under the lane above.
        eighths = np.where(means > _AUDIBLE, np.ceil(means * tallest - 0.25), 0).astype(int).tolist()
        styles = [fainter if provisional else colour for provisional in self._provisional]
        *upper, lowest = self._bars(eighths, styles, rows, hatch=True)

        # The id follows the name, because its Latin letter stops a right-to-left name from reordering the lane.
        emphasis = Style(bold=True, reverse=lane.speaker in self._speaking)
        name = shorten(lane.title, self._longest_name)
        label = [
            Segment(" ▸" if selected else "  ", STRONG),
            Segment(FLOOR if lane.speaker == self._view.floor else " ", colour),
            Segment(" " * (1 + self._name_width - cell_len(name)) + name, colour),
            Segment(" "),
            Segment(fit(lane.speaker, self._id_width), colour + emphasis),
            Segment(" "),
        ]
        return [*([self._margin(""), *line] for line in upper), [*label, *lowest, *self._talk(lane, colour)]]

    def _talk(self, lane: Lane, colour: Style) -> Line:
        share = lane.talk_s / self._total_s if self._total_s else 0.0
        line = [Segment(f"  {clock(lane.talk_s):>{self._talk_width}}", TEXT), Segment(f" {share:4.0%}", MUTED)]
        if self._bar_width:
            filled = round(share * self._bar_width)
            line += [Segment(" " + "━" * filled, colour), Segment("─" * (self._bar_width - filled), RULE)]
        return line

    def _input(self, loudness: History, rows: int) -> list[Line]:
        """Return the input's loudness, in the colour of whoever is speaking."""
        styles, best = [MUTED] * self._columns, np.full(self._columns, 0.25)
        for speaker, values in self._activity.items():
            means = self._means(values)
            for column in np.flatnonzero(means > best):
                styles[column] = colour_of(speaker)
            best = np.maximum(best, means)
        styles = [TEXT if overlap else style for style, overlap in zip(styles, self._overlap, strict=True)]
        eighths = np.rint(self._means(loudness.read(self._first, self._end)) * 8 * rows).astype(int).tolist()
        bars = self._bars(eighths, styles, rows, hatch=False)
        return [[self._margin("input" if line is bars[-1] else ""), *line] for line in bars]

    def _floor(self) -> Line:
        holders: list[str | None] = [None] * self._columns
        for at_s, speaker in self._view.floors:
            column = max(0, self._column_of(at_s))
            holders[column:] = [self._view.resolve(speaker)] * (self._columns - column)
        line, titles = [self._margin("floor")], {lane.speaker: lane.title for lane in self._lanes}
        for holder, run in itertools.groupby(holders):
            length = len(list(run))
            if holder is None:
                line.append(Segment(" " * length))
            else:
                tag = _left_to_right(shorten(titles.get(holder) or holder, min(self._longest_name, length - 1)))
                tag = tag if length > self._id_width else ""
                line.append(Segment(tag + "━" * (length - cell_len(tag)), colour_of(holder)))
        return [*line, Segment(f"  {'talk':>{self._talk_width}} share", MUTED)]

    def _overlaps(self) -> Line:
        marks = zip(self._overlap, self._provisional, strict=True)
        cells = [(" ", RULE) if not on else ("△", faint(ALARM)) if early else (OVERLAP, ALARM) for on, early in marks]
        return [self._margin("overlap"), *_join(cells)]

    def _axis(self) -> Line:
        column_s = self._zoom * FRAME_S
        label_width = len(clock(self._view.now_s)) + 1
        step_s = next((tick for tick in _TICKS_S if tick >= 2 * label_width * column_s), _TICKS_S[-1])
        axis = ""
        for tick_s in range(
            max(0, math.ceil(self._first * FRAME_S / step_s)) * step_s, int(self._view.now_s) + 1, step_s
        ):
            axis = axis.ljust(self._column_of(tick_s)) + "╵" + clock(tick_s)
        return [self._margin(""), Segment(axis, MUTED)]
