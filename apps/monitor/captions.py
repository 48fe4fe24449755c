"""The pane of captions: the newest ones, and after them the draft of the words that have no caption yet."""

from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

import streamseg

from .style import MUTED, RULE, TEXT, Line, colour_of, shorten
from .view import Said, StreamView

DRAFT_MARK = "…"
_DRAFT = MUTED + Style(italic=True)
_CONSOLE = Console()  # Rich needs one to wrap text, but nothing is printed on it.


class _Paragraph(NamedTuple):
    speaker: str | None
    text: Text


def caption_pane(view: StreamView, width: int, height: int) -> list[Line]:
    """Return exactly `height` lines: a heading, and then the end of the transcript."""
    titles = {lane.speaker: lane.title for lane in view.lanes()}
    paragraphs = _paragraphs(view)[-height:]
    # The id follows the name, because its Latin letter stops a right-to-left name from reordering the line.
    labels = [
        f"{shorten(titles.get(speaker, ''), width // 5)} {shorten(speaker, 7)}".lstrip() if speaker else "?"
        for speaker, _ in paragraphs
    ]
    indent = max([8, *map(cell_len, labels)]) + 2
    rows: list[tuple[Segment, Line]] = []
    for (speaker, text), label in zip(paragraphs, labels, strict=True):
        style = colour_of(speaker) + Style(bold=True) if speaker else MUTED
        name = Segment(f"{' ' * (indent - 1 - cell_len(label))}{label} ", style)
        rows += [(name, list(line.render(_CONSOLE))) for line in text.wrap(_CONSOLE, width - indent - 1)]
    lines = [[Segment(f"{'captions':>{indent - 1}} ", MUTED), Segment("─" * (width - indent - 1), RULE)]]
    last_name = None
    for name, line in rows[max(0, len(rows) - height + 1) :]:
        lines.append([Segment(" " * indent) if name is last_name else name, *line])
        last_name = name
    return [*lines, *[[]] * (height - len(lines))]


def _paragraphs(view: StreamView) -> list[_Paragraph]:
    """Return what each speaker said in a row, with the draft at the end."""
    paragraphs: list[_Paragraph] = []

    def append(said: Said, style: Style, mark: str = "") -> None:
        speaker = said.speaker and view.resolve(said.speaker)
        if not paragraphs or paragraphs[-1].speaker != speaker:
            paragraphs.append(_Paragraph(speaker, Text()))
        text = paragraphs[-1].text
        before = text.plain[-1:].strip()
        text.append(streamseg.join_words([before, said.text])[len(before) :] + mark, style)

    for caption in view.captions:
        append(caption, TEXT)
    if view.draft:
        append(view.draft, _DRAFT, DRAFT_MARK)
    return paragraphs
