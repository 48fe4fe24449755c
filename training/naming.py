"""Fits the regression by which a voiceprint is matched with known voices."""

from typing import NamedTuple

import numpy as np

from streamseg.diarization.base import Voiceprint
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.memory import clean_frames
from streamseg.timebase import FRAME_S
from training.regression import logistic_regression

SPOKEN_S = (0.6, 1.2, 2, 3, 5, 10, 30)
ENROLLED_S = (3, 20)


class Speech(NamedTuple):
    """This has the running sums of the embeddings and the seconds of one voice's solo speech in a conversation."""

    conversation: int
    voice: str
    totals: np.ndarray
    seconds: np.ndarray

    def first(self, seconds):
        index = min(self.seconds.searchsorted(seconds), len(self.seconds) - 1)
        return Voiceprint.of(self.totals[index], self.seconds[index])

    def last(self, seconds):
        index = self.seconds.searchsorted(self.seconds[-1] - seconds) - 1
        total, earlier_s = (self.totals[index], self.seconds[index]) if index >= 0 else (0, 0)
        return Voiceprint.of(self.totals[-1] - total, self.seconds[-1] - earlier_s)


def speech_of(examples):
    found = []
    for conversation, example in enumerate(examples):
        clips, embeddings = example.live.clips, example.live.embeddings.astype(np.float32)
        frames = clean_frames(clips).astype(np.float32)
        weighted = embeddings * (frames / (np.linalg.norm(embeddings, axis=1) + 1e-9))[:, None]
        voices = example.of_clips(example.live, "voice", "")
        for voice in example.voices():
            own = (voices == voice) & ~example.of_clips(example.live, "whispered", False)
            if frames[own].sum() * FRAME_S > SPOKEN_S[0]:
                found.append(Speech(conversation, voice, weighted[own].cumsum(0), frames[own].cumsum() * FRAME_S))
    return found


def fit_naming(weights, examples):
    """Everyone is enrolled from the end of each conversation, and tried with the start of each.

    Four kinds of trial count equally: the same voice or a stranger's, from the same conversation or another. The
    strangers of one conversation are alike and share a channel, as the people of one household do.
    """
    random, speech = np.random.default_rng(0), speech_of(examples)
    enrolled = [each for each in speech if each.seconds[-1] >= ENROLLED_S[0]]
    totals = np.array([each.seconds[-1] for each in enrolled])
    lengths = np.minimum(random.uniform(*ENROLLED_S, len(enrolled)), (totals / 2).clip(min=ENROLLED_S[0]))
    gallery = Gallery(weights, {index: each.last(lengths[index]) for index, each in enumerate(enrolled)})
    conversations, voices = map(np.array, zip(*(each[:2] for each in enrolled), strict=True))
    speakers = np.array([voice.partition("@")[0] for voice in voices])
    kinds = [], [], [], []
    for each in speech:
        together, same = conversations == each.conversation, voices == each.voice
        stranger, sampled = speakers != each.voice.partition("@")[0], random.random(len(voices)) < 30 / len(voices)
        for seconds in (seconds for seconds in SPOKEN_S if seconds <= each.seconds[-1]):
            disjoint = lengths + seconds + 1 < totals  # The sample shares no clip with what has been spoken.
            chosen = same & together & disjoint, same & ~together, stranger & together, stranger & ~together & sampled
            features = gallery.features(each.first(seconds)).T
            for rows, wanted in zip(kinds, chosen, strict=True):
                rows.append(features[wanted])
    kinds = [np.concatenate(rows) for rows in kinds]
    counts = np.array([len(rows) for rows in kinds])
    truth, shares = np.repeat([1, 1, 0, 0], counts), np.repeat(0.25 / counts.clip(min=1), counts)
    return logistic_regression(np.concatenate(kinds), truth, shares)
