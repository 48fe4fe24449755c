"""A reader's bounded queue of events, and what it gives up when it is full."""

from collections import deque
from collections.abc import Callable

from streamseg.errors import SettingsError
from streamseg.events import Event, Frames, State, StreamEnded, StreamStarted, StreamWarning

LEAST_LIMIT = 8


def _provisional(event: Event) -> bool:
    return isinstance(event, Frames) and not event.final


class EventQueue:
    """When full, it drops provisional frames, then final frames, then the oldest of the rest.

    The reader gets a warning about any loss other than provisional frames.
    """

    def __init__(
        self, limit: int, *, wait: bool, states: bool, on_room: Callable[[], None], on_drop: Callable[[int], None]
    ) -> None:
        if limit < LEAST_LIMIT:
            raise SettingsError(f"A queue of {limit} events is too short. Give at least {LEAST_LIMIT}.")
        self.events: deque[Event] = deque()
        self.closed = False
        self.states = states
        self.reader: object = None
        """The task that read last."""
        self.on_ready: Callable[[], None] = lambda: None
        self.on_close: Callable[[], None] | None = None
        self._limit, self._wait, self._on_room, self._on_drop = limit, wait, on_room, on_drop
        self._may_hold_provisional = False  # spares a full queue a search at every event
        self._lost = 0
        self._last: Event | None = None

    @property
    def holds_back(self) -> bool:
        return self._wait and not self.closed and len(self.events) >= self._limit

    def put(self, event: Event, *, can_wait: bool) -> None:
        """Queue an event. A stream that can be held back may overshoot the limit by the audio it has in hand."""
        if self.closed:
            return
        provisional = _provisional(event)
        if len(self.events) >= self._limit and not (can_wait and self._wait):
            if provisional:
                self._on_drop(1)
                return
            self._make_room()
        self._may_hold_provisional |= provisional
        self.events.append(event)
        self.on_ready()

    def pop(self) -> Event:
        if self._lost and (notice := self._notice()):
            return notice
        if len(self.events) == self._limit:
            self._on_room()
        self._last = self.events.popleft()
        return self._last

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.on_ready()
            self._on_room()
            if self.on_close:
                self.on_close()

    def _make_room(self) -> None:
        if self._may_hold_provisional:
            self._may_hold_provisional = False
            if self._drop(_provisional, len(self.events)):
                return
        some = self._limit // 8  # many at once, so that the search is rare
        self._lost += (
            self._drop(lambda event: isinstance(event, Frames), some)
            or self._drop(lambda event: not isinstance(event, StreamStarted | StreamEnded), some)
            or self._drop(lambda event: True, some)
        )

    def _drop(self, unwanted: Callable[[Event], bool], most: int) -> int:
        kept: deque[Event] = deque()
        dropped = 0
        for event in self.events:
            if dropped < most and unwanted(event):
                dropped += 1
            else:
                kept.append(event)
        self.events = kept
        self._on_drop(dropped)
        return dropped

    def _notice(self) -> StreamWarning | None:
        """The warning about a loss. It repeats the last event's `seq`, and is held back while between two runs."""
        last = self._last
        if last is None or isinstance(last, StreamEnded) or (isinstance(last, State) and last.ended):
            if len(self.events) > 1:
                return None
            last = self.events[0]
        lost, self._lost = self._lost, 0
        message = f"{lost} events were dropped because this reader fell {self._limit} behind. Read faster."
        return StreamWarning(stream=last.stream, run=last.run, seq=last.seq, code="events_dropped", message=message)
