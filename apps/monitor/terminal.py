"""Nothing but the screen may use the terminal while it is shown."""

import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator

HELD_LINES = 200
_MAX_LINE_BYTES = 4096


def has_screen() -> bool:
    """Return whether standard output is a terminal that can be drawn on, with a keyboard to quit by."""
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and (os.isatty(0) or _has_keyboard())


def _has_keyboard() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _held_back(descriptor: int) -> Iterator[None]:
    """Keep the last lines written to `descriptor`, by Python or by a C library, and write them on leaving."""
    held: deque[bytes] = deque(maxlen=HELD_LINES)
    reading, writing = os.pipe()
    original = os.dup(descriptor)

    def collect() -> None:
        with open(reading, "rb") as pipe:
            held.extend(iter(lambda: pipe.readline(_MAX_LINE_BYTES), b""))

    collector = threading.Thread(target=collect, name="streamseg-held-logs", daemon=True)
    collector.start()
    os.dup2(writing, descriptor)
    os.close(writing)
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)
        collector.join(1)  # A child process may still hold the pipe.
        os.write(descriptor, b"".join(held.copy()))


@contextlib.contextmanager
def _as_stream(name: str, path_or_descriptor: str | int, mode: str) -> Iterator[None]:
    original = getattr(sys, name)
    with open(path_or_descriptor, mode, encoding="utf-8") as stream:
        setattr(sys, name, stream)
        try:
            yield
        finally:
            setattr(sys, name, original)


@contextlib.contextmanager
def whole_terminal() -> Iterator[None]:
    """Let Textual draw on standard output and read the keyboard, even when audio comes on standard input.

    By itself it would use standard error and standard input. Logs that are bound for the terminal wait until the end.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_as_stream("__stderr__", os.dup(1), "w"))
        if not os.isatty(0):
            stack.enter_context(_as_stream("__stdin__", "/dev/tty", "r"))
        if os.isatty(2):
            stack.enter_context(_held_back(2))
        yield
