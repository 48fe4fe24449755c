"""Quiet speech is raised, and other audio is left alone."""

import numpy as np
import pytest

import streamseg
from streamseg.diarization.base import Hop
from streamseg.diarization.frontend import Frontends
from streamseg.timebase import PYANNOTE
from tests.support import speech

RATE, HOP = 16_000, 4050


def dbfs(audio):
    return 20 * np.log10(audio.std())


def raised(audio, hop=None):
    audio, frontends = audio[: len(audio) // 270 * 270], Frontends(PYANNOTE)
    frontend, size = frontends.add(None, [0]), hop or len(audio)
    hops = [Hop(start, audio[start : start + size], 0, 0, False, 0) for start in range(0, len(audio), size)]
    return frontends.prepare([(frontend, hops)]).writes[0].samples


def test_speech_at_a_usual_level_is_left_as_it_is():
    audio = speech("monologue", 0.5, 20)
    result = raised(audio)
    assert (result - audio[: len(result)]).std() < audio.std() * 10 ** (-30 / 20)


@pytest.mark.parametrize(("given", "result"), [(-55, -55), (-70, -60), (-110, -60)])
def test_a_room_is_never_raised_above_a_quiet_one(given, result):
    room = (np.random.default_rng(0).standard_normal(20 * RATE) * 10 ** (given / 20)).astype(np.float32)
    assert dbfs(raised(room)) == pytest.approx(result, abs=1)


def test_a_loud_voice_after_a_faint_one_is_not_raised():
    loud = speech("monologue", 0.5, 5)[: 16 * HOP]
    result = raised(np.concatenate([loud[: 12 * HOP] / 300, np.zeros(HOP, np.float32), loud]))
    assert dbfs(result[: 12 * HOP]) == pytest.approx(-53, abs=3)
    assert dbfs(result[13 * HOP :]) == pytest.approx(dbfs(loud), abs=0.1)


@pytest.mark.parametrize(("noise_dbfs", "gain_db"), [(-90, 9), (-55, 0)])
def test_a_quiet_talker_after_a_loud_one_is_raised_unless_that_would_raise_the_noise_too_far(noise_dbfs, gain_db):
    loud = speech("monologue", 0, 5)[: 16 * HOP]
    audio = np.concatenate([np.zeros(HOP), loud, loud / 30])
    audio = (audio + np.random.default_rng(0).normal(0, 10 ** (noise_dbfs / 20), len(audio))).astype(np.float32)
    assert dbfs(raised(audio)[-10 * HOP :]) - dbfs(audio[-10 * HOP :]) == pytest.approx(gain_db, abs=2)


def test_the_result_does_not_depend_on_the_hop():
    audio = speech("monologue", 1, 9) / 300
    assert np.abs(raised(audio)).max() > 2 * np.abs(audio).max()
    for hop in 270, HOP:
        np.testing.assert_array_equal(raised(audio, hop), raised(audio))


async def test_a_very_quiet_speaker_is_known_by_their_voice_at_a_usual_level(models, tmp_path):
    audio = speech("monologue", 0, 12)
    async with streamseg.Engine(models=models, voices=tmp_path / "voices.json", device="cpu", threads=1) as engine:
        await engine.enroll("Ada", audio[6 * RATE :], rate=RATE)
        faint = audio[: 6 * RATE] * np.float32(10 ** ((-80 - dbfs(audio)) / 20))
        events = [event async for event in engine.listen(faint, rate=RATE)]
        assert [event.name for event in events if isinstance(event, streamseg.SpeakerNamed)] == ["Ada"]
        assert (await engine.diarize(faint, rate=RATE)).names == {"S1": "Ada"}
