"""`streamseg run SOURCE` writes a live stream's events."""

import argparse
import asyncio
import io
import logging
import os
import sys
import time
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, BinaryIO, cast

import streamseg

from .options import add_engine, add_mqtt, add_source, check_mqtt, on_stop, open_source, trouble
from .saving import Saver, add_save

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

STUCK_S = 5.0
"""After a signal, stdout is given up once a write has waited this long."""
WRITE_BYTES = 1 << 16

log = logging.getLogger("streamseg.run")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["jsonl", "rttm"], default="jsonl", help="what to write (default: jsonl)")
    parser.add_argument("--name", help="the stream's name in events and topics (default: from the source)")
    add_save(parser)
    add_source(parser)
    add_engine(parser, "revise")
    add_mqtt(parser)


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    source = open_source(args)
    name = source.name if args.name is None else streamseg.check_stream_name(args.name)
    check_mqtt(settings)
    async with AsyncExitStack() as stack:
        saver = await stack.enter_async_context(Saver(args.save, args.source, settings))
        engine = await stack.enter_async_context(streamseg.Engine(settings.with_node(name)))
        sink = None
        if settings.mqtt:
            sink = await stack.enter_async_context(streamseg.MqttSink(engine, wait=not source.paced))
        stream = await stack.enter_async_context(engine.play(source, name=name))
        stream.on_event = _log_trouble
        saver.follow(stream, source)
        written = await _write_all(stream, args.format, args.name or source.file_id)
    if not written:
        log.error("The last events were not written: stdout was stuck for %g s. Check its reader.", STUCK_S)
        os._exit(1)  # A thread is still in that write.
    return 1 if sink and sink.undelivered else 0


class _Stdout(io.RawIOBase):
    """This writes a pipeful at a time, which tells a slow reader from one that has stopped."""

    waiting_since: float | None = None

    def write(self, data: "ReadableBuffer") -> int:
        self.waiting_since = time.monotonic()
        count = os.write(sys.stdout.fileno(), memoryview(data)[:WRITE_BYTES])
        self.waiting_since = None
        return count


async def _write_all(stream: streamseg.Stream, format: str, file_id: str) -> bool:
    """Write the events to stdout; a signal ends the stream. Return False if stdout was stuck after a signal."""
    stdout, signalled_at = _Stdout(), None

    def stop() -> None:
        nonlocal signalled_at
        signalled_at = time.monotonic()
        stream.end("interrupted")

    writer = asyncio.create_task(streamseg.write_events(stream.events, cast(BinaryIO, stdout), format, file_id=file_id))
    with on_stop(stop):
        while not writer.done():
            since = stdout.waiting_since
            if signalled_at and since and time.monotonic() > max(signalled_at, since) + STUCK_S:
                writer.cancel()
                return False
            await asyncio.wait([writer], timeout=0.5)
    writer.result()
    return True


def _log_trouble(event: streamseg.Event) -> None:
    """Log warnings and gaps, because RTTM has no place for them and few people read JSON Lines by eye."""
    if message := trouble(event):
        log.warning("%s", message)
