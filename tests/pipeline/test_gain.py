"""Very quiet audio is raised, and other audio is left alone."""

import numpy as np
import pytest

import streamseg
from streamseg.pipeline.gain import Gain
from tests.support import speech

RATE, HOP = 16_000, 4050


def dbfs(audio):
    return 20 * np.log10(audio.std())


def test_speech_at_a_usual_level_is_left_as_it_is():
    audio = speech("monologue", 0.5, 20)
    np.testing.assert_array_equal(Gain().each(audio, HOP), audio)


@pytest.mark.parametrize(("heard", "raised"), [(-55, -55), (-70, -60), (-110, -74)])
def test_a_room_is_never_raised_above_a_quiet_one(heard, raised):
    room = (np.random.default_rng(0).standard_normal(20 * RATE) * 10 ** (heard / 20)).astype(np.float32)
    assert dbfs(Gain().each(room, HOP)) == pytest.approx(raised, abs=0.5)


def test_a_loud_voice_after_a_faint_one_is_not_raised():
    loud = speech("monologue", 0.5, 5)
    result = Gain().each(np.concatenate([loud[: 12 * HOP] / 300, np.zeros(HOP, np.float32), loud]), HOP)
    assert dbfs(result[: 12 * HOP]) == pytest.approx(-53, abs=3)
    np.testing.assert_array_equal(result[13 * HOP :], loud)


@pytest.mark.parametrize("samples", [1, HOP, 30 * HOP + 77])
def test_many_hops_at_once_get_the_bits_that_each_gets_alone(samples):
    audio, gain = speech("monologue", 1)[:samples] / 300, Gain()
    alone = np.concatenate([gain(audio[start : start + HOP]) for start in range(0, samples, HOP)])
    assert np.abs(alone).max() > 2 * np.abs(audio).max()
    np.testing.assert_array_equal(Gain().each(audio, HOP), alone)


async def test_a_very_quiet_speaker_is_known_by_their_voice_at_a_usual_level(models, tmp_path):
    audio = speech("monologue", 0, 12)
    async with streamseg.Engine(models=models, voices=tmp_path / "voices.json", device="cpu", threads=1) as engine:
        await engine.enroll("Ada", audio[6 * RATE :], rate=RATE)
        faint = audio[: 6 * RATE] * np.float32(10 ** ((-80 - dbfs(audio)) / 20))
        events = [event async for event in engine.listen(faint, rate=RATE)]
        assert [event.name for event in events if isinstance(event, streamseg.SpeakerNamed)] == ["Ada"]
        assert (await engine.diarize(faint, rate=RATE)).names == {"S1": "Ada"}
