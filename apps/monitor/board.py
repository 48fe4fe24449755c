"""Everything that the screen shows: the streams, which one is in front, and what there is to say about it."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass

import streamseg

from .view import FRAME_S, StreamView

MAX_STREAMS = 100_000
"""This is as many streams as a server can hold."""
CROWD_STREAMS = 2000
GONE_S = 60.0
"""When there are more than `CROWD_STREAMS`, those that have ended or sent nothing for this long are dropped."""
NOTICE_S = 8.0
STALL_S = 3.0
SILENT_S = 3.0
NO_SPEECH_S = 10.0
ZOOMS = (4, 8, 15, 30, 60)
"""These are the numbers of frames in a column."""
_FOR_THE_WATCHER = ("bad_message", "events_dropped")  # These repeat the stream of whatever event came last.


@dataclass(frozen=True)
class Notice:
    text: str
    alarm: bool = False


class Board:
    """Takes the events of any number of streams. Past `MAX_STREAMS`, the least recently updated is dropped."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.zoom = ZOOMS[2]
        self._disconnected: str | None = None
        self._clock = clock
        self._views: dict[str, StreamView] = {}  # The most recently updated comes last.
        self._updated: dict[str, float] = {}
        self._front: str | None = None
        self._chosen = False
        self._frozen: StreamView | None = None
        self._selected: str | None = None
        self._notice, self._notice_until = Notice(""), 0.0

    @property
    def names(self) -> list[str]:
        return sorted(self._views)

    @property
    def view(self) -> StreamView | None:
        """The stream in front, as it was when the picture was paused or else as it is."""
        return self._frozen or self.current

    @property
    def current(self) -> StreamView | None:
        return self._views.get(self._front or "")

    @property
    def lost(self) -> str | None:
        """Return why the selected stream cannot continue: either our connection or its node is gone."""
        return self._disconnected or (self.current.orphaned if self.current else None)

    @property
    def paused(self) -> bool:
        return self._frozen is not None

    @property
    def stalled_s(self) -> float:
        """Return how long a running stream has sent nothing, or 0 if that is no longer than usual."""
        view = self.current
        if view is None or view.ended:
            return 0.0
        waited = self._clock() - self._updated[view.name]
        return waited if waited > STALL_S + (view.started.hop if view.started else 0) else 0.0

    @property
    def selected(self) -> str | None:
        """The speaker whom the keys act on: the first, until the user moves."""
        speakers = self._speakers()
        selected = self.view.resolve(self._selected) if self.view and self._selected else None
        return selected if selected in speakers else next(iter(speakers), None)

    def add(self, event: streamseg.Event) -> None:
        if isinstance(event, streamseg.StreamWarning):
            self._add_warning(event)
            return
        view = self._views.pop(event.stream, None)
        if view is None or view.run != event.run:
            view = StreamView(event.stream, event.run)
        self._views[view.name], self._updated[view.name] = view, self._clock()
        view.add(event)
        if self._deserves_front(view, event):
            self._front, self._selected = view.name, None
        if len(self._views) > min(CROWD_STREAMS, MAX_STREAMS):
            oldest = next(name for name in self._views if name != self._front)
            gone = self._views[oldest].ended or self._clock() - self._updated[oldest] > GONE_S
            if gone or len(self._views) > MAX_STREAMS:
                del self._views[oldest], self._updated[oldest]
        if view.name == self._front:
            self._tell(event)

    def say(self, text: str, *, alarm: bool = False) -> None:
        """Show `text` for a few seconds."""
        self._notice, self._notice_until = Notice(text, alarm), self._clock() + NOTICE_S

    def notice(self, silent_s: float | None) -> Notice | None:
        """Return what matters most now. `silent_s` is how long the input has been silent, where its level is known."""
        view = self.current
        if self._clock() < self._notice_until:
            return self._notice
        if self.lost:
            return Notice(self.lost, alarm=True)
        if view is None:
            return None
        if view.ended:
            return Notice("The stream has ended" + ("." if view.ended == "end" else f" ({view.ended})."))
        if self.stalled_s:
            return Notice(f"No audio has arrived for {self.stalled_s:.0f} s.", alarm=True)
        if silent_s is not None and silent_s >= SILENT_S:
            return Notice(f"The input has been silent for {silent_s:.0f} s. Is it muted, or the wrong one?", alarm=True)
        if self.paused:
            return Notice("The picture is paused. Listening goes on.")
        quiet_s = view.decided_s - max([view.first_frames_s or 0.0, *(lane.last_speech_s for lane in view.lanes())])
        if view.first_frames_s is not None and quiet_s >= NO_SPEECH_S:
            return Notice(f"Silent: nobody has spoken for {quiet_s:.0f} s.")
        return None

    def toggle_pause(self) -> None:
        self._frozen = None if self._frozen else copy.deepcopy(self.current)

    def keep_front(self) -> None:
        """The user is at work on the stream in front, so no other takes its place."""
        self._chosen = True

    def switch(self, step: int) -> None:
        if self._front is not None:
            names = self.names
            self._front = names[(names.index(self._front) + step) % len(names)]
            self._chosen, self._frozen, self._selected, self._notice_until = True, None, None, 0.0

    def select(self, step: int) -> None:
        if (selected := self.selected) is not None:
            speakers = self._speakers()
            self._selected = speakers[(speakers.index(selected) + step) % len(speakers)]

    def change_zoom(self, step: int) -> None:
        self.zoom = ZOOMS[min(max(ZOOMS.index(self.zoom) + step, 0), len(ZOOMS) - 1)]
        self.say(f"A column is {self.zoom * FRAME_S:.2f} s.")

    def follow(self, view: StreamView, speaker: str) -> str:
        """Return the id that a speaker of `view` has by now. A name takes time to type, and the stream goes on."""
        current = self._views.get(view.name)
        if current is None or current.run != view.run:
            raise streamseg.SettingsError(f"The stream {view.name} has started again, with new speakers.")
        return current.resolve(speaker)

    def label(self, view: StreamView, speaker: str, name: str) -> None:
        """Name a speaker on this screen only."""
        for each in (self._views.get(view.name), self._frozen):
            if each is not None and each.run == view.run:
                each.label(speaker, name)

    def _speakers(self) -> list[str]:
        return [lane.speaker for lane in self.view.lanes()] if self.view else []

    def _deserves_front(self, view: StreamView, event: streamseg.Event) -> bool:
        """Until the user chooses, prefer a stream that sends frames to a retained state, and a new to an ended one."""
        front = self.current
        if front is None:
            return True
        if self._chosen or self.paused or front is view:
            return False
        if isinstance(event, streamseg.StreamStarted):
            return front.ended is not None or front.orphaned is not None
        return isinstance(event, streamseg.Frames) and front.first_frames_s is None and front.started is None

    def _add_warning(self, warning: streamseg.StreamWarning) -> None:
        if warning.code == "disconnected" and not warning.run:
            self._disconnected, self._notice_until = f"The connection is lost. {warning.message}", 0.0
        elif warning.code == "connected" and not warning.run:
            self._disconnected = None
            self.say("Connected again.")
        elif warning.code == "node_offline" and warning.stream in self._views:
            self._views[warning.stream].orphaned = warning.message
        elif warning.stream in ("", self._front) or warning.code in _FOR_THE_WATCHER:
            self.say(warning.message, alarm=True)

    def _tell(self, event: streamseg.Event) -> None:
        if isinstance(event, streamseg.Gap):
            self.say(f"{event.end - event.start:.1f} s of audio is missing ({event.reason}).", alarm=True)
        elif isinstance(event, streamseg.SpeakerMerged):
            self.say(f"{event.speaker} was {event.into} all along: their lanes are joined.")
        elif (
            isinstance(event, streamseg.SpeakerNamed | streamseg.SpeakerUnnamed)
            and self._frozen
            and self._frozen.run == event.run
        ):
            self._frozen.add(event)
