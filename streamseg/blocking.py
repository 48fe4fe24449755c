"""`streamseg.diarize`, for programs without asyncio and for notebooks, whose loop is running already."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

from streamseg.config import load_settings
from streamseg.engine.engine import Engine
from streamseg.meeting.meeting import Meeting
from streamseg.settings import Settings
from streamseg.sources.audio import Audio


class _Background:
    """A loop on a thread of its own. It keeps the last engine, and with it the models, for the next call."""

    def __init__(self) -> None:
        self._starting, self._turn = threading.Lock(), asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._kept: tuple[Settings, Engine] | None = None
        self._stack = AsyncExitStack()

    def wait_for(self, work: Coroutine[None, None, Meeting]) -> Meeting:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="streamseg-diarize", daemon=True).start()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # at Ctrl-C

    async def diarize(self, settings: Settings, source: Audio, **options: Any) -> Meeting:
        async with self._turn:
            if self._kept is None or self._kept[0] != settings or self._kept[1].failure:
                self._kept = None
                await self._stack.aclose()
                self._kept = settings, await self._stack.enter_async_context(Engine(settings))
            return await self._kept[1].diarize(source, **options)


# The last is this process's. A fork leaves the threads behind, so a child can neither use nor close its parent's.
# It keeps them all the same, or asyncio would log that their tasks were destroyed.
_backgrounds = [_Background()]
os.register_at_fork(after_in_child=lambda: _backgrounds.append(_Background()))


def diarize(
    source: Audio,
    *,
    rate: int | None = None,
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    **settings: object,
) -> Meeting:
    """Who spoke when in a whole recording: a file, a URL, a `Source`, or an array with its `rate`.

    Other keywords are settings, such as `device="cpu"`. While they stay the same, the models are loaded once.
    """
    counts = {"speakers": speakers, "min_speakers": min_speakers, "max_speakers": max_speakers}
    background = _backgrounds[-1]
    return background.wait_for(background.diarize(load_settings(**settings), source, rate=rate, **counts))
