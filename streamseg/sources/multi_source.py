"""Several sources side by side, as the channels of one."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

import numpy as np

from streamseg.audio.items import Item, Loss, Notice
from streamseg.audio.mixing import MAX_SPLIT_CHANNELS, fit_channels
from streamseg.errors import SourceError
from streamseg.timebase import SAMPLE_RATE, Floats, seconds

WAIT_SAMPLES = SAMPLE_RATE
"""This says how long live sources wait for one that is late. After that its channel is silent."""
CLOCK_WINDOW_S = 2.0
"""Audio is often late and never early, so a source's clock is read from its least delayed item in this long."""
SLACK_SAMPLES = 80
STRETCH = 0.02
"""A clock that is off by more than the slack is brought back by dropping or repeating up to this share of samples."""
JUMP_SAMPLES = SAMPLE_RATE // 4
"""A clock that is off by more than this is set at once."""
_TAKE_SAMPLES = 1 << 17
_GATHER_S = 0.005


class _Input:
    """The audio of one source that waits for the others."""

    def __init__(self) -> None:
        self.parts: deque[Floats] = deque()
        self.end = 0  # This is the place of its next sample in the joint stream.
        self.width: int | None = None
        self.ended = self.lost = False
        self.starts: deque[tuple[float, int]] = deque()  # Each entry is an item's arrival and the start it implies.
        self.received = 0


class Aligner:
    """Lines up the audio of sources, by their samples or by when it came.

    This does no I/O, and the caller brings the time.
    """

    def __init__(self, count: int) -> None:
        self.inputs = [_Input() for _ in range(count)]
        self._given = 0
        self._started_at: float | None = None
        self._pending: list[Item] = []

    def add(self, index: int, item: Item, now: float | None = None) -> None:
        """With `now`, the source is live, and is kept to that clock however its own drifts."""
        source = self.inputs[index]
        if isinstance(item, Notice):
            source.lost |= item.outage and now is not None
            self._pending.append(item._replace(outage=all(each.lost or each.ended for each in self.inputs)))
        elif isinstance(item, Loss):
            if item.samples and not source.lost:
                self._report_gap(index, item.samples, item.reason)
                source.received += item.samples
                self.skip(index, item.samples)
        else:
            source.width = source.width or (item.shape[1] if item.ndim == 2 else 1)
            self._append(source, item if now is None else self._keep_time(index, item, now))

    def skip(self, index: int, samples: int) -> None:
        """Add silence, which takes no memory."""
        self._append(self.inputs[index], np.broadcast_to(np.float32(0), (samples,)))

    def take(self, *, wait: bool) -> list[Item]:
        """Return notices, and some of the audio that every source has.

        Without `wait`, one that is far behind is silent.
        """
        newest = max(source.end for source in self.inputs)
        end = min((source.end for source in self.inputs if not source.ended and not source.lost), default=newest)
        count = min((end if wait else max(end, newest - WAIT_SAMPLES)) - self._given, _TAKE_SAMPLES)
        items: list[Item] = []
        if count > 0:
            items.append(np.hstack([self._take_from(source, count) for source in self.inputs]))
            self._given += count
            if (width := sum(source.width or 1 for source in self.inputs)) > MAX_SPLIT_CHANNELS:
                raise SourceError(
                    f"The sources have {width} channels. At most {MAX_SPLIT_CHANNELS} are diarized apart."
                )
        pending, self._pending = self._pending, []
        return items + pending

    def _report_gap(self, index: int, samples: int, reason: str) -> None:
        message = f"Source {index + 1} lacks {seconds(samples):.2f} s of audio ({reason}). Its channel is silent there."
        self._pending.append(Notice("channel_gap", message))

    def _append(self, source: _Input, audio: Floats) -> None:
        if len(kept := audio[max(self._given - source.end, 0) :]):
            source.parts.append(kept)
        source.end += len(audio)

    def _take_from(self, source: _Input, count: int) -> Floats:
        source.width = source.width or 1
        taken, filled = np.zeros((count, source.width), np.float32), 0
        while source.parts and filled < count:
            part = source.parts.popleft()
            if len(part) > count - filled:
                source.parts.appendleft(part[count - filled :])
                part = part[: count - filled]
            taken[filled : filled + len(part)] = fit_channels(part, source.width)
            filled += len(part)
        return taken

    def _keep_time(self, index: int, audio: Floats, now: float) -> Floats:
        """Return `audio`, shortened or lengthened so that it ends at `now` on the joint stream's clock."""
        source = self.inputs[index]
        if self._started_at is None:
            self._started_at = now - seconds(len(audio))
        clock = round((now - self._started_at) * SAMPLE_RATE)
        if all(each.lost or each.ended for each in self.inputs) and not any(each.parts for each in self.inputs):
            missing = max(clock - len(audio) - self._given, 1)
            self._pending.append(Loss(missing, "source_lost"))
            self._given += missing
        is_expected = source.lost or not source.starts
        if is_new := is_expected or source.end < self._given:
            source.starts.clear()
        source.lost, source.received = False, source.received + len(audio)
        source.starts.append((now, clock - source.received))
        while len(source.starts) > 1 and source.starts[1][0] < now - CLOCK_WINDOW_S:  # A backlog gets time to come.
            source.starts.popleft()
        behind = min(start for _, start in source.starts) + source.received - len(audio) - source.end
        if behind > 0 and (is_new or behind > JUMP_SAMPLES):
            if not is_expected:
                self._report_gap(index, behind, "stalled")
            self.skip(index, behind)
        elif behind < -JUMP_SAMPLES:
            return audio[-behind:]
        elif abs(behind) > SLACK_SAMPLES:
            most = int(len(audio) * STRETCH)
            count = len(audio) + max(-most, min(behind, most))
            return audio[np.arange(count) * len(audio) // count]
        return audio


async def by_samples(sources: Sequence[AsyncIterator[Item]], offsets: Sequence[float]) -> AsyncGenerator[Item, None]:
    """Align recordings, each from its offset in seconds. The result lasts as long as the longest."""
    aligner = Aligner(len(sources))
    for index, offset_s in enumerate(offsets):
        aligner.skip(index, round(offset_s * SAMPLE_RATE))
    while waiting := [
        (bool(source.width), source.end, n) for n, source in enumerate(aligner.inputs) if not source.ended
    ]:
        *_, index = min(waiting)
        if (item := await anext(sources[index], None)) is None:
            aligner.inputs[index].ended = True
        else:
            aligner.add(index, item)
        while all(source.width or source.ended for source in aligner.inputs) and (items := aligner.take(wait=True)):
            for item in items:
                yield item


async def by_clock(sources: Sequence[AsyncIterator[Item]]) -> AsyncGenerator[Item, None]:
    """Align live sources. One that stalls, is lost or ends does not stop the others."""
    aligner, changed, room = Aligner(len(sources)), asyncio.Event(), asyncio.Event()
    clock = asyncio.get_running_loop().time

    async def read(index: int) -> None:
        try:
            async for item in sources[index]:
                await room.wait()
                aligner.add(index, item, clock())
                changed.set()
        finally:
            aligner.inputs[index].ended = True
            changed.set()

    readers = [asyncio.create_task(read(index), name="streamseg-source") for index in range(len(sources))]
    try:
        while not all(source.ended and not source.parts for source in aligner.inputs):
            room.set()
            await changed.wait()
            await asyncio.sleep(_GATHER_S)  # After a busy moment, every source has audio to hand in.
            changed.clear()
            room.clear()
            while items := aligner.take(wait=False):
                for item in items:
                    yield item
            for reader in readers:
                if reader.done():
                    reader.result()
    finally:
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)
