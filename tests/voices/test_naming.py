import numpy as np
import pytest

from streamseg import SpeakerMerged, SpeakerNamed, StreamState, Voices
from streamseg.engine.names import recognise
from streamseg.tracking.decision import Voiceprint
from streamseg.tracking.fitted import Fitted
from streamseg.voices import naming
from streamseg.voices.naming import KnownVoices
from streamseg.voices.store import Model

MODEL = Model("short vectors", "abc")
# The fourth dimension is a telephone's.
FITTED = Fitted.of("campplus")._replace(basis=np.eye(4, dtype=np.float32), probes=np.eye(4, dtype=np.float32)[[3, 3]])


def voiceprint(*voice, line=0.0, seconds=5.0):
    vector = [*voice, line]
    return Voiceprint(np.array(vector, np.float32) / np.linalg.norm(vector), seconds)


def review(known, prints, state=None):
    state = state or StreamState()
    found = (recognise(known, speaker, heard, state.names) for speaker, heard in prints.items())
    return [event for event in found if event and state.add(event)]


@pytest.fixture
def known(tmp_path):
    voices = KnownVoices(Voices(tmp_path), MODEL, FITTED)
    voices.save("Ann", voiceprint(1, 0, 0))
    voices.save("Bo", voiceprint(0, 1, 0))
    return voices


def test_a_clear_match_is_named_once_and_only_in_one_speaker(known):
    state = StreamState()
    assert review(known, {"S1": voiceprint(4, 0, 3)}, state) == [SpeakerNamed(speaker="S1", name="Ann", score=0.8)]
    assert review(known, {"S1": voiceprint(1, 0, 0), "S2": voiceprint(1, 0, 0)}, state) == []


@pytest.mark.parametrize(
    "heard",
    [voiceprint(1, 0, 2), voiceprint(1, 0.95, 0), voiceprint(1, 0, 0, seconds=0.5)],
    ids=["a stranger", "a near tie", "too little speech"],
)
def test_a_doubtful_match_stays_unnamed(known, heard):
    assert review(known, {"S1": heard}) == []


def test_a_telephone_on_one_side_needs_less_likeness_and_on_both_sides_more(known):
    assert known.match(voiceprint(0.52, 0, 0.85)) is None
    assert known.match(voiceprint(0.52, 0, 0.83, line=0.2)).name == "Ann"
    known.save("Ann", voiceprint(0.98, 0, 0, line=0.2))
    assert known.match(voiceprint(0.6, 0, 0.77, line=0.2)) is None  # a cosine of 0.63
    assert known.match(voiceprint(0.7, 0, 0.68, line=0.2)).name == "Ann"


def test_a_clients_name_stands_and_follows_a_merge(known):
    state = StreamState()
    state.add(SpeakerNamed(speaker="S2", name="Chair", score=1))
    state.add(SpeakerMerged(speaker="S2", into="S1"))
    assert review(known, {"S1": voiceprint(1, 0, 0)}, state) == []


def test_a_running_engine_forgets_a_removed_voice_and_survives_a_damaged_store(known, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(naming, "REFRESH_S", -1)
    Voices(tmp_path).remove("Ann")
    assert [each.name for each in review(known, {"S1": voiceprint(1, 0, 0), "S2": voiceprint(0, 1, 0)})] == ["Bo"]
    (tmp_path / "voices.json").write_text("{")
    assert review(known, {"S2": voiceprint(0, 1, 0)}) == []
    assert "damaged" in caplog.text
