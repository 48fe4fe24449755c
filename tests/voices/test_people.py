"""One id for a person in several recordings, and the enrolment of a meeting's speaker."""

import numpy as np
import pytest
import soundfile

from streamseg import Engine, Meeting, People, SettingsError, Turn, VoiceError, Voices
from streamseg.apps.cli.main import main
from streamseg.diarization.base import Found
from streamseg.voices.enrolment import clearest_spans
from tests.support import speech
from tests.support.scripted_pipeline import scripted, voices
from tests.support.scripted_speech import WEIGHTS
from tests.voices.test_naming import voiceprint

ANN, BO, CY = voiceprint(1), voiceprint(0, 1), voiceprint(0, 0, 1)


def link(people, *voiceprints, names=()):
    turns = [(person, person, person + 1) for person in range(len(voiceprints))]
    named = {person: (name, 1.0) for person, name in enumerate(names)}
    ids = people.link(Found(turns, named, {n: each for n, each in enumerate(voiceprints) if each}), WEIGHTS)
    return [ids[person] for person in range(len(voiceprints))]


def test_a_person_keeps_their_id_and_two_speakers_of_one_recording_never_share_one():
    people = People()
    assert link(people, ANN, BO) == ["S1", "S2"]
    assert link(people, CY, None, BO) == ["S3", "S4", "S2"]
    assert link(people, voiceprint(9, 0, 0, 5), ANN) == ["S5", "S1"]


def test_a_name_decides_the_id():
    people = People()
    assert link(people, ANN, names=["Ann"]) == link(people, BO, names=["Ann"]) == ["S1"]
    assert link(people, ANN, names=["Her twin"]) == ["S2"]
    assert people.names == {"S1": "Ann", "S2": "Her twin"}


@pytest.mark.slow
def test_a_folder_gets_one_set_of_ids_and_a_speaker_of_it_is_enrolled(models, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "talks").mkdir()
    for title, parts in {"a": [("john", 0), ("cori", 0)], "b": [("awb", 0), ("cori", 7)]}.items():
        audio = [np.pad(speech(f"solo-{name}", start, start + 5), (0, 8000)) for name, start in parts]
        soundfile.write(f"talks/{title}.wav", np.concatenate(audio), 16000)
    store = ["--voices", "."]
    assert main(["diarize", "talks", "--same-people", "--format", "json", "--output", "out", *store]) == 0
    assert [list(Meeting.load(f"out/{title}.json").talk_time) for title in "ab"] == [["S1", "S2"], ["S3", "S2"]]
    enroll = ["enroll", "Cori", "talks/b.wav", "--meeting", "out/b.json", *store]
    assert (main(enroll), main([*enroll, "--speaker", "S1"]), main([*enroll, "--speaker", "S2"])) == (2, 2, 0)
    assert main(["diarize", "talks/a.wav", "--output", "again.json", *store]) == 0
    assert Meeting.load("again.json").names == {"S2": "Cori"}


def test_the_clearest_speech_is_the_longest_that_is_away_from_others():
    turns = [Turn("S1", 0, 1), Turn("S1", 2, 20), Turn("S2", 8, 9), Turn("S2", 20, 30), Turn("S3", 40, 55)]
    meeting = Meeting(60, turns, {"S1": "Ann", "S3": "Ann"})
    assert clearest_spans(meeting, "S1") == [(0, 1), (2, 7.8), (9.2, 19.8)]
    assert clearest_spans(meeting, "Ann") == [(2, pytest.approx(6.4)), (9.2, 19.8), (40, 55)]


@pytest.mark.parametrize(
    ("speaker", "audio", "error", "message"),
    [
        ("S2", voices((1, 0, 9)), VoiceError, "talks alone for 1.8 s"),
        ("S1", voices((1, 0, 2)), VoiceError, "recording that the meeting was made from"),
        ("S1", voices((1, 7, 9)), VoiceError, "recording that the meeting was made from"),
        ("S3", voices((1, 0, 9)), SettingsError, "no speaker 'S3'"),
        (None, voices((1, 0, 9)), SettingsError, "Give all three"),
    ],
)
async def test_a_speaker_is_not_enrolled_from_what_is_not_their_speech(
    models, tmp_path, speaker, audio, error, message
):
    meeting = Meeting(9, [Turn("S1", 0, 7), Turn("S2", 7, 9)])
    async with Engine(pipeline=lambda _: scripted(embedder="campplus"), voices=tmp_path) as engine:
        with pytest.raises(error, match=message):
            await engine.enroll("Ann", audio, rate=16000, meeting=meeting, speaker=speaker)
    assert list(Voices(tmp_path)) == []
