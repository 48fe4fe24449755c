"""The spectrogram against faster-whisper's own."""

import numpy as np
import pytest
from faster_whisper.feature_extractor import FeatureExtractor

from streamseg.transcript.recognisers.spectrogram import log_mel
from tests.support import speech


@pytest.mark.parametrize("bands", [80, 128])
@pytest.mark.parametrize("gain", [1, 1e-4, 0])
@pytest.mark.parametrize("seconds", [0.3, 4.103])
def test_it_is_whispers_own(bands, gain, seconds):
    extractor, samples = FeatureExtractor(bands), speech("meeting", 1.2, 1.2 + seconds) * np.float32(gain)
    samples[-50:] = 0  # The library mirrors the last few samples into the last frame.
    np.testing.assert_allclose(log_mel(samples, extractor.mel_filters), extractor(samples)[:, :-1], atol=2e-4)


def test_less_than_a_frame_of_audio_has_no_frames():
    assert log_mel(np.ones(100, np.float32), FeatureExtractor().mel_filters).shape == (80, 0)
