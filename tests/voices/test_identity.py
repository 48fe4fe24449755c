"""`streamseg identify`, and the probabilities behind it."""

import json

import numpy as np
import pytest
import soundfile

from streamseg import Engine
from streamseg.apps.cli.main import main
from streamseg.diarization.gallery import Gallery
from streamseg.voices.identity import identity_of
from tests.support import speech
from tests.support.scripted_speech import WEIGHTS
from tests.voices.test_naming import voiceprint


def gallery(count):
    """Voice `n` lies along the axis `n`."""
    return Gallery(WEIGHTS, {str(n): voiceprint(*[0] * n, 1) for n in range(count)})


def test_the_probabilities_allow_for_a_stranger_a_rival_and_the_number_of_voices():
    doubtful = voiceprint(1, *[0] * 190, 2, seconds=1)
    one, five, many = (identity_of(doubtful, gallery(count)).candidates for count in (1, 5, 100))
    assert 1 > one[0].probability > five[0].probability > many[0].probability > 0
    assert (len(five), len(many), many[0].name) == (5, 10, "0")
    assert identity_of(voiceprint(1, seconds=1), gallery(100)).name == "0"
    tie = identity_of(voiceprint(1, 1), gallery(5))
    assert tie.name is None and [each.probability for each in tie.candidates[:2]] == pytest.approx([0.5, 0.5], abs=0.1)


async def test_the_nearest_voice_is_named_over_a_television_and_in_a_long_clip(models, tmp_path):
    def at_level(name, start_s, end_s, gain_db=0):
        audio = speech(f"solo-{name}", start_s, end_s)
        return audio / audio.std() * 0.05 * 10 ** (gain_db / 20)

    async def name_of(audio):
        return (await engine.identify(audio, rate=16000, known=known)).name

    async with Engine(voices=tmp_path) as engine:
        known = {name: await engine.embed(at_level(name, 9, 14), rate=16000) for name in ("cori", "john")}
        assert await name_of(np.pad(at_level("cori", 1, 2.5), 28000) + at_level("john", 0, 5, -10)) == "cori"
        assert await name_of(np.pad(at_level("awb", 1, 2.5), 28000) + at_level("john", 0, 5, -10)) is None
        assert await name_of(np.concatenate([at_level("john", 0, 10, -10), at_level("cori", 1, 3)])) == "cori"
        assert await name_of(at_level("john", 1, 2, -50)) == "john"
        noise = np.random.default_rng(0).normal(0, 0.01, 32000)
        assert await engine.identify(noise, rate=16000, known=known) == (None, [])


def test_the_command_answers_for_each_clip_that_it_can_read(models, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clips = {"sample": speech("solo-john", 0, 5.3), "john": speech("solo-john", 7, 8.5), "quiet": np.zeros(800)}
    for name, audio in (clips | {"cori": speech("solo-cori", 1, 2)}).items():
        soundfile.write(f"{name}.wav", audio, 16000)
    assert main(["enroll", "John", "sample.wav", "--voices", "."]) == 0
    capsys.readouterr()
    assert main(["identify", "john.wav", "missing.wav", "cori.wav", "quiet.wav", "--json", "--voices", "."]) == 1
    john, cori, quiet = map(json.loads, capsys.readouterr().out.splitlines())
    assert (john["clip"], john["name"], john["candidates"][0]["name"]) == ("john.wav", "John", "John")
    assert cori["name"] is None and cori["candidates"][0]["probability"] < 0.5
    assert quiet == {"clip": "quiet.wav", "name": None, "candidates": []}
