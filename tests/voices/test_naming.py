import numpy as np
import pytest

from streamseg import VoiceError, Voices
from streamseg.diarization.base import Voiceprint
from streamseg.voices import naming
from streamseg.voices.file import Model, VoiceFile
from streamseg.voices.naming import KnownVoices
from tests.support.scripted_speech import WEIGHTS


def voiceprint(*voice, seconds=5.0):
    vector = np.pad(np.array(voice, np.float32), (0, 192 - len(voice)))
    return Voiceprint(vector / np.linalg.norm(vector), seconds)


@pytest.fixture
def known(tmp_path):
    voices = KnownVoices(VoiceFile(tmp_path), Model("campplus", "abc"), WEIGHTS)
    voices.save("Ann", voiceprint(1, 0, 0))
    voices.save("Bo", voiceprint(0, 1, 0))
    return voices


def test_a_clear_match_is_named(known):
    name, score = known.gallery().match(voiceprint(9, 0, 3))
    assert (name, 0.9 < score <= 1) == ("Ann", True)


@pytest.mark.parametrize(
    "sample",
    [voiceprint(1, 0, 2), voiceprint(1, 0.95, 0), voiceprint(1, 0, 0, seconds=0.5)],
    ids=["a stranger", "a near tie", "too little speech"],
)
def test_a_doubtful_match_stays_unnamed(known, sample):
    assert known.gallery().match(sample) is None


def test_only_a_voice_that_is_still_known_can_be_ruled_out(known):
    gallery, stranger = known.gallery(), voiceprint(0, 0, 1)
    assert [gallery.rules_out(stranger, "Ann"), gallery.rules_out(voiceprint(1), "Ann")] == [True, False]
    assert not gallery.rules_out(stranger, "Cy")


def test_a_likelier_known_voice_rules_a_name_out(known):
    gallery, sample = known.gallery(), voiceprint(0.8, 1, 0)
    assert gallery.probabilities(sample).min() > 0.5
    assert [gallery.rules_out(sample, name) for name in ("Ann", "Bo")] == [True, False]


def test_a_running_engine_forgets_a_removed_voice_and_survives_a_damaged_store(known, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(naming, "REFRESH_S", -1)
    Voices(tmp_path).remove("Ann")
    assert [match and match.name for match in map(known.gallery().match, (voiceprint(1), voiceprint(0, 1)))] == [
        None,
        "Bo",
    ]
    (tmp_path / "voices.json").write_text("{")
    assert known.gallery() is None
    assert "damaged" in caplog.text


@pytest.mark.parametrize(
    ("name", "sample", "options", "message"),
    [
        ("Ann", voiceprint(0, 0, 1), {}, "--replace"),
        ("Ann", voiceprint(0, 0, 1), {"add": True}, "--replace"),
        ("Ann", voiceprint(0, 1), {}, "--replace"),
        ("Ann", voiceprint(0, 1), {"replace": True}, "known as 'Bo'"),
        ("ann", voiceprint(9, 0, 1), {}, "known as 'Ann'.*voices rename"),
    ],
)
def test_a_name_keeps_its_voice_and_a_voice_its_name(known, tmp_path, name, sample, options, message):
    before = (tmp_path / "voices.json").read_bytes()
    with pytest.raises(VoiceError, match=message):
        known.save(name, sample, **options)
    assert (tmp_path / "voices.json").read_bytes() == before


def test_the_same_voice_is_enrolled_again_and_another_takes_the_name_if_asked(known, tmp_path):
    known.save("Ann", voiceprint(9, 0, 1, seconds=7))
    known.save("Bo", voiceprint(0, 0, 0, 1, seconds=8), replace=True)
    assert [(voice.name, voice.seconds) for voice in Voices(tmp_path)] == [("Ann", 7), ("Bo", 8)]
    assert known.gallery().match(voiceprint(0, 0, 0, 1)).name == "Bo"


def test_a_voice_is_renamed_but_not_to_anothers_name(known, tmp_path):
    store = Voices(tmp_path)
    for old, new, message in ("Ann", " Bo", "Another voice is named 'Bo'"), ("Cy", "Di", "No voice named"):
        with pytest.raises(VoiceError, match=message):
            store.rename(old, new)
    store.rename("Ann", "Zoe\u0308")
    known.refresh()
    assert [known.gallery().match(each).name for each in (voiceprint(1), voiceprint(0, 1))] == ["Zoë", "Bo"]
