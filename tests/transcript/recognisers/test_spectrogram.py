"""The spectrograms against faster-whisper's own."""

import numpy as np
import pytest
from faster_whisper.feature_extractor import FeatureExtractor

from streamseg.transcript.recognisers.spectrogram import log_mel
from tests.support import speech


@pytest.mark.parametrize("bands", [80, 128])
def test_each_utterance_of_a_batch_gets_whispers_own(bands):
    extractor, cases = FeatureExtractor(bands), [(4.103, 1), (0.3, 1e-4), (1, 0), (2.007, 1)]
    utterances = [speech("meeting", 1.2, 1.2 + seconds) * np.float32(gain) for seconds, gain in cases]
    features, frames = log_mel(utterances, extractor.mel_filters, 1500)
    assert frames == [410, 30, 100, 200]
    for ours, count, samples in zip(features, frames, utterances, strict=True):
        np.testing.assert_allclose(ours[:, :count], extractor(samples)[:, :-1], atol=2e-4)
        assert not ours[:, count:].any()


def test_an_utterance_may_be_shorter_than_a_frame_or_longer_than_the_window():
    features, frames = log_mel([np.ones(100), np.ones(16_000)], FeatureExtractor().mel_filters, 50)
    assert (features.shape, frames) == ((2, 80, 50), [0, 50])
