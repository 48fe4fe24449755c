"""A stream's audio, cut into the steps that wait for the device. The caller brings the time.

Every step depends on sample positions alone, which is why packet sizes and pace cannot change the events.
"""

from collections import deque
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec.structs import replace

from streamseg.diarization.base import Hop
from streamseg.meeting.events import Event, Gap, StreamWarning
from streamseg.timebase import SAMPLE_RATE, Floats, Geometry, seconds

BRIDGED_GAP_SAMPLES = SAMPLE_RATE // 2
"""A shorter gap is filled with silence, so that a lost packet does not cost the window its context."""


class Restart(NamedTuple):
    """After a cut, audio goes on at `sample`."""

    sample: int


class Finish(NamedTuple):
    """The last step."""

    samples: int
    reason: str


Step: TypeAlias = Hop | Restart | Finish | Event


class Inbox:
    """Takes audio, gaps and warnings in the order they happened, and hands out steps in that order."""

    def __init__(self, hop_frames: int, geometry: Geometry) -> None:
        self.received = 0
        """The stream's clock: samples of audio and gaps so far."""
        self.hops = 0
        """This counts the hops that wait."""
        self.ended = False
        self.shape: tuple[int, ...] = ()
        """The shape of one sample. It is `(channels,)` if the channels are diarized apart."""
        self._hop_frames, self._geometry, self._frame_samples = hop_frames, geometry, geometry.frame_samples
        self._steps: deque[Step] = deque()
        self._parts: list[Floats] = []  # This audio does not fill a hop yet.
        self._position = 0  # `_parts` begins at this sample.
        self._end = 0  # The last window ended at this frame.
        self._start = 0  # This is the first sample since the last cut.
        self._sound_until = 0  # Only digital silence follows this sample.
        self._cut = False
        self._covered = 0  # The last gap has taken the time of so many samples that are still to come.
        self._last_gap_end_s = 0.0  # The last gap that was taken ends here.

    def __bool__(self) -> bool:
        return bool(self._steps)

    @property
    def waiting_since(self) -> float | None:
        """Return when the oldest waiting hop was complete."""
        if not self.hops:
            return None
        return next((step.arrived for step in self._steps if isinstance(step, Hop)), None)

    @property
    def channels(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def missing(self) -> int:
        """Return how many more samples it takes to make a step."""
        return 0 if self._cut else (self._end + self._hop_frames) * self._frame_samples - self.received

    @property
    def begun(self) -> bool:
        return self._cut or self.received > 0

    def add(self, samples: Floats, now: float) -> Floats:
        """Append audio, and return it without what a gap has covered already. The array is kept, not copied."""
        if self._cut:
            self.lose(0, "stalled", now)
        if self._covered:
            samples = samples[self._uncover(len(samples)) :]
        added = samples
        while (wanted := (self._end + self._hop_frames) * self._frame_samples - self.received) <= len(samples):
            self._parts.append(samples[:wanted])
            self.received += wanted
            self._queue_hop(self._end + self._hop_frames, now)
            samples = samples[wanted:]
        if len(samples):
            self._parts.append(samples)
            self.received += len(samples)
        return added

    def warn(self, code: str, message: str) -> None:
        self._steps.append(StreamWarning(code=code, message=message))

    def cut(self, now: float) -> None:
        """Decide all audio so far. Only a gap or the end can follow."""
        if not self._cut:
            self._cut = True
            frames = self._geometry.frames_covering(self.received)
            self._queue_cut(now, last_sample=frames * self._frame_samples)

    def lose(self, samples: int, reason: str, now: float) -> None:
        """Run the clock on over audio that is missing."""
        start, samples = self.received, samples - self._uncover(samples)
        if not self._cut and samples < BRIDGED_GAP_SAMPLES:
            if samples:
                self._steps.append(Gap(start=seconds(start), end=seconds(start + samples), reason=reason))
                self.add(np.zeros((samples, *self.shape), np.float32), now)
            return
        self.cut(now)
        # The zeros that padded the cut are in the ring for good, so audio cannot return before their end.
        self.received = self._position = self._start = max(start + samples, self._position)
        self._covered += self.received - (start + samples)
        self._end, self._cut = self._geometry.frames_covering(self.received), False
        self._steps.append(Gap(start=seconds(start), end=seconds(self.received), reason=reason))
        self._steps.append(Restart(self.received))

    def skip(self, now: float) -> None:
        """Give up all waiting audio as one gap. Warnings are kept."""
        first = next((i for i, step in enumerate(self._steps) if isinstance(step, Hop)), None)
        if first is None or self._cut:
            return
        dropped = [self._steps.pop() for _ in range(len(self._steps) - first)][::-1]
        oldest = dropped[0]
        assert isinstance(oldest, Hop)
        self._steps.extend(step for step in dropped if isinstance(step, StreamWarning))
        missing = self.received - oldest.position
        self.hops, self._parts = 0, []
        self.received = self._position = oldest.position
        self._start, self._sound_until = oldest.start, oldest.position
        self.cut(now)
        self.lose(missing, "overload", now)

    def finish(self, reason: str, now: float) -> None:
        frames = self._geometry.frames_covering(self.received)
        if self._cut or frames == self._geometry.frames_covering(self._start):
            self.received = frames * self._frame_samples  # A cut or a gap has made these final already.
        else:
            self._queue_cut(now, last_sample=self.received)
        self._steps.append(Finish(self.received, reason))
        self.ended = self._cut = True

    def take(self, hops: int) -> list[Step]:
        """The oldest steps, with at most `hops` hops. They stop at a gap, as later audio could overwrite theirs."""
        if hops and len(self._steps) == self.hops == 1:
            self.hops = 0
            return [self._steps.popleft()]
        taken: list[Step] = []
        while self._steps:
            if isinstance(self._steps[0], Hop):
                if not hops:
                    break
                hops -= 1
                self.hops -= 1
            elif isinstance(self._steps[0], Restart) and any(isinstance(step, Hop) for step in taken):
                hops = 0
            step = self._steps.popleft()
            if isinstance(step, Gap):  # Skipped audio may begin inside the silence of a short gap.
                step, self._last_gap_end_s = replace(step, start=max(step.start, self._last_gap_end_s)), step.end
            taken.append(step)
        return taken

    def _uncover(self, samples: int) -> int:
        """Return how many of the next `samples` to skip, to keep the clock true after a lengthened gap."""
        taken = min(samples, self._covered)
        self._covered -= taken
        return taken

    def _queue_cut(self, now: float, last_sample: int) -> None:
        end = self._geometry.frames_covering(self.received) + self._geometry.blind_frames
        self._parts.append(np.zeros((end * self._frame_samples - self.received, *self.shape), np.float32))
        self._queue_hop(end, now, last_sample)

    def _queue_hop(self, end: int, now: float, last_sample: int | None = None) -> None:
        samples = self._parts[0] if len(self._parts) == 1 else np.concatenate(self._parts)
        end_sample = end * self._frame_samples
        if samples.item(-1) or samples.any():
            self._sound_until = end_sample
        start = max(self._start, end_sample - self._geometry.window_samples)
        self._steps.append(Hop(self._position, samples, start, end, self._sound_until <= start, now, last_sample))
        self.hops += 1
        self._parts, self._position, self._end = [], end_sample, end
