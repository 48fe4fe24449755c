"""Writes events to a file or a pipe without blocking the loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import BinaryIO

from streamseg.engine.subscription import Subscription
from streamseg.errors import SettingsError
from streamseg.formats.event_lines import FORMATS, rttm


async def write_events(
    events: Subscription, file: BinaryIO, format: str = "jsonl", *, file_id: str | None = None
) -> None:
    """Write `events` to `file` as `jsonl` or `rttm`, flushing as they come, until they end.

    `file_id` stands for the stream's name in RTTM.
    """
    if format not in FORMATS:
        raise SettingsError(f"There is no format {format!r}.", f"Give {' or '.join(FORMATS)}.")

    encode = partial(rttm, file_id=file_id) if format == "rttm" else FORMATS[format]

    def write(data: bytes) -> None:
        rest = memoryview(data)
        while rest:  # An unbuffered file may take only a part.
            rest = rest[file.write(rest) or 0 :]
        file.flush()

    thread = ThreadPoolExecutor(1, thread_name_prefix="streamseg-writer")
    try:
        while batch := await events.batch():
            if data := b"".join(map(encode, batch)):
                await asyncio.get_running_loop().run_in_executor(thread, write, data)
    finally:
        thread.shutdown(wait=False)
