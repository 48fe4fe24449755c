"""Several sources side by side, as the channels of one."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

import numpy as np

from streamseg.audio.items import Loss, Notice, Piece
from streamseg.audio.mixing import MAX_SPLIT_CHANNELS, fit_channels
from streamseg.errors import SourceError
from streamseg.timebase import SAMPLE_RATE, Floats, seconds

WAIT_SAMPLES = SAMPLE_RATE
"""How long live sources wait for one that is late. After that its channel is silent."""
CLOCK_WINDOW_S = 2.0
"""Audio is often late and never early, so a source's clock is read from its promptest piece in this long."""
SLACK_SAMPLES = 80
STRETCH = 0.02
"""A clock that is off by more than the slack is brought back by dropping or repeating up to this share of samples."""
JUMP_SAMPLES = SAMPLE_RATE // 4
"""One that is off by more than this is set at once."""
_TAKE_SAMPLES = 1 << 17
_GATHER_S = 0.005


class _Lane:
    """The audio of one source that waits for the others."""

    def __init__(self) -> None:
        self.parts: deque[Floats] = deque()
        self.end = 0  # the place of its next sample in the joint stream
        self.width: int | None = None
        self.ended = self.lost = False
        self.starts: deque[tuple[float, int]] = deque()  # when pieces came, and where they put its first sample
        self.received = 0


class Aligner:
    """Lines up the audio of sources, by their samples or by when it came. No I/O: the caller brings the time."""

    def __init__(self, count: int) -> None:
        self.lanes = [_Lane() for _ in range(count)]
        self._given = 0
        self._started_at: float | None = None
        self._told: list[Piece] = []

    def add(self, index: int, piece: Piece, now: float | None = None) -> None:
        """With `now`, the source is live, and is kept to that clock however its own drifts."""
        lane = self.lanes[index]
        if isinstance(piece, Notice):
            lane.lost |= piece.outage and now is not None
            self._told.append(piece._replace(outage=all(each.lost or each.ended for each in self.lanes)))
        elif isinstance(piece, Loss):
            if piece.samples and not lane.lost:
                self._tell_gap(index, piece.samples, piece.reason)
                lane.received += piece.samples
                self.skip(index, piece.samples)
        else:
            lane.width = lane.width or (piece.shape[1] if piece.ndim == 2 else 1)
            self._append(lane, piece if now is None else self._keep_time(index, piece, now))

    def skip(self, index: int, samples: int) -> None:
        """Add silence, which takes no memory."""
        self._append(self.lanes[index], np.broadcast_to(np.float32(0), (samples,)))

    def take(self, *, wait: bool) -> list[Piece]:
        """Notices, and some of the audio that every source has. Without `wait`, one that is far behind is silent."""
        newest = max(lane.end for lane in self.lanes)
        end = min((lane.end for lane in self.lanes if not lane.ended and not lane.lost), default=newest)
        count = min((end if wait else max(end, newest - WAIT_SAMPLES)) - self._given, _TAKE_SAMPLES)
        pieces: list[Piece] = []
        if count > 0:
            pieces.append(np.hstack([self._take_from(lane, count) for lane in self.lanes]))
            self._given += count
            if (width := sum(lane.width or 1 for lane in self.lanes)) > MAX_SPLIT_CHANNELS:
                raise SourceError(f"The sources have {width} channels. At most {MAX_SPLIT_CHANNELS} are heard apart.")
        told, self._told = self._told, []
        return pieces + told

    def _tell_gap(self, index: int, samples: int, reason: str) -> None:
        message = f"Source {index + 1} lacks {seconds(samples):.2f} s of audio ({reason}). Its channel is silent there."
        self._told.append(Notice("channel_gap", message))

    def _append(self, lane: _Lane, audio: Floats) -> None:
        if len(kept := audio[max(self._given - lane.end, 0) :]):
            lane.parts.append(kept)
        lane.end += len(audio)

    def _take_from(self, lane: _Lane, count: int) -> Floats:
        lane.width = lane.width or 1
        taken, filled = np.zeros((count, lane.width), np.float32), 0
        while lane.parts and filled < count:
            part = lane.parts.popleft()
            if len(part) > count - filled:
                lane.parts.appendleft(part[count - filled :])
                part = part[: count - filled]
            taken[filled : filled + len(part)] = fit_channels(part, lane.width)
            filled += len(part)
        return taken

    def _keep_time(self, index: int, audio: Floats, now: float) -> Floats:
        """`audio`, shortened or lengthened so that it ends at `now` on the joint stream's clock."""
        lane = self.lanes[index]
        if self._started_at is None:
            self._started_at = now - seconds(len(audio))
        clock = round((now - self._started_at) * SAMPLE_RATE)
        if all(each.lost or each.ended for each in self.lanes) and not any(each.parts for each in self.lanes):
            missing = max(clock - len(audio) - self._given, 1)
            self._told.append(Loss(missing, "source_lost"))
            self._given += missing
        is_expected = lane.lost or not lane.starts
        if is_new := is_expected or lane.end < self._given:
            lane.starts.clear()
        lane.lost, lane.received = False, lane.received + len(audio)
        lane.starts.append((now, clock - lane.received))
        while len(lane.starts) > 1 and lane.starts[1][0] < now - CLOCK_WINDOW_S:  # a backlog gets time to come
            lane.starts.popleft()
        behind = min(start for _, start in lane.starts) + lane.received - len(audio) - lane.end
        if behind > 0 and (is_new or behind > JUMP_SAMPLES):
            if not is_expected:
                self._tell_gap(index, behind, "stalled")
            self.skip(index, behind)
        elif behind < -JUMP_SAMPLES:
            return audio[-behind:]
        elif abs(behind) > SLACK_SAMPLES:
            most = int(len(audio) * STRETCH)
            count = len(audio) + max(-most, min(behind, most))
            return audio[np.arange(count) * len(audio) // count]
        return audio


async def by_samples(sources: Sequence[AsyncIterator[Piece]], offsets: Sequence[float]) -> AsyncGenerator[Piece, None]:
    """Recordings, each from its offset in seconds. The result lasts as long as the longest."""
    aligner = Aligner(len(sources))
    for index, offset_s in enumerate(offsets):
        aligner.skip(index, round(offset_s * SAMPLE_RATE))
    while waiting := [(bool(lane.width), lane.end, n) for n, lane in enumerate(aligner.lanes) if not lane.ended]:
        *_, index = min(waiting)
        if (piece := await anext(sources[index], None)) is None:
            aligner.lanes[index].ended = True
        else:
            aligner.add(index, piece)
        while all(lane.width or lane.ended for lane in aligner.lanes) and (pieces := aligner.take(wait=True)):
            for piece in pieces:
                yield piece


async def by_clock(sources: Sequence[AsyncIterator[Piece]]) -> AsyncGenerator[Piece, None]:
    """Live sources. One that stalls, is lost or ends does not stop the others."""
    aligner, changed, room = Aligner(len(sources)), asyncio.Event(), asyncio.Event()
    clock = asyncio.get_running_loop().time

    async def read(index: int) -> None:
        try:
            async for piece in sources[index]:
                await room.wait()
                aligner.add(index, piece, clock())
                changed.set()
        finally:
            aligner.lanes[index].ended = True
            changed.set()

    readers = [asyncio.create_task(read(index), name="streamseg-source") for index in range(len(sources))]
    try:
        while not all(lane.ended and not lane.parts for lane in aligner.lanes):
            room.set()
            await changed.wait()
            await asyncio.sleep(_GATHER_S)  # after a busy moment, every source has audio to hand in
            changed.clear()
            room.clear()
            while pieces := aligner.take(wait=False):
                for piece in pieces:
                    yield piece
            for reader in readers:
                if reader.done():
                    reader.result()
    finally:
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)
