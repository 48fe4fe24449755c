import itertools
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import AudioFormat, SettingsError, SourceError
from streamseg.audio.pcm import Converter
from tests.support.recordings import Collected, convert, ffmpeg, notice_places


@given(
    st.sampled_from(["s16le", "f32le", "mulaw", "alaw"]),
    st.sampled_from([8000, 16000, 22050, 32000, 44100, 48000]),
    st.integers(1, 9),
    st.lists(st.integers(0, 40_000), max_size=12),
    st.integers(0, 1000),
)
def test_any_cut_gives_the_same_samples_and_notices(encoding, rate, channels, cuts, seed):
    data = np.random.default_rng(seed).bytes(40_000)  # As floats, these hold NaN and 1e38.
    format = AudioFormat(encoding, rate, channels)
    whole = convert(format, data)
    cut = convert(format, *(data[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), len(data)])))
    assert np.array_equal(cut.audio, whole.audio)
    assert notice_places(cut) == notice_places(whole)
    assert np.isfinite(whole.audio).all()
    assert len(whole.audio) == pytest.approx(len(data) // format.frame_bytes * 16000 / rate, abs=1)


@pytest.mark.parametrize("law", ["mulaw", "alaw"])
def test_every_g711_code_has_the_value_that_ffmpeg_gives(law):
    codes = bytes(range(256))
    command = ffmpeg("-f", law, "-ar", 16000, "-i", "pipe:0", "-f", "f32le", "-")
    expected = np.frombuffer(subprocess.run(command, input=codes, capture_output=True, check=True).stdout, "<f4")
    assert np.array_equal(convert(AudioFormat(law), codes).audio, expected)


@pytest.mark.parametrize("rate", [8000, 16001, 22050, 32000, 44100, 48000, 96000])
def test_resampling_keeps_a_tone_in_place(rate):
    def tone(rate):
        return np.sin(2 * np.pi * 1000 * np.arange(rate) / rate)

    assert np.abs(convert(AudioFormat(rate=rate), tone(rate)).audio - tone(16000))[500:-500].max() < 1e-3


def gain_db(hertz, rate):
    tone = np.sin(2 * np.pi * hertz * np.arange(rate) / rate)
    return 20 * np.log10(convert(AudioFormat(rate=rate), tone).audio[500:-500].std() / tone.std())


@pytest.mark.parametrize("rate", [22050, 32000, 44100, 48000, 96000])
def test_resampling_keeps_the_band_of_the_highest_filters_and_removes_what_would_alias(rate):
    assert gain_db(7000, rate) == pytest.approx(0, abs=0.2)
    assert gain_db(7750, rate) > -4
    assert max(gain_db(hertz, rate) for hertz in range(9500, rate // 2, 1370)) < -80


@pytest.mark.parametrize("rate", [8000, 32000, 48000])
def test_audio_after_a_flush_is_resampled_afresh_however_short(rate):
    noise, converter = np.random.default_rng(0).standard_normal(rate), Converter(AudioFormat(rate=rate))
    for count in (rate, 6, 60, rate):
        received = Collected(converter.convert(noise[:count]) + converter.flush())
        assert len(received.audio) == count * 16000 // rate
        assert np.array_equal(received.audio, convert(AudioFormat(rate=rate), noise[:count]).audio)


def test_channels_are_mixed_or_picked():
    frames = np.array([[8192, 16384, -24576], [0, 0, 24576]], np.int16)
    assert convert(AudioFormat(channels=3), frames).audio.tolist() == [0, 0.25]
    assert convert(AudioFormat(channels=3, channel=2), frames.tobytes()).audio.tolist() == [0.5, 0]


def test_bad_samples_become_silence_with_one_notice_at_the_first():
    received = convert(AudioFormat(), np.array([0.5, np.nan, 1e300]), np.array([-np.inf, 0.25], np.float16))
    assert received.audio.tolist() == [0.5, 0, 0, 0, 0.25]
    assert notice_places(received) == [(1 / 16000, "bad_samples")]


def test_results_do_not_alias_the_input():
    array, buffer = np.ones(4, np.float32), bytearray(np.ones(4, "<f4").tobytes())
    converter = Converter(AudioFormat("f32le"))
    received = Collected(converter.convert(array) + converter.convert(buffer))
    array[:], buffer[:] = 0, bytes(16)
    assert received.audio.tolist() == [1] * 8


def test_flush_tells_of_half_a_sample_and_starts_afresh():
    converter = Converter(AudioFormat())
    converter.convert(b"\0\0\1")
    assert Collected(converter.flush()).codes == ["truncated"]
    assert converter.convert(b"\0\x40")[0].tolist() == [0.5]


@pytest.mark.parametrize("array", [np.zeros(4, np.int32), np.zeros((2, 100)), np.zeros((1, 1, 1)), np.array(1.0)])
def test_an_array_of_the_wrong_kind_is_refused(array):
    with pytest.raises(SourceError, match="The samples"):
        convert(AudioFormat(), array)


@pytest.mark.parametrize(
    "fields", [{"encoding": "mp3"}, {"rate": 0}, {"rate": 16000.5}, {"channels": 0}, {"channel": 0}, {"channel": 2}]
)
def test_a_bad_format_is_named(fields):
    with pytest.raises(SettingsError, match=f"^{next(iter(fields))} is"):
        AudioFormat(**fields)
