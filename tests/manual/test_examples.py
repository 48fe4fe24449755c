"""Each page's `console` and `python` blocks run in order, and print what the page shows.

A block with a title is saved as that file. To save time, the demo's clip is cut after its first two speakers, a file
stands for the microphone, and Whisper is `tiny`. So case and punctuation may differ, and `...` stands for any text.
Words and counts must be equal, and measured numbers must be close.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import soundfile

from tests.support import ROOT, free_port, program, whisper
from tests.support.broker import Broker
from tests.support.manual import PAGES, blocks, title
from tests.support.scripted_pipeline import scripted_environment, voices

TOLERANCE = 0.3
"""A measured number may be off by this much, because another Whisper model or processor moves it a little."""
SEQ_TOLERANCE = 2
CUT_S = 11.1
WHOLE = {"README.md", "docs/tutorial.md"}
"""These pages show numbers that depend on the whole of the demo's clip."""
WITHOUT_NETWORKS = {"docs/how-to/mqtt.md", "docs/how-to/video-call.md"}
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


def tokens(text):
    """Split an output into words and measured numbers. Those have a decimal point, and may be times such as 1:02.5."""
    found = re.findall(r"\.\.\.|(?<![\w.])\d[\d:]*\.\d+|\w+", re.sub(r'"run":"[0-9a-f]{16}"', "run", text).lower())
    return [seconds(token) if re.match(r"[\d:]+\.", token) else token for token in found]


def seconds(text):
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def is_close(wanted, found, before):
    if isinstance(wanted, float):
        return isinstance(found, float) and abs(wanted - found) <= TOLERANCE
    if before == "seq" and str(found).isdigit():
        return abs(int(wanted) - int(found)) <= SEQ_TOLERANCE
    return wanted == found


def matches(shown, printed):
    wanted, found = tokens(shown), tokens(printed)
    ends = {0}  # What was wanted so far can end at these places in `found`.
    for before, token in zip([None, *wanted], wanted, strict=False):
        if token == "..." and ends:
            ends = set(range(min(ends), len(found) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(found) and is_close(token, found[end], before)}
    return len(found) in ends


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("0.4 S1: Hello.", "0.61 S1: hello", True),
        ("0.4 S1: Hello.", "1.25 S1: Hello.", False),
        ("0.4 S1: Hello.", "0.4 S2: Hello.", False),
        ("00:00:59.9 S1", "00:01:00.1 S1", True),
        ("00:00:04.7 S1", "00:01:04.7 S1", False),
        ("2 speakers", "3 speakers", False),
        ('"seq":15,"at":0.4', '"seq":16,"at":0.4', True),
        ('"seq":15,"at":0.4', '"seq":51,"at":0.4', False),
        ("S1 0.4\n...\nS1 9.0\n", "S1 0.5\nS1 3.0\nS1 9.1\n", True),
        ("S1 0.4", "S1 0.4\nS2 3", False),
        ("S1\n...\n", "", False),
    ],
)
def test_outputs_are_compared_by_their_words_and_numbers(shown, printed, same):
    assert matches(shown, printed) == same


def fill(folder, models, *, tones, whole):
    """Make the files that the pages name."""
    demo = soundfile.read(ROOT / "apps/monitor/demo.opus", frames=-1 if whole else round(CUT_S * 16000))[0]
    talk = voices((1, 0.4, 2), (2, 2.5, 4), seconds=4.5) if tones else demo
    recordings = dict.fromkeys(("mic", "talk.opus", "apps/monitor/demo.opus"), talk) | {"system": 0 * talk}
    for name, audio in recordings.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, audio, 16000, format="FLAC")
    (folder / "models").symlink_to(models)
    for name in ("examples", "tests"):
        (folder / name).symlink_to(ROOT / name)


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
    fill(tmp_path, models, tones=tones, whole=title(page) in WHOLE)
    environment = os.environ | (scripted_environment() if tones else {})
    environment |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "STREAMSEG_PORT": str(port),
        "STREAMSEG_VOICES": str(tmp_path / "streamseg/voices.json"),
        "STREAMSEG_LANGUAGE": "en",
        "no_proxy": "127.0.0.1",
    }
    stand_ins = {"enroll John mic": "enroll John tests/speech/solo-john.opus"}
    stand_ins |= {"captions mic": "captions ./mic", "run mic": "run ./mic", ":8765": f":{port}"}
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
