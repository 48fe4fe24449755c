"""`streamseg demo` and `streamseg monitor` as processes, on a pipe and on a pseudo-terminal."""

import collections
import contextlib
import csv
import fcntl
import itertools
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest
import soundfile

from streamseg.apps.cli.demo import CLIP
from tests.support import STREAMSEG, free_port
from tests.support.pulse import Pulse
from tests.support.scripted_pipeline import script_every_engine

ENTER_SCREEN, LEAVE_SCREEN = "\x1b[?1049h", "\x1b[?1049l"


@pytest.fixture
def scripted(monkeypatch):
    script_every_engine(monkeypatch)


class Terminal:
    """A command whose controlling terminal, of 80x24, the test reads and types on."""

    def __init__(self, command, environment=(), **streams):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self._seen = b""
        adopt = (
            "import fcntl, os, sys, termios; fcntl.ioctl(1, termios.TIOCSCTTY, 0); os.execv(sys.argv[1], sys.argv[1:])"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-c", adopt, *map(str, command)],
            **{"stdin": slave, "stdout": slave, "stderr": slave} | streams,
            start_new_session=True,
            env=os.environ | {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24"} | dict(environment),
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
        os.close(self._master)

    def read(self, until=None):
        """All output so far, once it holds `until` or the command has ended."""
        deadline = time.monotonic() + 120
        with contextlib.suppress(OSError):  # This is how Linux says that the other side has closed.
            while until is None or until.encode() not in self._seen:
                assert select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0], self._seen[-3000:]
                if not (data := os.read(self._master, 1 << 16)):
                    break
                self._seen += data
        text = self._seen.decode(errors="replace")
        assert until is None or until in text, text[-3000:]
        return text

    def type(self, keys):
        os.write(self._master, keys.encode())


def test_the_demo_prints_its_turns_and_tells_its_three_voices_apart(models):
    output = subprocess.run([*STREAMSEG, "demo"], capture_output=True, text=True, check=True).stdout
    assert "synthetic" in output.splitlines()[0] and "\x1b" not in output
    turns = [
        (float(start), float(end), who) for start, end, who in re.findall(r"([\d.]+) - +([\d.]+) s  (S\d+)", output)
    ]
    for gone, kept in re.findall(r"(S\d+) was (S\d+) all along", output):
        turns = [(start, end, kept if who == gone else who) for start, end, who in turns]
    shared = collections.defaultdict(collections.Counter)
    with (Path(__file__).parent / "demo.tsv").open() as reference:
        for line in csv.DictReader(reference, delimiter="\t"):
            for start, end, who in turns:
                shared[line["voice"]][who] += max(0, min(end, float(line["end"])) - max(start, float(line["start"])))
    best = [counts.most_common(1)[0] for counts in shared.values()]
    assert len({who for who, _ in best}) == 3
    assert sum(seconds for _, seconds in best) > 0.85 * sum(end - start for start, end, _ in turns)
    overlap_s = sum(max(0, min(a[1], b[1]) - max(a[0], b[0])) for a, b in itertools.combinations(turns, 2))
    assert overlap_s > 0.7


@pytest.mark.parametrize("how", ["q", "\x03", signal.SIGTERM])
@pytest.mark.slow
def test_the_demo_opens_the_monitor_and_gives_the_terminal_back(scripted, how):
    with Terminal([*STREAMSEG, "demo"]) as terminal:
        assert "synthetic" in terminal.read("100%")
        terminal.type(how) if isinstance(how, str) else terminal.process.send_signal(how)
        output = terminal.read()
        assert LEAVE_SCREEN in output and "Traceback" not in output
        assert terminal.process.wait() == 0


@pytest.mark.slow
def test_the_microphone_is_the_default_and_its_silence_and_loss_are_told(scripted, tmp_path):
    soundfile.write(tmp_path / "words.wav", *soundfile.read(CLIP, frames=3 * 16000))
    command = [*STREAMSEG, "monitor", "--hop", "0.5", "--max-lag", "30"]
    with Pulse() as pulse, Terminal(command, pulse.environment) as terminal:
        terminal.read("The input has been silent")
        pulse.play(tmp_path / "words.wav")
        terminal.read("100%")
        pulse.unplug()
        terminal.read("No audio has arrived")
        terminal.type("q")
        screen = terminal.read().partition(ENTER_SCREEN)[2].rpartition(LEAVE_SCREEN)[0]
        assert terminal.process.wait() == 0
    assert "the microphone" in screen and "ALSA" not in screen and "streamseg:" not in screen


@pytest.mark.slow
def test_audio_on_stdin_leaves_the_keyboard_working_and_stderr_may_be_a_file(scripted, tmp_path):
    audio = soundfile.read(CLIP, dtype="int16", frames=24000)[0].tobytes()
    with (
        (tmp_path / "log").open("w") as log,
        Terminal([*STREAMSEG, "monitor", "-"], stdin=subprocess.PIPE, stderr=log) as terminal,
    ):
        terminal.process.stdin.write(audio)
        terminal.process.stdin.flush()
        terminal.read("No audio has arrived")
        terminal.type("q")
        terminal.read()
        assert terminal.process.wait() == 0
    assert "\x1b" not in (tmp_path / "log").read_text()


def test_what_libraries_write_waits_until_the_screen_is_gone():
    script = """
import os, sys
from streamseg.apps.monitor.terminal import whole_terminal
with whole_terminal():
    for number in range(20000):
        os.write(2, b"noise %d\\n" % number)
    print("picture", file=sys.__stderr__, flush=True)
"""
    with Terminal([sys.executable, "-c", script]) as terminal:
        assert terminal.read().splitlines() == ["picture", *(f"noise {number}" for number in range(19800, 20000))]


def test_a_source_that_fails_later_closes_the_screen_and_says_why(scripted):
    with Terminal([*STREAMSEG, "monitor", "-"], stdin=subprocess.PIPE) as terminal:
        terminal.read(ENTER_SCREEN)
        terminal.process.stdin.close()
        after = terminal.read().rpartition(LEAVE_SCREEN)[2]
        assert terminal.process.wait() == 1
    assert "streamseg: error:" in after and "Traceback" not in after


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["missing.wav"], 1, "missing.wav"),
        (["-"], 2, "Standard input is the keyboard"),
        (["a.wav", "--server", "127.0.0.1:{port}"], 2, "watches one thing"),
        ([CLIP, "--stream", "a"], 2, "--server or --mqtt"),
        (["--server", "127.0.0.1:{port}", "--stream", "a/b"], 2, "not usable"),
        (["--server", "ftp://me:hunter2@127.0.0.1:{port}"], 2, "Give a URL"),
        (["--server", "http://127.0.0.1:{port}?token=hunter2"], 1, "streamseg serve"),
        (["--mqtt", "mqtt://me:hunter2@127.0.0.1:{port}"], 1, "broker"),
    ],
)
def test_an_error_at_the_start_is_a_plain_message(flags, status, message):
    port = free_port()
    with Terminal([*STREAMSEG, "monitor", *(str(flag).format(port=port) for flag in flags)]) as terminal:
        output = terminal.read()
        assert terminal.process.wait() == status
    assert message in output
    assert not any(text in output for text in ("\x1b", "Traceback", "hunter2"))
