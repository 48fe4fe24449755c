import contextlib
import json
import os
import pty
import signal
import subprocess

import numpy as np
import pytest
import soundfile

from streamseg import Source
from streamseg.apps.evaluation.rttm import read_labels
from streamseg.apps.evaluation.scoring import score
from tests.support import STREAMSEG, speech
from tests.support.scripted_pipeline import voices

LABELS = "SPEAKER a 1 0.69 0.43 <NA> <NA> A <NA> <NA>\nSPEAKER a 1 1.55 3.4 <NA> <NA> B <NA> <NA>\n"


def streamseg(*arguments):
    return subprocess.run([*STREAMSEG, *arguments], capture_output=True, text=True)


def add(folder, name, audio, labels):
    soundfile.write(folder / f"{name}.wav", audio, 16000)
    (folder / f"{name}.rttm").write_text(labels)


@pytest.mark.slow
def test_json_scores_the_turns_that_run_writes(tmp_path, models):
    add(tmp_path, "a", speech(start_s=6, end_s=11), LABELS)
    add(tmp_path, "quiet", np.zeros(16000), "")
    (tmp_path / "lone.rttm").write_text(LABELS)
    result = streamseg("evaluate", tmp_path, "--json", "--hop", "0.5")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)

    (tmp_path / "found.txt").write_text(streamseg("run", tmp_path / "a.wav", "--format", "rttm", "--hop", "0.5").stdout)
    expected = score(read_labels(tmp_path / "a.rttm").turns, read_labels(tmp_path / "found.txt").turns)
    talk, quiet = report["files"]
    assert 0 < talk["der"] == pytest.approx(expected.der, abs=0.2)
    assert talk["der"] == pytest.approx(talk["miss"] + talk["false_alarm"] + talk["confusion"], abs=0.01)
    assert (talk["file"], talk["speech"], talk["speakers"]) == ("a.wav", 3.83, 1)
    assert (quiet["der"], quiet["speakers"], quiet["found"]) == (0, 0, 0)
    assert (report["total"]["files"], report["total"]["der"]) == (2, talk["der"])
    assert report["settings"]["hop"] == pytest.approx(0.5, abs=0.01)
    assert [file["file"] for file in report["skipped"]] == ["lone.rttm"]
    assert "lone.rttm" in result.stderr and "quiet.rttm holds no turns" in result.stderr


def test_a_bad_recording_costs_no_other_its_row_and_a_terminal_gets_a_bar(tmp_path, no_networks):
    add(tmp_path, "[red]\x1b[2Jquiet", np.zeros(16000), LABELS)
    (tmp_path / "A.wav").write_text("not audio")
    (tmp_path / "A.rttm").write_text(LABELS)
    screen, terminal = pty.openpty()
    command, shown = [*STREAMSEG, "evaluate", tmp_path, "--embedder", "none"], b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, text=True, env=environment) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as output, contextlib.suppress(OSError):  # This is how Linux ends a pty.
            while block := output.read(4096):
                shown += block
        table = process.stdout.read().splitlines()
    assert process.returncode == 1
    assert table[0].split()[:5] == ["File", "Speech", "s", "DER", "%"]
    assert table[1].startswith("[red] [2Jquiet.wav")
    assert table[2].split() == ["Total", "3.8", "100.0", "100.0", "0.0", "0.0", "1", "0"]
    assert table[-1] == "Left out: A.wav"
    assert b"100%" in shown and b"Leaving out A.wav" in shown and b"its labels go on to" in shown
    assert b"\x1b[2J" not in shown


@pytest.mark.slow
def test_an_interrupted_evaluation_reports_the_files_that_it_finished(tmp_path, models):
    add(tmp_path, "a", np.zeros(16000), "")
    add(tmp_path, "b", np.tile(speech(), 20), LABELS)
    command = [*STREAMSEG, "evaluate", tmp_path, "--json", "--embedder", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert any("2/2 b.wav" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate()[0])
    assert process.returncode == 1
    assert [file["file"] for file in report["files"]] == ["a.wav"]
    assert report["skipped"] == [{"file": "b.wav", "reason": "the evaluation was interrupted"}]


def test_a_broken_rttm_is_named_before_any_model_is_loaded(tmp_path):
    add(tmp_path, "a", np.zeros(160), LABELS)
    add(tmp_path, "z", np.zeros(160), LABELS + "SPEAKER a 1 oops\n")
    result = streamseg("evaluate", tmp_path, "--models", tmp_path / "nowhere")
    assert (result.returncode, result.stdout) == (1, "")
    assert "z.rttm, line 3" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(("folder", "cause"), [(".", "holds no recording"), ("nowhere", "Cannot open the folder")])
def test_nothing_to_evaluate_is_bad_usage(tmp_path, folder, cause):
    result = streamseg("evaluate", tmp_path / folder)
    assert result.returncode == 2 and cause in result.stderr


@pytest.mark.parametrize("mode", [[], ["--offline"]])
@pytest.mark.slow
def test_what_is_not_labelled_is_left_out_and_a_collar_forgives(tmp_path, no_networks, mode):
    labels = "SPEAKER a.b 1 0.7 2.3 <NA> <NA> A <NA> <NA>\nNOSCORE a.b 1 3.5 2 <NA> <NA> <NA> <NA> <NA>\n"
    add(tmp_path, "a.b", voices((1, 0.5, 3), (2, 4, 5), (3, 6, 7), seconds=8), labels)
    (tmp_path / "all.uem").write_text("other 1 0 99\na.b 1 0.0 5.8\n")
    reports = [
        json.loads(streamseg("evaluate", tmp_path, "--json", *mode, *more).stdout) for more in ([], ["--collar", ".25"])
    ]
    assert [report["total"]["der"] for report in reports] == [pytest.approx(8.7, abs=2), 0]
    assert reports[0]["total"]["found"] == 1 and reports[1]["settings"].get("offline", False) == bool(mode)


def test_the_file_id_that_run_writes_is_the_stem(tmp_path, no_networks):
    for stem in "ES2002a.Mix-Headset", "x" * 70, "会議 1":
        add(tmp_path, stem, voices((1, 0, 1)), "")
        assert Source(tmp_path / f"{stem}.wav").file_id == stem.replace(" ", "_")
    assert streamseg("run", tmp_path / "会議 1.wav", "--format", "rttm").stdout.split()[1] == "会議_1"
