import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import AudioFormat
from tests.support import speech
from tests.support.recordings import convert, notice_places, talk

NOISE = np.random.default_rng(0).standard_normal(160_000).astype(np.float32)


def mixed(*channels):
    return convert(AudioFormat("f32le", channels=len(channels)), np.column_stack(channels))


@pytest.mark.parametrize("gains", [(1, -1), (-0.8, 1), (1, 1, -1, -1), (1, 0, -1)])
def test_channels_of_opposite_polarity_do_not_cancel(gains):
    received = mixed(*(gain * talk() + 1e-4 * np.roll(NOISE, 99 * n)[:64000] for n, gain in enumerate(gains)))
    assert abs(received.audio[1600:]) == pytest.approx(abs(talk()[1600:]) * np.abs(gains).mean(), abs=1e-3)


def test_two_people_on_two_channels_are_mixed_as_they_are():
    one, other = speech("solo-john"), speech("solo-cori")
    one, other = one[: len(other)], other[: len(one)]
    received = mixed(one, other + 0.03 * one)
    assert np.array_equal(received.audio, (one + (other + 0.03 * one)) / 2) and not received.notices


@pytest.mark.parametrize("steady", [0.3 * NOISE, np.sin(np.arange(160_000) / 50, dtype=np.float32)])
def test_a_channel_that_drowns_the_talk_is_named_with_the_flag(steady):
    (notice,) = mixed(steady, talk(10)).notices
    assert notice.code == "drowned" and "--channel 2 or --split-channels" in notice.message
    assert not mixed(steady / 100, talk(10)).notices


@pytest.mark.parametrize("dip", [0.01, 0.1, 0.2, 0.4])
def test_one_sound_on_both_channels_drowns_nothing(dip):
    sound = 0.1 * NOISE * np.where(np.arange(len(NOISE)) // 1600 % 50 < 3, np.float32(dip), np.float32(1))
    assert not mixed(sound, 0.7 * sound).notices


@pytest.mark.parametrize(("size", "count"), [(1000, 1), (-40, 1), (1e30, 1), (1000, 3)])
def test_an_outlier_is_silence(size, count):
    audio, expected = talk(), talk()
    audio[20_000 : 20_000 + count], expected[20_000 : 20_000 + count] = size, 0
    received = convert(AudioFormat("f32le"), audio)
    assert np.array_equal(received.audio, expected) and notice_places(received) == [(1.25, "bad_samples")]


@pytest.mark.parametrize("name", ["dialogue", "meeting", "solo-awb"])
def test_floats_on_the_scale_of_integers_pass(name):
    audio = np.pad(np.round(speech(name) * 32767), 100)
    received = convert(AudioFormat("f32le"), audio)
    assert np.array_equal(received.audio, audio) and not received.notices


@given(st.lists(st.integers(0, 95_999), max_size=8), st.booleans())
def test_none_of_this_depends_on_the_packets(cuts, split):
    audio = np.column_stack([talk(6), -talk(6), 0.3 * NOISE[:96_000] * (not split)])
    audio[cuts, 0] = 1000
    format = AudioFormat("f32le", channels=3, split_channels=split)
    whole = convert(format, audio)
    cut = convert(format, *(audio[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), len(audio)])))
    arrays = [np.concatenate([p for p in each.items if isinstance(p, np.ndarray)]) for each in (whole, cut)]
    assert np.array_equal(*arrays) and notice_places(cut) == notice_places(whole)
