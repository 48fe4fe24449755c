"""Helpers that tests share."""

import asyncio
import functools
import shutil
import socket
import sys
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SPEECH = ROOT / "tests/speech"
SPEAKERS = ["cori", "john", "ljspeech", "awb", "slt", "kal16", "cori-low", "john-high", "ljspeech-low", "john-low"]
"""Each has a recording `solo-SPEAKER` of 14 s."""
STREAMSEG = [sys.executable, "-m", "streamseg.apps.cli"]
"""The command line, for subprocesses."""


@functools.cache
def _decode(name):
    import soundfile

    audio, rate = soundfile.read(recording(name), dtype="float32")
    assert rate == 16000
    return audio


def recording(name="dialogue"):
    """The path of a bundled recording. tests/speech/README.md lists them."""
    (path,) = (path for path in SPEECH.glob(f"{name}.*") if path.suffix in (".flac", ".opus"))
    return path


def speech(name="dialogue", start_s=0.0, end_s=None):
    """An excerpt of a bundled recording, as 16 kHz mono float32."""
    return _decode(name)[round(start_s * 16000) : None if end_s is None else round(end_s * 16000)].copy()


def lines(name="dialogue"):
    """Who says what in a bundled recording: `(speaker, start_s, end_s, text)` for each sentence."""
    rows = (row.split("\t") for row in (SPEECH / f"{name}.tsv").read_text(encoding="utf-8").splitlines()[1:])
    return [(speaker, float(start), float(end), text) for start, end, speaker, text in rows]


def _on_the_tests_own_stack():
    try:
        task = asyncio.current_task()
    except RuntimeError:  # No event loop is running.
        task = None
    coroutine = task.get_coro().__qualname__ if task else "test_"
    is_test_or_fixture = (coroutine.startswith("test_") and "<locals>" not in coroutine) or "_fixture" in coroutine
    return is_test_or_fixture and threading.current_thread() is threading.main_thread()


def program(name):
    """The path of a system program; the test skips without it."""
    if not _on_the_tests_own_stack():  # Elsewhere a skip would not reach pytest, and the test could hang.
        raise RuntimeError(f"Ask for {name} in a fixture or in the test itself, not in a task or a thread.")
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin") or pytest.skip(f"needs {name}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
