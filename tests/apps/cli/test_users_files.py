"""No command replaces a user's file unasked, or passes one over without a word."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import soundfile

from streamseg import Meeting, Settings, SettingsError, Turn, write_file
from streamseg.apps.cli.main import main
from streamseg.apps.cli.saving import MeetingFile
from streamseg.voices.file import Model, VoiceFile
from tests.support import STREAMSEG, program
from tests.support.scripted_pipeline import voices
from tests.support.server import tones

EARLIER = Meeting(99, [Turn("S1", 0, 1)])
LABELS = "SPEAKER a 1 0.5 1.5 <NA> <NA> Ada <NA> <NA>\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, no_networks):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREAMSEG_VOICES", "unmade.json")
    soundfile.write("a.wav", voices((1, 0.5, 2), (2, 2.5, 4), seconds=5), 16000)
    os.mkdir("lab")
    shutil.copy("a.wav", "lab")
    Path("lab/a.rttm").write_text(LABELS)
    Path("words.json").write_text(json.dumps([{"word": "one", "start": 1, "end": 1.4}]))
    EARLIER.save("m.json")
    return tmp_path


@pytest.fixture
def run(caplog):
    """Runs a command in this process, and returns what it logged."""

    def run(command, status=0):
        caplog.clear()
        assert main(command.split()) == status, caplog.text
        return caplog.text

    return run


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("diarize --output lab/a.wav a.wav --format text", "--overwrite"),
        ("diarize --output lab/a.wav a.wav --overwrite", ".txt, .json, .rttm, .csv, .vtt, .srt, .html"),
        ("diarize lab --format rttm --output lab", "--overwrite"),
        ("diarize a.wav --output m.json", "--overwrite"),
        ("diarize a.wav --output to-m.txt", "--overwrite"),
        ("diarize a.wav --output a.docx", ".html"),
        ("diarize a.wav --output hard.txt --overwrite", "is an input"),
        ("diarize a.wav --words words.json --output words.json --overwrite", "is an input"),
        ("diarize a.wav --output voices.json --overwrite", "store of voices"),
        ("diarize a.wav --output unmade.json", "store of voices"),
        ("diarize a.wav hard.txt --output twins --overwrite", "the same file as twins/a.txt"),
        ("diarize a.wav hard.txt --format csv", "Give --output a folder"),
        ("diarize a.wav --min-speakers 3 --speakers 2", "order of size"),
        ("export m.json --output lab/a.rttm", "--overwrite"),
        ("export m.json --output words.json", "--overwrite"),
        ("export m.json --output to-m.txt --overwrite", "is an input"),
        ("export m.json --output m.pdf", ".html"),
        ("export ~$lock.json", "Cannot read"),
        ("export words.json", "no meeting file"),
        ("export words.json --rename S1", "S1=Ada"),
        ("tune lab --output words.json", "--overwrite"),
        ("tune lab --output voices.json --overwrite", "store of voices"),
        ("tune lab --output tuned.toml", ".json"),
        ("run a.wav --save soft.json", "is an input"),
        ("run a.wav --save nowhere/m.json", "no folder"),
        ("run a.wav --save m.SRT", ".json"),
        ("run a.wav --save words.json", "no meeting file"),
        ("monitor a.wav --save words.json", "no meeting file"),
        ("captions a.wav --words words.json --save voices.json", "store of voices"),
    ],
)
def test_a_mistake_is_refused_before_the_work_and_nothing_changes(here, run, monkeypatch, command, message):
    os.link("a.wav", "hard.txt")
    os.symlink("a.wav", "soft.json")
    os.symlink("m.json", "to-m.txt")
    os.mkdir("twins")
    os.symlink("a.txt", "twins/hard.txt")
    VoiceFile("voices.json").save(Model("campplus", "abc"), "Ann", [0.0] * 191 + [1.0], 5.0)
    monkeypatch.setattr("streamseg.Engine", None)
    monkeypatch.setattr("streamseg.Tuner", None)
    before = contents(here)
    assert message in run(command, status=2)
    assert contents(here) == before


def test_overwrite_replaces_a_result_and_an_empty_file_or_a_device_needs_none(run):
    run("diarize lab --format rttm --output lab --overwrite")
    assert [line.split()[7] for line in Path("lab/a.rttm").read_text().splitlines()] == ["S1", "S2"]
    Path("empty.VTT").touch()
    run("export m.json --output empty.VTT")
    assert Path("empty.VTT").read_text().startswith("WEBVTT")
    run("export m.json --output /dev/null")


def test_a_file_that_appears_during_the_work_is_kept():
    with pytest.raises(SettingsError, match="exists already"):
        write_file("m.json", b"result", overwrite=False)
    assert Meeting.load("m.json") == EARLIER


def test_export_corrects_its_input_through_a_link_and_keeps_added_keys(run):
    Path("m.json").write_text(json.dumps(json.loads(EARLIER.to_json()) | {"agenda": ["budget"]}))
    os.symlink("m.json", "link.json")
    run("export m.json --rename S1=Ada --output link.json")
    corrected = json.loads(Path("m.json").read_bytes())
    assert (corrected["agenda"], corrected["speakers"]["S1"]["name"]) == (["budget"], "Ada")


def test_save_moves_each_earlier_meeting_to_a_number_of_its_own(run):
    run("run missing.wav --save m.json", status=1)
    assert Meeting.load("m.json") == EARLIER
    assert run("run a.wav --save m.json").count("is now m-1.json") == 1
    os.symlink("m.json", "latest.json")
    assert "m-2.json" in run("run a.wav --save latest.json")
    assert [Meeting.load(f"{name}.json").duration for name in ("m-1", "m-2", "m", "latest")] == [99, 5, 5, 5]


def test_two_commands_that_save_to_one_path_both_keep_their_meetings():
    first, second = (MeetingFile("both.json", [], Settings()) for _ in range(2))
    for duration, file in enumerate([first, second, first, second], 1):
        file.write(Meeting(duration).to_json())
    assert [Meeting.load(file.path).duration for file in (first, second)] == [3, 4]


def test_a_folder_goes_by_content_follows_links_and_names_the_rest(run):
    for name, kind in {"memo.qta": "mov", "voice.3ga": "3gp", "call.mpga": "mp3", "00001.MTS": "mpegts"}.items():
        codec = [] if kind == "mp3" else ["-c:a", "aac"]
        subprocess.run([program("ffmpeg"), "-v", "error", "-i", "a.wav", *codec, "-f", kind, f"lab/{name}"], check=True)
    os.mkdir("elsewhere")
    shutil.copy("a.wav", "elsewhere/bare")
    shutil.copy("a.wav", "lab/.secret.wav")
    os.symlink("../elsewhere", "lab/linked")
    os.symlink("../lab", "elsewhere/back")
    os.mkfifo("lab/pipe.wav")
    Path("lab/call.sdp").write_text("v=0\n")
    log = run("diarize lab --format json --output out")
    assert sorted(path.stem for path in Path("out").iterdir()) == ["00001", "a", "bare", "call", "memo", "voice"]
    assert all(len(Meeting.load(path).talk_time) == 2 for path in Path("out").iterdir())
    assert all(part in log for part in ("(no audio): a.rttm, call.sdp", "(hidden): .secret.wav", "pipe.wav"))


def test_a_result_that_cannot_be_written_does_not_stop_the_rest(run):
    for name in ("b", "c" * 251, "d"):
        shutil.copy("a.wav", f"lab/{name}.wav")
    os.makedirs("out/a.rttm")
    os.symlink("/dev/full", "out/b.rttm")
    assert "3 of 4 recordings have no result" in run("diarize lab --format rttm --output out", status=1)
    assert Path("out/d.rttm").read_text().startswith("SPEAKER d ")


@pytest.mark.parametrize("command", ["run", "monitor", "captions --words words.json"])
@pytest.mark.slow
def test_closing_the_terminal_saves_the_meeting(command):
    terminal, inside = pty.openpty()
    login = "import os, sys; os.login_tty(os.dup(1)); os.dup2(int(sys.argv[1]), 0); os.execv(sys.argv[2], sys.argv[2:])"
    reading, writing = os.pipe()
    arguments = [sys.executable, "-c", login, str(reading), *STREAMSEG, *command.split(), "-", "--save", "last.json"]
    options = {"stdout": inside, "pass_fds": [reading], "env": os.environ | {"TERM": "xterm"}}
    restore = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(arguments, preexec_fn=restore, **options) as process, open(writing, "wb") as audio:
        os.close(inside)
        os.close(reading)
        audio.write(tones((1, 0.5, 2), (2, 2.5, 6)))
        audio.flush()
        shown = b""
        while b"S2" not in shown and b"one" not in shown.split():
            shown += os.read(terminal, 1 << 16)
        os.close(terminal)
        deadline = time.monotonic() + 20
        while process.poll() is None:  # A shell passes the signal on, too.
            process.send_signal(signal.SIGHUP if time.monotonic() < deadline else signal.SIGKILL)
            time.sleep(0.02)
    assert process.returncode >= 0
    assert Meeting.load("last.json").talk_time["S1"] == pytest.approx(1.5, abs=0.05)
