"""Microphones and the computer's output, each recorded by a child process (see `capture`) and watched from here."""

import contextlib
import json
import logging
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamseg.audio.items import Item, Loss, Notice
from streamseg.audio.pcm import Converter
from streamseg.errors import SourceError
from streamseg.sources.local import capture
from streamseg.sources.reader import Reader, receive
from streamseg.sources.reconnect import Attempt, ConnectionLost, reconnecting
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker
from streamseg.text import printable
from streamseg.timebase import SAMPLE_RATE

OPEN_TIMEOUT_S = 15.0
WATCHDOG_S = 1.5
"""A microphone that gives no block for this long is lost. PortAudio does not always say so."""
DEAD_S = 3.0
"""A working microphone always picks up some noise. One that gives exact zeros for this long draws a warning."""

_PROGRAM = [sys.executable, "-P", capture.__file__]
_REMEDY = "`streamseg devices` lists the microphones."
_log = logging.getLogger("streamseg.sources")


class Microphone(NamedTuple):
    """An input device. `mic:NAME` opens it, and `mic` the `default` one."""

    name: str
    rate: int
    channels: int
    default: bool


def microphones() -> list[Microphone]:
    """Return the microphones that are there now. This blocks for a moment, and raises SourceError without PortAudio."""
    try:
        done = subprocess.run(_PROGRAM, stdin=subprocess.DEVNULL, capture_output=True, timeout=OPEN_TIMEOUT_S)
        answer = json.loads(done.stdout)
    except (subprocess.TimeoutExpired, ValueError):
        answer = {"error": "PortAudio does not answer"}
    if "error" in answer:
        remedy = answer.get("remedy", "Check the sound system.")
        raise SourceError(f"Microphones cannot be listed: {printable(answer['error'])}.", remedy)
    return [Microphone(*(mic[field] for field in Microphone._fields)) for mic in answer["microphones"]]


def read_microphone(name: str, request: Request, worker: Worker) -> Iterator[Item]:
    """Yield the audio of the microphone that `name` picks, or of the default. A lost one is found again by name."""
    zeros, warned = 0, False
    for item in _record(name, request, worker):
        yield item
        if isinstance(item, np.ndarray) and not warned:
            zeros = 0 if item.any() else zeros + len(item)
            if warned := zeros >= DEAD_S * SAMPLE_RATE:
                yield Notice(
                    "no_signal",
                    f"Only exact zeros have come from {request.label} for {DEAD_S:g} s. It is muted, or access is "
                    "denied: on macOS, allow your terminal in System Settings > Privacy & Security > Microphone.",
                )


def read_system(request: Request, worker: Worker) -> Iterator[Item]:
    """Return what the default output plays."""
    return _record(None, request, worker)


def _record(name: str | None, request: Request, worker: Worker) -> Iterator[Item]:
    """Record the microphone that has this name or, without a name, the computer's output."""
    request.require_track(1)
    remedy = "Check that PulseAudio or PipeWire runs." if name is None else _REMEDY

    def connect(attempt: Attempt) -> Iterator[Item]:
        nonlocal name
        try:
            with _recorder(["--system"] if name is None else [name, str(request.channel or 1)]) as pipe:
                timeout_s = OPEN_TIMEOUT_S
                reader = Reader(lambda: receive(worker, pipe, timeout_s))
                mic = _read_header(reader, request)
                name = None if name is None else mic["name"]
                shown = printable(mic["name"])
                _log.info("Recording from %s: %d Hz, %d channel(s)", shown, mic["rate"], mic["channels"])
                converter = Converter(request.stated_format("f32le", mic["rate"], mic["channels"]))
                for lost, data in _blocks(reader):
                    timeout_s = WATCHDOG_S
                    attempt.received()
                    if lost:
                        yield from converter.flush()
                        yield Loss(max(1, lost * SAMPLE_RATE // mic["rate"]), "overflow")
                    yield from converter.convert(data)
                yield from converter.flush()
                reader.raise_error()
                raise OSError("the device stopped")
        except OSError as error:
            raise ConnectionLost(request.label, error, remedy) from None

    return reconnecting(connect, request.label, worker)


@contextlib.contextmanager
def _recorder(arguments: list[str]) -> Iterator[int]:
    """Yield the pipe from a recording process.

    It has a session of its own, so that Ctrl-C does not look like a loss.
    """
    command = [*_PROGRAM, *arguments]
    quiet = subprocess.DEVNULL  # ALSA complains of every device that it lacks.
    with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, start_new_session=True) as child:
        assert child.stdout is not None
        try:
            yield child.stdout.fileno()
        finally:
            child.kill()


def _read_header(reader: Reader, request: Request) -> Any:
    line = b""
    while not line.endswith(b"\n"):
        if not (byte := reader.read(1)):
            reader.raise_error()
            raise OSError("its recorder stopped")
        line += byte
    answer = json.loads(line)
    if "error" in answer:
        raise ConnectionLost(request.label, printable(answer["error"]), answer.get("remedy", _REMEDY))
    return answer


def _blocks(reader: Reader) -> Iterator[tuple[int, bytes]]:
    while len(reader.peek(capture.BLOCK.size)) == capture.BLOCK.size:
        lost, size = capture.BLOCK.unpack(reader.read(capture.BLOCK.size))
        if len(reader.peek(size)) == size:
            yield lost, reader.read(size)
