"""Made-up conversations for the monitor, and ways to read its screen."""

import asyncio

import msgspec

from streamseg.apps.monitor.board import Board
from streamseg.apps.monitor.feed import Feed
from streamseg.apps.monitor.screen import draw
from streamseg.meeting.events import FloorChanged, Frames, StreamStarted, TurnEnded, TurnStarted
from streamseg.timebase import FRAME_S

HOP_FRAMES = 15
PROVISIONAL_FRAMES = 45


def conversation(turns, until_s, *, then=(), stream="room", run="r1"):
    """The events of a running stream that is decided up to `until_s`. `turns` holds (speaker, start, end)."""
    spans = [(speaker, round(start / FRAME_S), round(end / FRAME_S)) for speaker, start, end in turns]

    def frames(first, end, final):
        rows = {}
        for speaker, start, stop in spans:
            for frame in range(max(first, start), min(end, stop)):
                rows.setdefault(speaker, [0.0] * (end - first))[frame - first] = 1.0
        return Frames(start=first * FRAME_S, end=end * FRAME_S, step=FRAME_S, final=final, speakers=rows)

    events = [StreamStarted(time="2026-01-01T00:00:00Z", hop=HOP_FRAMES * FRAME_S, latency=1.0, device="cpu")]
    for first in range(0, round(until_s / FRAME_S), HOP_FRAMES):
        end = first + HOP_FRAMES
        events.append(frames(first, end, True))
        for speaker, start, stop in spans:
            if first <= start < end:
                events.append(TurnStarted(speaker=speaker, start=start * FRAME_S))
                events += [FloorChanged(speaker=speaker, at=start * FRAME_S)] * (stop - start > 60)
            if first <= stop < end:
                events.append(TurnEnded(speaker=speaker, start=start * FRAME_S, end=stop * FRAME_S))
        events.append(frames(end, end + PROVISIONAL_FRAMES, False))
    return [msgspec.structs.replace(e, stream=stream, run=run, seq=seq) for seq, e in enumerate([*events, *then])]


def in_turn(speakers, each_s=1.5):
    return [(f"S{number + 1}", number * each_s, (number + 1) * each_s) for number in range(speakers)]


class Script(Feed):
    """A watcher's feed whose events the test supplies."""

    origin = "a script"

    def __init__(self, events=()):
        self._queue = asyncio.Queue()
        self.send(events)

    def send(self, events):
        for event in events:
            self._queue.put_nowait(event)

    async def events(self):
        while True:
            yield await self._queue.get()


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def board_of(events, clock=None):
    board = Board(clock or Clock())
    for event in events:
        board.add(event)
    return board


def picture(board, width=80, height=24, feed=None):
    return ["".join(segment.text for segment in line) for line in draw(board, feed or Script(), width, height)]


def lane(rows, speaker):
    """The row that carries a speaker's label and talk time."""
    (row,) = (row for row in rows if f" {speaker} " in row and "%" in row)
    return row


def on_screen(app):
    """The text that Textual would send to the terminal."""
    return [strip.text for strip in app.screen._compositor.render_strips()]


async def shown(pilot, text, timeout_s=120):
    """Wait until `text` is on the screen, and return the screen's rows."""
    try:
        async with asyncio.timeout(timeout_s):
            while not any(text in row for row in on_screen(pilot.app)):
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise AssertionError(f"{text!r} never came:\n" + "\n".join(on_screen(pilot.app))) from None
    return on_screen(pilot.app)
