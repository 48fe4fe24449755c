"""`diarize`, `export` and `--save`, as a user runs them."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import soundfile
import srt

from streamseg import Meeting
from streamseg.apps.cli.results import distinct_titles
from tests.support import ROOT, STREAMSEG, program, speech, whisper
from tests.support.commands import streamseg
from tests.support.scripted_pipeline import voices
from tests.support.server import tones

TURNS = ((1, 0.5, 2), (2, 2.5, 4))
WORDS = [
    {"word": "one", "start": 1, "end": 1.4},
    {"word": "two", "start": 1.5, "end": 1.48},
    {"word": "3", "start": 3, "end": None},
]


@pytest.fixture
def here(tmp_path, monkeypatch, no_networks):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", voices(*TURNS, seconds=5), 16000)
    Path("words.json").write_text(json.dumps({"segments": [{"words": WORDS}]}))
    return tmp_path


def said(path):
    return [(word.word, word.speaker) for word in Meeting.load(path).words]


def test_a_recording_is_diarized_corrected_and_converted(here):
    streamseg("diarize", "a.wav", "--words", "words.json", "--speakers", "2", "--output", "m.json")
    assert said("m.json") == [("one", "S1"), ("two", "S1"), ("3", "S2")]
    streamseg("export", "m.json", "--rename", "S1=Ada L", "--rename", "S2=Bo=b", "--output", "m.json")
    swapped = streamseg("export", "m.json", "--rename", "Ada L=Bo", "--rename", "S2=Ada L").stdout
    assert swapped.startswith("00:00:01.0  Bo: one two\n00:00:03.0  Ada L: 3\n")
    merged = streamseg("export", "m.json", "--merge", "S2=S1", "--format", "rttm").stdout
    assert [line.split()[7] for line in merged.splitlines()] == ["Ada_L", "Ada_L"]
    assert Meeting.load("m.json").names == {"S1": "Ada L", "S2": "Bo=b"}


def test_a_folder_goes_on_past_a_bad_file_and_no_results_collide(here):
    os.makedirs("in/sub")
    for name in ("in/a.wav", "in/sub/a.wav", "in/z.v2.wav", "in/._a.wav"):
        shutil.copy("a.wav", name)
    Path("in/a.mp3").write_text("not audio")
    done = streamseg("diarize", "in", "in/a.wav", "--format", "rttm", "--output", "out", status=1)
    assert "a.mp3" in done.stderr and "4/4 in/z.v2.wav" in done.stderr
    ids = {path.name: path.read_text().split()[1] for path in Path("out").iterdir()}
    assert ids == {"in-a.rttm": "in-a", "sub-a.rttm": "sub-a", "z.v2.rttm": "z.v2"}


def test_titles_differ_even_where_case_and_spaces_do_not_count():
    paths = ["x/a.wav", "x/A.mp3", "y/x/b.wav", "z/x/b.wav", "x-b.wav", "x/c d.wav", "x/c_d.wav"]
    assert distinct_titles(list(map(Path, paths))) == ["a.wav", "A.mp3", "x-b-2", "x-b-3", "x-b", "x-c d", "x-c_d-2"]


@pytest.mark.slow
def test_subtitles_and_meetings_are_on_the_players_clock(here):
    picture = ["-f", "lavfi", "-i", "color=s=16x16:r=2:d=9", "-itsoffset", "4", "-i", "a.wav"]
    subprocess.run([program("ffmpeg"), "-v", "error", *picture, "-c:v", "mpeg4", "-c:a", "flac", "a.mkv"], check=True)
    live = streamseg("captions", "a.mkv", "--words", "words.json", "--format", "srt", "--save", "m.json").stdout
    assert [cue.start.total_seconds() for cue in srt.parse(live)] == [5, 7]
    assert streamseg("diarize", "a.mkv", "--words", "words.json", "--format", "srt").stdout == live
    assert streamseg("export", "m.json", "--format", "srt").stdout == live


@pytest.mark.parametrize("command", ["run", "monitor", "captions --words words.json"])
def test_the_live_commands_save_the_whole_meeting(here, command):
    streamseg(*command.split(), "a.wav", "--save", "m.json")
    meeting = Meeting.load("m.json")
    assert (meeting.duration, meeting.talk_time) == (5, pytest.approx({"S1": 1.5, "S2": 1.5}, abs=0.05))
    assert said("m.json") == ([("one", "S1"), ("two", "S1"), ("3", "S2")] if "words" in command else [])


@pytest.mark.slow
def test_a_saved_meeting_survives_a_full_disk_and_a_kill(here):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*STREAMSEG, "run", "-", "--save", "m.json"], **pipes) as process:
        process.stdin.write(tones((1, 0, 6)))
        process.stdin.flush()
        while not os.path.exists("m.json"):
            assert process.poll() is None
            time.sleep(0.05)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20, 20))
        assert b"The last whole copy is kept" in process.stderr.readline()
        process.kill()
    assert Meeting.load("m.json").talk_time["S1"] > 0  # That turn never ended.
    assert sorted(os.listdir()) == ["a.wav", "m.json", "words.json"]


def test_a_full_disk_and_an_empty_transcript_are_explained(here):
    Path("words.json").write_text("\n")
    with open("/dev/full", "w") as full:
        command = [*STREAMSEG, "diarize", "a.wav", "--words", "words.json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "words.json holds no words" in done.stderr
    assert done.stderr.endswith("Cannot write the output: No space left on device. Make room, or write elsewhere.\n")


def test_ctrl_c_during_the_imports_leaves_no_traceback(tmp_path):
    (tmp_path / "numpy.py").write_text(f"import os, time; os.kill(os.getpid(), {int(signal.SIGINT)}); time.sleep(60)")
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert streamseg("voices", status=130, env=environment, preexec_fn=restore, cwd=ROOT).stderr == ""


@pytest.mark.slow
def test_whisper_transcribes_a_recording_from_stdin(models, tmp_path):
    soundfile.write(tmp_path / "a.wav", speech("meeting", 0, 8), 16000)
    with (tmp_path / "a.wav").open("rb") as audio:
        flags = ["--transcribe", "--asr-model", whisper.fetch(), "--language", "en", "--embedder", "builtin"]
        transcript = streamseg("diarize", "-", *flags, stdin=audio).stdout
    assert "S1: We have three things to decide" in transcript
