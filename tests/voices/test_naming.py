import numpy as np
import pytest

from streamseg import SpeakerNamed, Voices
from streamseg.engine.names import Namer
from streamseg.tracking.decision import Decision, Voiceprint
from streamseg.voices import naming
from streamseg.voices.naming import KnownVoices
from streamseg.voices.store import Model

MODEL = Model("campplus", "abc")


def voiceprint(*vector, seconds=5.0):
    return Voiceprint(np.array(vector, np.float32) / np.linalg.norm(vector), seconds)


def review(namer, prints, merged=()):
    return namer.review(Decision(0, 0, [], np.zeros((0, 0)), merged, prints), set(prints))


@pytest.fixture
def known(tmp_path):
    voices = KnownVoices(Voices(tmp_path), MODEL)
    voices.save("Ann", voiceprint(1, 0, 0))
    voices.save("Bo", voiceprint(0, 1, 0))
    return voices


def test_a_clear_match_is_named_once_and_only_in_one_speaker(known):
    namer = Namer(known)
    assert review(namer, {"S1": voiceprint(4, 0, 3)}) == [SpeakerNamed(speaker="S1", name="Ann", score=0.8)]
    assert review(namer, {"S1": voiceprint(1, 0, 0), "S2": voiceprint(1, 0, 0)}) == []


@pytest.mark.parametrize(
    "heard",
    [voiceprint(1, 0, 2), voiceprint(1, 0.95, 0), voiceprint(1, 0, 0, seconds=0.5)],
    ids=["a stranger", "a near tie", "too little speech"],
)
def test_a_doubtful_match_stays_unnamed(known, heard):
    assert review(Namer(known), {"S1": heard}) == []


def test_a_clients_name_stands_and_follows_a_merge(known):
    namer = Namer(known)
    namer.assign("S2", "Chair")
    assert review(namer, {"S1": voiceprint(1, 0, 0)}, merged=[("S2", "S1")]) == []


def test_a_running_engine_forgets_a_removed_voice_and_survives_a_damaged_store(known, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(naming, "REFRESH_S", -1)
    Voices(tmp_path).remove("Ann")
    assert [each.name for each in review(Namer(known), {"S1": voiceprint(1, 0, 0), "S2": voiceprint(0, 1, 0)})] == [
        "Bo"
    ]
    (tmp_path / "voices.json").write_text("{")
    assert review(Namer(known), {"S2": voiceprint(0, 1, 0)}) == []
    assert "damaged" in caplog.text
