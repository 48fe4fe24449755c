"""A microphone without hardware: a private PulseAudio whose null sink is played into and recorded from."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support import program

NAME = "desk_microphone"
_ASOUNDRC = f"""pcm.{NAME} {{ type pulse; device "mic.monitor" }}
pcm.!default {{ type pulse }}
"""
_SPEAKERS = "module-null-sink sink_name=speakers rate=48000 channels=2 norewinds=1"


class Pulse:
    """`with Pulse() as pulse:`. Programs whose environment has `pulse.environment` see it as `mic` and `mic:desk`."""

    def __init__(self, rate=44100, channels=2):
        self._sink = f"module-null-sink sink_name=mic rate={rate} channels={channels} norewinds=1"
        self._programs = {name: program(name) for name in ("pulseaudio", "pactl", "paplay")}
        self._home = Path(tempfile.mkdtemp(prefix="pulse"))  # A socket's path must be short.
        (self._home / ".asoundrc").write_text(_ASOUNDRC)
        self.environment = {key: str(self._home) for key in ("HOME", "XDG_RUNTIME_DIR")}
        self.environment["PULSE_SERVER"] = f"unix:{self._home}/socket"
        self._processes = []

    def __enter__(self):
        self.plug()
        return self

    def __exit__(self, *_):
        self.unplug()
        shutil.rmtree(self._home, ignore_errors=True)

    def plug(self):
        protocol = f"module-native-protocol-unix socket={self._home}/socket auth-anonymous=1"
        options = ["-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm"]
        self.server = self._start("pulseaudio", *options, "-L", self._sink, "-L", _SPEAKERS, "-L", protocol)
        deadline = time.monotonic() + 60
        while self._start("pactl", "set-default-source", "mic.monitor").wait():
            if self.server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("PulseAudio did not start")
            time.sleep(0.05)
        self._start("pactl", "set-default-sink", "speakers").wait()

    def unplug(self):
        while self._processes:
            process = self._processes.pop(0)
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            process.wait()

    def play(self, path, sink="mic"):
        """Start to play a WAV file into the microphone, or into `speakers`, which `system` records."""
        return self._start("paplay", "-d", sink, str(path))

    def _start(self, name, *arguments):
        quiet = subprocess.DEVNULL
        command = [self._programs[name], *arguments]
        self._processes.append(subprocess.Popen(command, env=os.environ | self.environment, stdout=quiet, stderr=quiet))
        return self._processes[-1]
