"""Each page's `console` and `python` blocks run in order, and print what the page shows.

A block with a title is saved as that file. To save time, recordings are cut after their first two speakers, a file
stands for the microphone, and Whisper is `tiny`. So numbers, case and punctuation may differ; `...` is any text.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import soundfile

from tests.support import ROOT, SPEECH, free_port, program, speech, whisper
from tests.support.broker import Broker
from tests.support.manual import PAGES, blocks, title
from tests.support.scripted_pipeline import scripted_environment, voices

CUT_S = 11.1
WITHOUT_NETWORKS = {"docs/how-to/mqtt.md", "docs/how-to/video-call.md", "docs/reference/python.md"}
"""These get the scripted pipeline, and tones for speech."""
ENDLESS = "mosquitto_sub"


def examples(page):
    """`(kind, code, output)` in order. A program that only defines a function has a test beside its app's."""
    found = blocks(page)
    for (kind, name, text), (next_kind, _, output) in zip(found, [*found, ("", "", "")][1:], strict=True):
        if name:
            yield "file", name, text
        elif kind == "python" and next_kind == "output":
            yield "python", text, output
        elif kind == "console":
            yield from (("shell", *step) for step in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text))


def matches(shown, printed):
    def plain(text):
        text = re.sub(r'"run":"\w+"|(?<![\w.])\d[\d.:]*', " 0 ", text)
        return " ".join(re.findall(r"\w+", text.lower()))

    return re.fullmatch(".*".join(re.escape(plain(part)) for part in shown.split("...")), plain(printed)) is not None


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("0.4 S1: Hello.", "1.25 S1: hello", True),
        ("S1 0.4\n...\n", "S1 0.5\nS2 3\n", True),
        ("0.4 S1: Hello.", "0.4 S2: Hello.", False),
        ("S1 0.4", "S1 0.4\nS2 3", False),
        ("S1\n...\n", "", False),
    ],
)
def test_outputs_are_compared_by_their_words(shown, printed, same):
    assert matches(shown, printed) == same


def fill(folder, models, *, tones):
    """The files that the pages name."""
    talk = (
        voices((1, 0.4, 2), (2, 2.5, 4), seconds=4.5) if tones else soundfile.read(ROOT / "apps/monitor/demo.opus")[0]
    )
    recordings = dict.fromkeys(("mic", "talk.opus", "apps/monitor/demo.opus"), talk)
    recordings |= {"system": 0 * talk, "john.flac": speech("solo-john", 0, 6)}
    recordings["tests/speech/dialogue.flac"] = speech("dialogue", 0, CUT_S)
    for name, audio in recordings.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, audio[: round(CUT_S * 16000)], 16000, format="FLAC")
    shutil.copy(SPEECH / "dialogue.rttm", folder / "tests/speech")
    (folder / "models").symlink_to(models)
    (folder / "examples").symlink_to(ROOT / "examples")


@contextlib.contextmanager
def started(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_port(port, process):
    while True:
        assert process.poll() is None
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=title)
def test_a_page_prints_what_it_shows(page, models, tmp_path):
    steps, port, tones = list(examples(page)), free_port(), title(page) in WITHOUT_NETWORKS
    script = "\n".join(code for _, code, _ in steps)
    for name in set(re.findall(r"\b(curl|jq|mosquitto_sub)\b", script)):
        program(name)
    fill(tmp_path, models, tones=tones)
    environment = os.environ | (scripted_environment() if tones else {})
    environment |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "STREAMSEG_EMBEDDER": "builtin",
        "STREAMSEG_PORT": str(port),
        "STREAMSEG_VOICES": str(tmp_path / "streamseg/voices.json"),
        "STREAMSEG_LANGUAGE": "en",
        "no_proxy": "127.0.0.1",
    }
    stand_ins = {"enroll John mic": "enroll John john.flac", "captions mic": "captions ./mic", "run mic": "run ./mic"}
    stand_ins |= {'"mic"': '"./mic"', ":8765": f":{port}"}
    if re.search("captions|--transcribe|--asr-model", script):
        environment["STREAMSEG_ASR_MODEL"] = str(whisper.fetch())
        stand_ins["--asr-model tiny"] = f"--asr-model {whisper.fetch()}"

    with contextlib.ExitStack() as stack:
        if "mqtt://" in script:
            broker = stack.enter_context(Broker(tmp_path))
            stand_ins |= {"mqtt://localhost": broker.url, ENDLESS: f"{ENDLESS} -h 127.0.0.1 -p {broker.port}"}
        for kind, code, shown in steps:
            for old, new in stand_ins.items():
                code = code.replace(old, new)
            if kind == "file":
                (tmp_path / code).write_text(shown)
                continue
            shell = ["bash", "-o", "pipefail", "-c", code.removesuffix("&")]
            command = [sys.executable, "-c", code] if kind == "python" else shell
            process = stack.enter_context(started(command, cwd=tmp_path, env=environment))
            if code.startswith("streamseg serve"):
                wait_for_port(port, process)
            elif code.startswith(ENDLESS):
                assert matches(shown, process.stdout.readline())
            elif not code.endswith("&"):
                printed, _ = process.communicate()
                assert process.returncode == 0, code
                assert not shown or matches(shown, printed), f"{code}\n{printed}"
