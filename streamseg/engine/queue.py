"""A reader's bounded queue of events, and what it gives up when it is full."""

from collections import deque
from collections.abc import Callable

from streamseg.errors import SettingsError
from streamseg.meeting.events import CaptionDraft, Event, Frames, State, StreamEnded, StreamStarted, StreamWarning

LEAST_LIMIT = 8
MOST_STREAMS_WARNED = 10_000


def _provisional(event: Event) -> bool:
    return not event.final if type(event) is Frames else type(event) is CaptionDraft


def _ends_run(event: Event) -> bool:
    return isinstance(event, StreamEnded) or (isinstance(event, State) and event.ended)


class EventQueue:
    """When full, it drops provisional frames and drafts, then final frames, then the oldest of the rest.

    The reader gets a warning for each stream of which it lost more than provisional frames.
    """

    def __init__(
        self, limit: int, *, wait: bool, states: bool, on_room: Callable[[], None], on_drop: Callable[[int], None]
    ) -> None:
        if limit < LEAST_LIMIT:
            raise SettingsError(f"A queue of {limit} events is too short.", f"Give at least {LEAST_LIMIT}.")
        self.events: deque[Event] = deque()
        self.closed = False
        self.states = states
        self.reader: object = None
        """The task that read last."""
        self.on_ready: Callable[[], None] = lambda: None
        self.on_close: Callable[[], None] | None = None
        self._limit, self._wait, self._on_room, self._on_drop = limit, wait, on_room, on_drop
        self._may_hold_provisional = False  # This spares a full queue a search at every event.
        self._lost: dict[str, tuple[int, Event]] = {}  # Each stream has a count, and its first lost event.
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
        if len(self.events) == 1:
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
        some = self._limit // 8  # Many go at once, so that the search is rare.
        if self._drop(lambda event: isinstance(event, Frames), some):
            return
        if not self._drop(lambda event: not isinstance(event, StreamStarted | StreamEnded), some):
            self._drop(lambda event: True, some)

    def _drop(self, unwanted: Callable[[Event], bool], most: int) -> int:
        kept: deque[Event] = deque()
        dropped = 0
        for event in self.events:
            if dropped < most and unwanted(event):
                dropped += 1
                if not _provisional(event):
                    count, first = self._lost.get(event.stream, (0, event))
                    self._lost[event.stream] = count + 1, first
                    if len(self._lost) > MOST_STREAMS_WARNED:
                        del self._lost[next(iter(self._lost))]
            else:
                kept.append(event)
        self.events = kept
        self._on_drop(dropped)
        return dropped

    def _notice(self) -> StreamWarning | None:
        """The warning about one stream's loss. It comes inside that stream's run, and repeats a `seq` of it."""
        last, following = self._last, self.events[0]
        if last and last.stream in self._lost and not _ends_run(last):
            stream, run, seq = last.stream, last.run, last.seq
        elif (ends := following.stream in self._lost and _ends_run(following)) or len(self.events) == 1:
            first = self._lost[following.stream if ends else next(iter(self._lost))][1]
            stream, run, seq = first.stream, first.run, max(0, first.seq - 1)
        else:
            return None
        lost, _ = self._lost.pop(stream)
        message = f"{lost} events were dropped because this reader fell {self._limit} behind. Read faster."
        return StreamWarning(stream=stream, run=run, seq=seq, code="events_dropped", message=message)
