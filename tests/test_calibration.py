import json

import pytest

from streamseg import SettingsError, load_settings
from streamseg.calibration import load_calibration

NEUTRAL = {"format": "streamseg-calibration", "version": 2, "embedder": "builtin", "same_speaker": 0, "new_speaker": 0}
TEXT = json.dumps(NEUTRAL)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_calibration_opens_as_an_editor_saves_it(tmp_path, encoding):
    (tmp_path / "c").write_text(json.dumps(NEUTRAL | {"same_speaker": 0.5}), encoding)
    assert load_calibration(load_settings(embedder="builtin", calibration=tmp_path / "c")).same_speaker == 0.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "no calibration"),
        ("[" * 5000, "no calibration"),
        (TEXT.replace('"version": 2', '"version": 3'), "version"),
        (json.dumps(NEUTRAL | {"same_speaker": 1e9}), "same_speaker"),
        (TEXT.replace("builtin", "campplus"), "tuned for the embedder campplus"),
    ],
    ids=["missing", "empty", "nested", "newer", "out of range", "another embedder"],
)
def test_a_bad_calibration_names_the_cause(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "c").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        load_calibration(load_settings(embedder="builtin", calibration=tmp_path / "c"))
