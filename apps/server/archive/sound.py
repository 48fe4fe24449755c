"""A meeting's sound as Ogg Opus, on the meeting's clock."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np

RATE = 16_000
BITS_PER_S = 24_000
ENCODE_EVERY_S = 1.0
ROOM_SAMPLES = 30 * RATE
"""A sender that can wait does so while more than this is not yet encoded."""
MAX_WAITING_SAMPLES = 300 * RATE
"""When more than this waits to be encoded, a live stream's further audio is recorded as silence."""
MAX_GAP_S = 3700.0
"""A gap is recorded as silence, and a longer one than any that a resume can make ends the recording."""
_threads = ThreadPoolExecutor(4, thread_name_prefix="streamseg-opus")


class OpusEncoder:
    """`add` and `close` block. They append to `data`, which is a playable file wherever it is cut."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._samples = 0
        self._file = av.open(self, "w", "ogg", {"page_duration": "500000", "flush_packets": "1"})
        # Long frames and a middling complexity take half the time of the defaults, and suit speech.
        options = {"application": "voip", "frame_duration": "60", "compression_level": "5"}
        self._track = self._file.add_stream("libopus", RATE, options, layout="mono", bit_rate=BITS_PER_S, format="flt")

    def write(self, data: bytes) -> None:
        """FFmpeg calls this."""
        self.data += data

    def add(self, chunks: list[tuple[float, np.ndarray]]) -> None:
        """Encode samples, each chunk at its start in seconds. What is missing before a chunk becomes silence."""
        adjacent: list[np.ndarray] = []
        end = self._samples
        for start_s, samples in chunks:
            if (start := round(start_s * RATE)) > end:
                self._encode(adjacent)
                while self._samples < start:
                    self._encode([np.zeros(min(start - self._samples, 10 * RATE), np.float32)])
                adjacent, end = [], start
            adjacent.append(samples)
            end += len(samples)
        self._encode(adjacent)

    def close(self) -> None:
        if self._samples:
            self._file.mux(self._track.encode(None))
        self._file.close()

    def _encode(self, chunks: list[np.ndarray]) -> None:
        if any(map(len, chunks)):
            frame = av.AudioFrame.from_ndarray(np.concatenate(chunks, dtype=np.float32)[None], "flt", "mono")
            frame.rate, frame.pts = RATE, self._samples
            self._samples += frame.samples
            self._file.mux(self._track.encode(frame))


class SoundRecorder:
    """Takes audio on the loop, and has a thread encode it once a second. `data` grows by what is ready."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.data = bytearray()
        self._warn = warn
        self._waiting: list[tuple[float, np.ndarray]] = []
        self._waiting_samples, self._end_s = 0, 0.0
        self._ended = self._behind = False
        self._due, self._taken = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._encode())
        """It is done when `data` has the end of the sound."""
        self.task.add_done_callback(lambda _: self.end())

    def add(self, start_s: float, samples: np.ndarray) -> None:
        if self._ended:
            return
        if start_s - self._end_s > MAX_GAP_S:
            self.end(f"The sound is recorded only up to {self._end_s:.0f} s, as a gap of over an hour follows.")
        elif self._waiting_samples < MAX_WAITING_SAMPLES:
            self._waiting.append((start_s, samples.copy()))
            self._waiting_samples += len(samples)
            self._end_s, self._behind = start_s + len(samples) / RATE, False
        elif not self._behind:
            self._behind = True
            self._warn(f"The server is too busy to record, so sound is missing from {start_s:.0f} s on.")

    async def room(self) -> None:
        """Wait until more audio may come."""
        while self._waiting_samples > ROOM_SAMPLES and not self._ended:
            self._taken.clear()
            self._due.set()
            await self._taken.wait()

    def end(self, warning: str = "") -> None:
        if warning and not self._ended:
            self._warn(warning)
        self._ended = True
        self._due.set()
        self._taken.set()

    async def _encode(self) -> None:
        loop, last = asyncio.get_running_loop(), False
        encoder = await loop.run_in_executor(_threads, OpusEncoder)
        while not last:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ENCODE_EVERY_S):
                    await self._due.wait()
            chunks, self._waiting, self._waiting_samples, last = self._waiting, [], 0, self._ended
            self._due.clear()
            self._taken.set()
            await loop.run_in_executor(_threads, encoder.add, chunks)
            if last:
                await loop.run_in_executor(_threads, encoder.close)
            self.data += encoder.data
            encoder.data.clear()
