"""A meeting's timeline and talk time as HTML, for a notebook or a page.

It has no script, and no style sheet that could leak.
"""

from collections.abc import Sequence
from html import escape
from itertools import cycle

from streamseg.formats.meeting_file import Turn
from streamseg.formats.view import MeetingView
from streamseg.meeting.events import Gap

_COLOURS = "#2b8cd6 #e0558a #d99a00 #2fa860 #9268e0 #e8702e #17a99a #6078e8 #8fa31e #c95cc4 #d94f4f #a08a66"
_TICKS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400)
_MOST_TICKS = 6
_GRID = (
    "display:grid;grid-template-columns:fit-content(25%) minmax(0,1fr) auto auto;gap:6px 14px;align-items:center;"
    "font:14px system-ui,sans-serif;font-variant-numeric:tabular-nums"
)


def draw(meeting: MeetingView) -> str:
    """Return one lane for each speaker, and one for the gaps if there are any."""
    labels, talk_time, gaps = meeting.labels, meeting.talk_time, meeting.gaps
    spoken: dict[str, list[Turn]] = {id: [] for id in labels}
    for turn in meeting.turns:
        spoken[turn.speaker].append(turn)
    length_s, all_talk_s = meeting.duration or 1.0, sum(talk_time.values()) or 1.0

    def lane(name: str, meaning: str, colour: str, spans: Sequence[Turn | Gap], total_s: float, share: str) -> str:
        bars = "".join(f"M{span.start:.3f} 0H{span.end:.3f}V1H{span.start:.3f}z" for span in spans)
        return (
            f'<bdi style="font-weight:600;overflow-wrap:anywhere;color:{colour}">{escape(name)}</bdi>'
            f'<svg role="img" aria-label="{escape(meaning)}" viewBox="0 0 {length_s} 1" preserveAspectRatio="none" '
            'style="width:100%;height:22px;background:#8882;border-radius:3px">'
            f'<path fill="{colour}" d="{bars}"/></svg>'
            f'<span style="text-align:right">{_clock(total_s)}</span>'
            f'<span style="text-align:right;opacity:.7">{share}</span>\n'
        )

    rows = [
        lane(label, f"When {label} speaks", colour, spoken[id], talk_time[id], f"{talk_time[id] / all_talk_s:.0%}")
        for (id, label), colour in zip(labels.items(), cycle(_COLOURS.split()))
    ]
    if gaps:
        rows.append(lane("Gaps", "When audio is missing", "#888", gaps, sum(gap.end - gap.start for gap in gaps), ""))
    step_s = next((step for step in _TICKS_S if length_s / step <= _MOST_TICKS), int(length_s / _MOST_TICKS))
    ticks = "".join(
        f'<span style="position:absolute;left:{at / length_s:.2%};border-left:1px solid;padding-left:3px">'
        f"{_clock(at)}</span>"
        for at in range(0, int(length_s * 0.92) + 1, step_s)
    )
    small = "font-size:12px;opacity:.7"
    head = (
        f'<span></span><div style="position:relative;height:16px;{small}">{ticks}</div>'
        f'<span style="grid-column:span 2;text-align:right;{small}">Talk time</span>\n'
    )
    return f'<div style="{_GRID}">\n{head}{"".join(rows)}</div>\n' if rows else "<p>Nobody speaks.</p>\n"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
