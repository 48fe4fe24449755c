"""A meeting as one HTML page that needs nothing else."""

import re
from html import escape

from streamseg.formats.captions import UNKNOWN, clock
from streamseg.formats.drawing import draw
from streamseg.formats.segments import gap_text, gaps_summary, paragraphs, turns_with_text, with_gaps
from streamseg.formats.view import MeetingView
from streamseg.meeting.events import Gap
from streamseg.text import printable

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.1rem; margin: 2rem 0 .6rem }
header p, td:first-child { opacity: .7; font-variant-numeric: tabular-nums; margin: 0 }
table { border-collapse: collapse; width: 100% }
tr { border-top: 1px solid #8883 }
td, th { padding: .4rem 1rem .4rem 0; vertical-align: top; text-align: start }
td:first-child { width: 1%; white-space: nowrap }
th { min-width: 6rem; overflow-wrap: anywhere }
td[dir] { width: 72%; overflow-wrap: anywhere }
@media (max-width: 40rem) {
  body { margin-top: 1rem }
  tr { display: flex; flex-wrap: wrap; column-gap: .75rem; padding: .4rem 0 }
  td, th { padding: 0 }
  td:first-child { width: auto }
  td[dir] { width: 100% }
}
"""


def page(meeting: MeetingView, title: str) -> str:
    labels, title = meeting.labels, escape(printable(title))
    rows = []
    for row in with_gaps(paragraphs(meeting.words) or turns_with_text(meeting), meeting.gaps):
        when = f"{clock(row.start)[:-2]} to {clock(row.end)[:-2]}"
        if isinstance(row, Gap):
            rows.append(f'<tr><td>{when}</td><td colspan="2"><em>{escape(gap_text(row))}</em></td></tr>\n')
            continue
        when, said = (clock(row.start)[:-4], f'<td dir="auto">{escape(row.text)}</td>') if row.text else (when, "")
        name = escape(labels[row.speaker] if row.speaker else UNKNOWN)
        rows.append(f'<tr><td>{when}</td><th scope="row"><bdi>{name}</bdi></th>{said}</tr>\n')
    facts = [clock(meeting.duration)[:-4], f"{len(labels)} speaker{'s' * (len(labels) != 1)}"]
    if meeting.started:
        facts.insert(0, escape(printable(re.sub(r"T(\d\d:\d\d):[\d.]+Z$", r" \1 UTC", meeting.started))))
    if meeting.gaps:
        facts.append(gaps_summary(meeting.gaps))
    return f"""<!DOCTYPE html>
<html>
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title}</title>
<style>{_STYLE}</style>
</head>
<body>
<header><h1>{title}</h1><p>{", ".join(facts)}</p></header>
<h2>Timeline</h2>
{draw(meeting)}<h2>{"Transcript" if meeting.words else "Turns"}</h2>
<table>
{"".join(rows)}</table>
</body>
</html>
"""
