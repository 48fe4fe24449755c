"""Keeps a recogniser fed with a stream's utterances, on a thread of its own and with bounded lag."""

import asyncio
import contextlib
import logging
import os
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np

from streamseg import Event, StreamEnded, StreamsegError
from streamseg.transcript.words import Word

from .utterances import RATE, Samples, Utterance, UtteranceCutter

log = logging.getLogger("streamseg.captions")

MAX_BACKLOG_S = 28.0
"""Of speech that waits. It fits one call of Whisper."""
_NICENESS = 5


def recogniser_thread() -> ThreadPoolExecutor:
    """A thread that gives way to the hops. Load the recogniser on it, so that its own threads do too."""

    def give_way() -> None:
        if sys.platform == "linux":  # elsewhere this would slow the whole process
            with contextlib.suppress(OSError):
                os.nice(_NICENESS)

    return ThreadPoolExecutor(1, thread_name_prefix="streamseg-recogniser", initializer=give_way)


class Transcriber:
    """`behind` says what happens when speech comes faster than it is transcribed.

    With "wait", each utterance has its own call, so that a file always gives the same words. With "join", those that
    wait share a call, which costs little more than one. "skip" joins too, and drops the oldest rather than hold the
    stream back.
    """

    whole_utterances = True

    def __init__(
        self,
        transcribe: Callable[[Utterance], list[Word]],
        thread: ThreadPoolExecutor,
        behind: Literal["wait", "join", "skip"] = "wait",
    ) -> None:
        self.behind = behind
        self._transcribe, self._thread = transcribe, thread
        self._cutter = UtteranceCutter()
        self._backlog: deque[Utterance] = deque()
        self._news, self._room = asyncio.Event(), asyncio.Event()
        self._ended = self._stopped = False

    def add_audio(self, start_s: float, samples: Samples) -> None:
        self._cutter.add_audio(start_s, samples)

    async def follow(self, event: Event) -> None:
        self._backlog += self._cutter.add_event(event)
        self._ended |= isinstance(event, StreamEnded)
        self._news.set()
        while sum(utterance.seconds for utterance in self._backlog) > MAX_BACKLOG_S:
            if self.behind == "skip":
                lost = self._backlog.popleft()
                log.warning(
                    "The recogniser is too slow: no captions from %.1f s to %.1f s. Choose a smaller --asr-model.",
                    lost.start,
                    lost.end,
                )
            elif self._stopped:
                self._backlog.pop()  # a file that was read ahead: end where the captions have got to
            else:
                self._room.clear()
                await self._room.wait()

    async def read(self) -> list[Word] | None:
        while not self._backlog or (self._stopped and not self._ended):
            if self._ended:
                return None
            self._news.clear()
            await self._news.wait()
        utterance = self._take()
        self._room.set()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._transcribe, utterance)
        except (RuntimeError, ValueError, MemoryError) as error:
            raise StreamsegError(f"The recogniser failed at {utterance.start:.1f} s: {error}.") from error

    def stop(self) -> None:
        """Finish soon: what waits at the end of the stream shares a last call."""
        self._stopped = True
        self._room.set()

    def _take(self) -> Utterance:
        taken = [self._backlog.popleft()]
        joining = self.behind != "wait" or self._stopped
        while joining and self._backlog and self._backlog[0].end - taken[0].start <= MAX_BACKLOG_S:
            taken.append(self._backlog.popleft())
        offsets = [round((utterance.start - taken[0].start) * RATE) for utterance in taken]
        samples = np.zeros(offsets[-1] + len(taken[-1].samples), np.float32)
        for offset, utterance in zip(offsets, taken, strict=True):
            samples[offset : offset + len(utterance.samples)] = utterance.samples
        return Utterance(taken[0].start, samples)
