"""The Textual application: it reads a feed into a board, redraws the lines that changed, and takes the keys."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input

import streamseg

from .board import Board
from .feed import Feed
from .screen import draw
from .style import BACKGROUND, PANEL, Line
from .view import Lane, StreamView

REDRAW_S = 0.125
_MAX_TYPED = 1000


class Canvas(Widget):
    """Shows finished lines."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []

    def show(self, lines: list[Line]) -> None:
        before, self.lines = self.lines, lines
        if len(before) != len(lines):
            self.refresh()
        elif changed := [row for row, line in enumerate(lines) if line != before[row]]:
            self.refresh(*(Region(0, row, self.size.width, 1) for row in changed))

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else []
        return Strip(line).adjust_cell_length(self.size.width).apply_style(self.rich_style)


@dataclass(frozen=True)
class _Question:
    text: str
    answer: Callable[[str], Awaitable[None]]


class Monitor(App[None]):
    TITLE = "streamseg"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    AUTO_FOCUS = None
    CSS = f"""
    Screen {{ layers: chart entry; overflow: hidden; }}
    Canvas {{ layer: chart; width: 100%; height: 100%; background: {BACKGROUND}; }}
    Input, Input:focus {{ layer: entry; dock: bottom; height: 1; border: none; padding: 0 1; background: {PANEL}; }}
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c,ctrl+q", "quit", priority=True),
        Binding("q,Q", "quit"),
        Binding("p,P,space", "pause"),
        Binding("r,R,n,N,enter", "rename"),
        Binding("s,S", "save"),
        Binding("m,M", "merge"),
        Binding("escape", "dismiss"),
        Binding("up,k", "select(-1)"),
        Binding("down,j", "select(1)"),
        Binding("left,shift+tab", "switch(-1)", priority=True),
        Binding("right,tab", "switch(1)", priority=True),
        Binding("plus,equals_sign", "zoom(-1)"),
        Binding("minus", "zoom(1)"),
    ]

    def __init__(self, feed: Feed, board: Board | None = None) -> None:
        # Left to itself, Textual answers NO_COLOR with greys. With ANSI colours it keeps to the terminal's own two.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self.board = board or Board()
        self.failure: streamseg.StreamsegError | None = None
        self._feed = feed
        self._canvas = Canvas()
        self._entry = Input(max_length=_MAX_TYPED)
        self._question: _Question | None = None

    def compose(self) -> ComposeResult:
        yield self._canvas
        yield self._entry

    def on_mount(self) -> None:
        # Textual makes the loop start tasks eagerly where Python can, and the engine shares this loop.
        asyncio.get_running_loop().set_task_factory(None)
        self._entry.cursor_blink = False
        self._ask(None)
        self.run_worker(self._follow())
        self.set_interval(REDRAW_S, self.redraw)

    def redraw(self) -> None:
        question = self._question.text if self._question else None
        self._canvas.show(draw(self.board, self._feed, *self.size, question))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._question is None or action in ("quit", "dismiss")

    def action_pause(self) -> None:
        self.board.toggle_pause()
        self.redraw()

    def action_select(self, step: int) -> None:
        self.board.select(step)
        self.redraw()

    def action_switch(self, step: int) -> None:
        self.board.switch(step)
        self.redraw()

    def action_zoom(self, step: int) -> None:
        self.board.change_zoom(step)
        self.redraw()

    def action_dismiss(self) -> None:
        self._ask(None)

    def action_rename(self) -> None:
        if target := self._target():
            view, lane = target
            text = f"New name for {lane.speaker}. Enter sets it, Esc cancels."
            self._ask(_Question(text, lambda name: self._rename(view, lane.speaker, name)), lane.title)

    def action_merge(self) -> None:
        if target := self._target():
            view, lane = target
            if others := [other.speaker for other in view.lanes() if other.speaker != lane.speaker]:
                text = f"Merge {lane.speaker} into which id or name? Enter merges for good, Esc cancels."
                question = _Question(text, lambda into: self._merge(view, lane.speaker, into))
                self._ask(question, others[0] if len(others) == 1 else "")
            else:
                self.board.say("There is only one speaker.")

    def action_save(self) -> None:
        try:
            self._feed.check_saving()
        except streamseg.VoiceError as error:
            self.board.say(str(error), alarm=True)
        else:
            if target := self._target():
                view, lane = target
                place = "on this computer" if self._feed.meters() else "on the server"
                text = f"Store {lane.speaker}'s voiceprint {place}, as whom? Enter saves, Esc cancels."
                self._ask(_Question(text, lambda name: self._save(view, lane.speaker, name)), lane.title)
        self.redraw()

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        question = self._question
        self._ask(None)
        if question is not None and submitted.value.strip():
            self.run_worker(self._answer(question, submitted.value))

    async def _follow(self) -> None:
        self._feed.on_correction = self.board.add
        try:
            async for event in self._feed.events():
                self.board.add(event)
        except streamseg.StreamsegError as error:
            self.failure = error
        if self.failure or (self.board.current and self.board.current.ended == "error"):
            self.exit()  # The cause is printed as a plain message once the screen is gone.

    def _target(self) -> tuple[StreamView, Lane] | None:
        view, selected = self.board.view, self.board.selected
        if view is None or selected is None:
            self.board.say("Nobody has spoken yet.")
            return None
        self.board.keep_front()
        return view, next(lane for lane in view.lanes() if lane.speaker == selected)

    def _ask(self, question: _Question | None, suggestion: str = "") -> None:
        self._question = question
        self._entry.value = streamseg.printable(suggestion[:_MAX_TYPED])
        self._entry.display = self._entry.can_focus = question is not None
        self.set_focus(self._entry if question else None)
        self.redraw()

    async def _answer(self, question: _Question, typed: str) -> None:
        try:
            await question.answer(streamseg.check_speaker_name(typed))
        except streamseg.StreamsegError as error:
            self.board.say(str(error), alarm=True)
        self.redraw()

    async def _rename(self, view: StreamView, speaker: str, name: str) -> None:
        speaker = self.board.follow(view, speaker)
        if not await self._feed.rename(view.name, speaker, name):
            self.board.label(view, speaker, name)
            self.board.say(f"{speaker} is renamed on this screen only: the stream cannot be changed from here.")

    async def _merge(self, view: StreamView, speaker: str, typed: str) -> None:
        lanes, wanted = view.lanes(), typed.casefold()
        found = [lane for lane in lanes if lane.speaker.casefold() in (wanted, f"s{wanted}")]
        found = found or [lane for lane in lanes if lane.title.casefold() == wanted and lane.speaker != speaker]
        if len(found) != 1:
            raise streamseg.SettingsError(
                f"{typed} is not one of the speakers.", f"Give an id, such as {lanes[0].speaker}."
            )
        await self._feed.merge(view.name, self.board.follow(view, speaker), self.board.follow(view, found[0].speaker))

    async def _save(self, view: StreamView, speaker: str, name: str) -> None:
        speaker = self.board.follow(view, speaker)
        await self._feed.save_voice(view.name, speaker, name)
        self.board.label(view, speaker, name)
        self.board.say(f"Saved the voice of {name}. `streamseg voices` lists and removes voices where they are stored.")
