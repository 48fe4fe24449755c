"""A recogniser without a model, for tests of transports. Each half second of the stream that has sound is one word.

The word from 1.5 s to 2 s is "W3.", however the audio is cut, so a test can tell that none is lost or repeated.
"""

import math
import threading

import numpy as np
from msgspec.structs import replace

from streamseg import SettingsError
from streamseg.transcript.words import RecognisedWord

WORD_S = 0.5


def words_between(start_s, end_s):
    return [f"W{number}." for number in range(round(start_s / WORD_S), round(end_s / WORD_S))]


class ScriptedRecogniser:
    """Hold `busy` to stall it. `calls` has the start and end of each call's audio."""

    language = "en"

    def __init__(self):
        self.busy, self.calls = threading.Lock(), []

    def for_language(self, language):
        if language and not language.startswith(("en", "auto")):
            raise SettingsError(f"The speech model has no language {language!r}. Give one of: en.")
        return self

    def draft(self, utterance):
        """In lower case, so that a test can tell if a draft's word becomes final."""
        return [replace(word, word=word.word.lower()) for word in self.hear(utterance)]

    def hear(self, utterance):
        with self.busy:
            self.calls.append((utterance.start, utterance.end))
        words = []
        for number in range(math.floor(utterance.start / WORD_S), math.ceil(utterance.end / WORD_S)):
            start_s, end_s = max(number * WORD_S, utterance.start), min((number + 1) * WORD_S, utterance.end)
            samples = utterance.after(start_s).samples[: round((end_s - start_s) * 16000)]
            if np.count_nonzero(np.abs(samples) > 0.01) > 0.4 * WORD_S * 16000:
                words.append(RecognisedWord(f" W{number}.", start_s, end_s, confidence=0.9))
        return words


def script_the_servers_recogniser(monkeypatch):
    """Every server of this process that is given a `server_asr_model` gets the one that this returns."""
    recogniser = ScriptedRecogniser()
    monkeypatch.setattr("streamseg.apps.server.streams.recognition.Recogniser", lambda *_: recogniser)
    return recogniser
