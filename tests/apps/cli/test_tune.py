"""`streamseg tune` and `--calibration`, with the real networks."""

import json
import subprocess

import pytest
import soundfile

from streamseg import SettingsError, load_settings
from streamseg.apps.evaluation.choosing import choose
from streamseg.apps.evaluation.scoring import Score
from streamseg.tracking.calibration import calibration_text, load_fitted
from streamseg.tracking.fitted import Fitted
from tests.support import STREAMSEG, speech

TEXT = calibration_text("builtin", Fitted.of("builtin"))


def streamseg(*arguments):
    return subprocess.run([*STREAMSEG, *map(str, arguments), "--embedder", "builtin"], capture_output=True, text=True)


def scores(*rows):
    return [[Score(speech_s=200, confusion_s=2 * der, files=1) for der in row] for row in rows]


@pytest.mark.slow
def test_one_recording_is_too_little_and_a_calibration_changes_what_is_heard(models, tmp_path):
    soundfile.write(tmp_path / "talk.wav", speech(start_s=11.1, end_s=17.9), 16000)
    (tmp_path / "talk.rttm").write_text(
        "SPEAKER talk 1 0 3.64 <NA> <NA> A <NA> <NA>\nSPEAKER talk 1 3.39 3.41 <NA> <NA> B <NA> <NA>\n"
    )
    output = tmp_path / "tuned.json"
    done = streamseg("tune", tmp_path, "--output", output)
    assert (done.returncode, output.read_text()) == (0, TEXT)
    assert "too little data" in done.stdout
    evaluated = streamseg("evaluate", tmp_path, "--calibration", output, "--json")
    der = json.loads(evaluated.stdout)["total"]["der"]
    assert der < 20
    assert f"DER before: {der:.1f}%" in done.stdout

    output.write_text(json.dumps(json.loads(TEXT) | {"newcomer": 20, "split": -1}))
    assert json.loads(streamseg("evaluate", tmp_path, "--calibration", output, "--json").stdout)["total"]["der"] > 40
    refused = streamseg("tune", tmp_path, "--output", tmp_path / "talk.rttm")
    assert (refused.returncode, "one of the inputs" in refused.stderr) == (2, True)


def test_a_gain_on_all_recordings_is_taken():
    choice = choose(scores([20] * 5, [25] * 5, [15] * 5))
    assert (choice.trial, choice.before.der, choice.after.der, choice.doubt) == (2, 20, 15, None)


def test_a_gain_on_one_recording_does_not_count_for_it_and_is_not_taken():
    choice = choose(scores([20] * 5, [0, 21, 21, 21, 21]))
    assert (choice.trial, choice.after.der) == (0, pytest.approx(20.8))
    assert "left out" in choice.doubt


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_calibration_opens_as_an_editor_saves_it(tmp_path, encoding):
    (tmp_path / "c").write_text(json.dumps(json.loads(TEXT) | {"merge": 0.5}), encoding)
    assert load_fitted(load_settings(embedder="builtin", calibration=tmp_path / "c")).thresholds.merge == 0.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "no calibration"),
        ("[" * 5000, "no calibration"),
        (TEXT.replace('"version": 1', '"version": 2'), "version"),
        (json.dumps(json.loads(TEXT) | {"split": 1e9}), "split"),
        (TEXT.replace("builtin", "campplus"), "tuned for the embedder campplus"),
    ],
    ids=["missing", "empty", "nested", "newer", "out of range", "another embedder"],
)
def test_a_bad_calibration_names_the_cause(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "c").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        load_fitted(load_settings(embedder="builtin", calibration=tmp_path / "c"))
