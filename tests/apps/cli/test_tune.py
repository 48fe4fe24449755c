"""`streamseg tune` and `--calibration`, with the real networks."""

import json
import subprocess

import pytest
import soundfile

from streamseg import Revised, load_settings
from streamseg.calibration import load_calibration
from tests.support import STREAMSEG, speech
from tests.support.contract import of, parse

NEUTRAL = {"format": "streamseg-calibration", "version": 2, "embedder": "builtin", "same_speaker": 0, "new_speaker": 0}
VERSION_1 = """{
  "format": "streamseg-calibration",
  "version": 1,
  "embedder": "builtin",
  "newcomer": 0.4,
  "split": -0.08,
  "merge": 0.64
}
"""


def streamseg(*arguments):
    return subprocess.run([*STREAMSEG, *map(str, arguments), "--embedder", "builtin"], capture_output=True, text=True)


@pytest.mark.slow
def test_one_recording_is_too_little_and_a_calibration_changes_the_labels(models, tmp_path):
    soundfile.write(tmp_path / "talk.wav", speech(start_s=11.1, end_s=17.9), 16000)
    (tmp_path / "talk.rttm").write_text(
        "SPEAKER talk 1 0 3.64 <NA> <NA> A <NA> <NA>\nSPEAKER talk 1 3.39 3.41 <NA> <NA> B <NA> <NA>\n"
    )
    output = tmp_path / "tuned.json"
    done = streamseg("tune", tmp_path, "--output", output)
    assert (done.returncode, json.loads(output.read_text())) == (0, NEUTRAL)
    assert "too little data" in done.stdout
    evaluated = streamseg("evaluate", tmp_path, "--calibration", output, "--json")
    der = json.loads(evaluated.stdout)["total"]["der"]
    assert der < 20
    assert f"DER before: {der:.1f}%" in done.stdout

    output.write_text(json.dumps(NEUTRAL | {"same_speaker": 20}))
    assert json.loads(streamseg("evaluate", tmp_path, "--calibration", output, "--json").stdout)["total"]["der"] > 40
    refused = streamseg("tune", tmp_path, "--output", tmp_path / "talk.rttm")
    assert (refused.returncode, "Name a .json file" in refused.stderr) == (2, True)
    edited, refused = output.read_bytes(), streamseg("tune", tmp_path, "--output", output)
    assert (refused.returncode, "--overwrite" in refused.stderr) == (2, True)
    done = streamseg("tune", tmp_path, "--output", output, "--overwrite")
    assert (done.returncode, "was left as it is" in done.stdout, output.read_bytes()) == (0, True, edited)


@pytest.fixture
def two_people(models, tmp_path):
    soundfile.write(tmp_path / "talk.wav", speech(start_s=11.1, end_s=21.5), 16000)
    return tmp_path / "talk.wav"


def diarized_people(*arguments):
    return len(json.loads(streamseg("diarize", *arguments, "--format", "json").stdout)["speakers"])


def revised_people(*arguments):
    (revised,) = of(Revised, parse(streamseg("run", *arguments, "--revise", "--hop", "0.5").stdout))
    return len({turn.speaker for turn in revised.turns})


@pytest.mark.slow
@pytest.mark.parametrize("people", [diarized_people, revised_people])
def test_a_calibration_applies_with_hindsight_too(two_people, tmp_path, people):
    (tmp_path / "c").write_text(json.dumps(NEUTRAL | {"same_speaker": 20}))
    assert (people(two_people), people(two_people, "--calibration", tmp_path / "c")) == (2, 1)


def test_a_calibration_of_version_1_opens_with_a_warning_and_changes_nothing(two_people, tmp_path):
    (path := tmp_path / "tuned.json").write_text(VERSION_1)
    done = streamseg("diarize", two_people, "--calibration", path)
    assert (done.returncode, done.stderr.count("Run `streamseg tune` again")) == (0, 1)
    assert f"warning: {path}" in done.stderr
    settings = [load_settings(embedder="builtin", calibration=each) for each in (path, None)]
    assert load_calibration(settings[0]) == load_calibration(settings[1])
    assert path.read_text() == VERSION_1
