"""`streamseg enroll` and `streamseg voices` on real speech."""

import json
from typing import NamedTuple

import numpy as np
import pytest
import soundfile

from streamseg import Engine, SettingsError, SpeakerNamed, TurnEnded, VoiceError, Voices
from streamseg.apps.cli.main import main
from tests.support import speech
from tests.support.contract import of, parse

pytestmark = pytest.mark.usefixtures("models")
MEETING = "meeting"
NAME = "Zoë <李> \x1b[2J"


class Done(NamedTuple):
    returncode: int
    stdout: str
    log: str


@pytest.fixture
def streamseg(tmp_path, capfd, caplog):
    """Runs a command on a store in `tmp_path`. Each command starts an engine of its own, as after a restart."""

    def run(*arguments):
        caplog.clear()
        status = main([*map(str, arguments), "--voices", str(tmp_path)])
        return Done(status, capfd.readouterr().out, caplog.text)

    return run


def wav(folder, *parts):
    soundfile.write(folder / "sample.wav", np.concatenate(parts), 16000)
    return folder / "sample.wav"


def test_an_enrolled_voice_is_named_after_a_restart_and_a_stranger_is_not(streamseg, tmp_path):
    store = tmp_path / "voices.json"
    enrolled = streamseg("enroll", NAME, wav(tmp_path, speech(MEETING, 50.4, 54.5), speech(MEETING, 42.6, 43.5)))
    listed = streamseg("voices")
    assert (enrolled.returncode, enrolled.stdout[:17]) == (0, "Enrolled Zoë <李> ")
    assert "Zoë <李>" in listed.stdout
    assert "\x1b" not in enrolled.stdout + listed.stdout
    assert [voice["name"] for voice in json.loads(streamseg("voices", "--json").stdout)] == [NAME]

    meeting = wav(tmp_path, speech(MEETING, 19.4, 28.25))  # A stranger speaks until 4.25 s.
    events = parse(streamseg("run", meeting).stdout)
    (named,) = of(SpeakerNamed, events)
    turns = of(TurnEnded, events)
    assert (named.name, named.speaker) == (NAME, turns[-1].speaker)
    assert turns[0].speaker != named.speaker

    refused = streamseg("run", meeting, "--embedder", "resnet34")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "made by campplus" in refused.log
    assert "resnet34 are uncalibrated" in refused.log
    assert streamseg("voices", "remove", NAME).returncode == 0
    assert not store.exists()
    assert streamseg("voices", "remove", NAME).returncode == 1


@pytest.mark.parametrize(
    ("spans", "reason"),
    [
        ([(0, 1)], "no speech"),
        ([(23.7, 25.2)], "too little speech"),
        ([(19.4, 22.4), (23.7, 26.7)], "more than one speaker"),
    ],
)
async def test_a_bad_sample_is_refused_with_the_reason_and_nothing_is_stored(tmp_path, spans, reason):
    sample = wav(tmp_path, *(speech(MEETING, *span) for span in spans))
    async with Engine(voices=tmp_path / "store/voices.json") as engine:
        with engine.subscribe() as others, pytest.raises(VoiceError, match=reason):
            await engine.enroll("Ann", sample)
        assert len(others) == 0
    assert not (tmp_path / "store").exists()


async def test_there_are_no_voices_without_an_embedder(tmp_path):
    async with Engine(voices=tmp_path, embedder="none") as engine:
        with pytest.raises(SettingsError, match="need an embedder"):
            await engine.enroll("Ann", wav(tmp_path, speech(MEETING, 0, 1)))
    assert list(Voices(tmp_path)) == []


@pytest.mark.slow
def test_a_real_voice_and_its_name_stay_together_until_the_user_parts_them(streamseg, tmp_path):
    def enroll(name, speaker, start_s, *flags):
        return streamseg("enroll", name, wav(tmp_path, speech(f"solo-{speaker}", start_s, start_s + 5.3)), *flags)

    assert enroll("John", "john", 0).returncode == 0
    (first,) = Voices(tmp_path)
    assert enroll("John", "john", 5.5, "--add").stdout.startswith("Added to John")
    (both,) = Voices(tmp_path)
    assert both.seconds > first.seconds + 2
    for refused, remedy in (enroll("John", "awb", 0), "--replace"), (enroll("Jack", "john", 0), "known as 'John'"):
        assert (refused.returncode, remedy in refused.log) == (1, True)
    assert streamseg("voices", "rename", "John").returncode == 2
    assert streamseg("voices", "rename", "John", "Jack").returncode == 0
    assert enroll("Jack", "awb", 0, "--replace").stdout.startswith("Replaced Jack")
    assert [voice.name for voice in Voices(tmp_path)] == ["Jack"]
