"""The whole screen as lines: title, meters, who is speaking, the chart, captions, a notice and the keys."""

import textwrap

from rich.segment import Segment
from rich.style import Style

from .board import Board, Notice
from .captions import caption_pane
from .feed import Feed, Meters
from .lanes import FLOOR, PROVISIONAL, Chart
from .style import ACCENT, ALARM, GOOD, MUTED, PANEL, STRONG, TEXT, Line, clock, colour_of, shorten, spread, width_of
from .view import StreamView

MIN_WIDTH, MIN_HEIGHT = 40, 12
_METER_CELLS = 12
_METER_FOOT_DB = -60.0
_NOTICE_ROWS = 3
_ROOMY_ROWS = 30
_ON_PANEL = Style(bgcolor=PANEL)


def draw(board: Board, feed: Feed, width: int, height: int, question: str | None = None) -> list[Line]:
    """Return the screen as `height` lines. A `question` takes the place of the notice."""
    if width < MIN_WIDTH or height < MIN_HEIGHT:
        text = f"Too small: the monitor needs {MIN_WIDTH}x{MIN_HEIGHT}. q quits."
        return [[Segment(row, TEXT)] for row in textwrap.wrap(text, max(width, 1))]
    view, meters = board.view, feed.meters()
    air: list[Line] = [[]] if height >= _ROOMY_ROWS else []
    notice = Notice(question) if question else board.notice(meters.silent_s if meters else None)
    top = [_panel(_title(board, feed, width), width), _panel(_meters(view, meters, width), width), *air]
    bottom = [*_notice(notice, width), _panel(_keys(board, feed, width), width)]
    rows = height - len(top) - len(bottom)
    if view is None:
        middle = [[], [Segment("  Waiting for a stream. None is running yet.", MUTED)], *[[]] * rows][:rows]
    else:
        chart = Chart(view, width, board.zoom)
        pane = caption_pane(view, width, max(3, rows // 3)) if view.has_words or feed.transcribes else []
        lines = chart.lines(rows - 1 - len(air) - len(pane), board.selected, meters.loudness if meters else None)
        middle = [_speaking(view, width, known=not board.lost and not board.stalled_s), *air, *lines, *pane]
    return [*top, *middle, *bottom]


def _panel(line: Line, width: int) -> Line:
    return list(Segment.apply_style(Segment.adjust_line_length(line, width), _ON_PANEL))


def _title(board: Board, feed: Feed, width: int) -> Line:
    view, names = board.view, board.names
    left = [Segment(" streamseg ", ACCENT)]
    if view:
        place = f" ({names.index(view.name) + 1} of {len(names)})" if len(names) > 1 and view.name in names else ""
        left += [Segment(f" {shorten(view.name, width // 3)}", STRONG), Segment(f"{place} ", TEXT)]
    right = [_condition(board), Segment(f"  {clock(view.now_s)} " if view else " ", TEXT)]
    left.append(Segment(" " + shorten(feed.origin, width - width_of(left) - width_of(right) - 1), MUTED))
    return spread(left, right, width)


def _condition(board: Board) -> Segment:
    view = board.current
    if board.paused:
        return Segment(" ‖ PAUSED", ALARM)
    if view and view.ended:
        return Segment(" ■ ENDED", TEXT)
    if board.lost:
        return Segment(" × DISCONNECTED", ALARM)
    if view is None or board.stalled_s:
        return Segment(" ○ WAITING", ALARM)
    return Segment(" ● LIVE", GOOD)


def _meters(view: StreamView | None, meters: Meters | None, width: int) -> Line:
    if meters is None:
        known = ("device", view.started.device) if view and view.started else ("node", view.node if view else None)
        line = _figure(known[0], shorten(known[1], width // 4)) if known[1] else []
        return [*line, Segment(" A watcher is not sent the level, hop time or lag.", MUTED)]
    level_db = _METER_FOOT_DB if view and view.ended else meters.level_db
    lit = round(_METER_CELLS * min(max(1 - level_db / _METER_FOOT_DB, 0), 1))
    line = [
        Segment(" level ", MUTED),
        Segment("■" * lit, ALARM if level_db > -6 else GOOD),
        Segment("·" * (_METER_CELLS - lit), MUTED),
        Segment(f" {level_db:3.0f} dB " if level_db > _METER_FOOT_DB else "  quiet ", TEXT),
        *_figure("hop time", _duration(meters.hop_time_s)),
        *_figure("lag", _duration(meters.lag_s), ALARM if meters.lag_s > 1 else TEXT),
    ]
    return [*line, *_figure("device", shorten(meters.device, width - width_of(line) - 9))]


def _figure(label: str, value: str, style: Style = TEXT) -> Line:
    return [Segment(f" {label} ", MUTED), Segment(f"{value} ", style)]


def _duration(time_s: float) -> str:
    if time_s >= 0.9995:
        return f"{time_s:4.1f} s"
    return f"{time_s * 1000:3.{1 if 0 < time_s < 0.00995 else 0}f} ms"


def _speaking(view: StreamView, width: int, *, known: bool) -> Line:
    titles = {lane.speaker: lane.title for lane in view.lanes()}
    speaking = view.speaking()

    def chip(speaker: str, room: int, style: Style) -> Segment:
        name = shorten(titles.get(speaker, ""), room)
        return Segment(f" {name} {shorten(speaker, 7)} ".replace("  ", " "), colour_of(speaker) + style)

    left = [Segment(" speaking ", MUTED)]
    chips = [chip(each, width // 7, Style(bold=True, reverse=True)) for each in titles if each in speaking and known]
    for index, each in enumerate(chips):
        left += [Segment(" + " if index else "", TEXT), each]
    if len(chips) != 1:
        left.append(Segment("  overlap", ALARM) if chips else Segment(" nobody" if known else " unknown", MUTED))
    holder = chip(view.floor, width // 5, Style(bold=True)) if view.floor else Segment(" nobody ", MUTED)
    return spread(left, [Segment(f" {FLOOR} floor", MUTED), holder], width)


def _notice(notice: Notice | None, width: int) -> list[Line]:
    if notice is None:
        return [[]]
    rows = textwrap.wrap(shorten(notice.text, (width - 12) * _NOTICE_ROWS), width - 4)[:_NOTICE_ROWS] or [""]
    mark, style = (" ! ", ALARM) if notice.alarm else (" ", TEXT)
    return [[Segment((" " * len(mark) if index else mark) + row, style)] for index, row in enumerate(rows)]


def _keys(board: Board, feed: Feed, width: int) -> Line:
    """Return as many keys as fit, with the most needed first."""
    keys = [("q", "quit"), ("p", "resume" if board.paused else "pause"), ("r", "rename"), ("s", "save voice")]
    keys = keys if feed.saves_voices else keys[:-1]
    keys += [("←→", "stream")] * (len(board.names) > 1) + [("↑↓", "speaker"), ("m", "merge"), ("+-", "zoom")]
    line: Line = []
    for key, action in keys:
        if width_of(line) + len(key) + len(action) + 2 <= width:
            line += [Segment(f" {key}", ACCENT), Segment(f" {action} ", TEXT)]
    legends = (f"█ final  {PROVISIONAL} provisional ", f"{PROVISIONAL} provisional ")
    legend = next((text for text in legends if width_of(line) + len(text) < width), "")
    return spread(line, [Segment(legend, MUTED)], width)
