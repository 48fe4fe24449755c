"""Files, named pipes and stdin."""

import os
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from streamseg.audio.items import Item
from streamseg.errors import SourceError
from streamseg.sources.containers import headers
from streamseg.sources.containers.decode import decode
from streamseg.sources.reader import Reader, open_file, receive
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker

_STDIN = 0


def read_stdin(request: Request, worker: Worker) -> Iterator[Item]:
    if os.isatty(_STDIN):
        raise SourceError("stdin is a terminal.", "Pipe audio into it, or give a file, a URL or mic.")
    yield from _read(_STDIN, request, worker, headerless_by_default=True)


def require_file(path: Path, request: Request) -> None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        raise SourceError(
            f"{request.label} does not exist.", "Give a media file, a URL, mic, or - for stdin."
        ) from None
    except (OSError, ValueError) as error:
        raise _unreadable(request, error) from None
    if stat.S_ISDIR(mode):
        raise SourceError(f"{request.label} is a folder.", "Give one recording in it.")


def read_file(path: Path, request: Request, worker: Worker) -> Iterator[Item]:
    try:
        # Without O_NONBLOCK, a named pipe would block until it has a writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise _unreadable(request, error) from None
    try:
        yield from _read(descriptor, request, worker, headerless_by_default=not path.is_file())
    finally:
        os.close(descriptor)


def _read(descriptor: int, request: Request, worker: Worker, *, headerless_by_default: bool) -> Iterator[Item]:
    try:
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and os.lseek(descriptor, 0, os.SEEK_CUR) == 0:
            reader: Reader = open_file(worker, descriptor)
        else:
            reader = Reader(lambda: receive(worker, descriptor))
            worker.set_open()
        if headerless_by_default and not (
            request.format or headers.has_signature(reader) or headers.has_frames(reader)
        ):
            request = replace(request, format=request.stated_format("s16le", 16000, 1))
        yield from decode(worker, reader, request)
    except OSError as error:
        raise _unreadable(request, error) from None


def _unreadable(request: Request, error: Exception) -> SourceError:
    reason = getattr(error, "strerror", None) or error
    return SourceError(f"{request.label} cannot be read: {reason}.", "Check the path and its permissions.")
