"""A recogniser without a model, for tests of transports. Each half second of the stream that has sound is one word.

The word from 1.5 s to 2 s is "W3.", however the audio is cut, so a test can tell that none is lost or repeated.
"""

import asyncio
import math
import threading

import numpy as np
from msgspec.structs import replace

from streamseg import RecognisedWord

WORD_S = 0.5


def words_between(start_s, end_s):
    return [f"W{number}." for number in range(round(start_s / WORD_S), round(end_s / WORD_S))]


class ScriptedRecogniser:
    """Hold `busy` to stall it. `calls` has the start and end of each call's audio, and `requests` all of each."""

    device, languages, slots, capacity = "cpu", ("en", "es", "no", "tl"), 1, 4

    def __init__(self):
        self.busy, self.calls, self.requests = threading.Lock(), [], []

    async def transcribe(self, request):
        """A draft is in lower case, so that a test can tell if one of its words becomes final."""
        self.requests.append(request)
        language, spell = (*request.hints.languages, "en")[0], str.lower if request.draft else str
        words = await asyncio.to_thread(self.recognise, request.utterance)
        return [replace(word, word=spell(word.word), language=language) for word in words]

    async def close(self):
        pass

    def recognise(self, utterance):
        with self.busy:
            self.calls.append((utterance.start, utterance.end))
        words = []
        for number in range(math.floor(utterance.start / WORD_S), math.ceil(utterance.end / WORD_S)):
            start_s, end_s = max(number * WORD_S, utterance.start), min((number + 1) * WORD_S, utterance.end)
            samples = utterance.after(start_s).samples[: round((end_s - start_s) * 16000)]
            if np.count_nonzero(np.abs(samples) > 0.01) > 0.48 * WORD_S * 16000:
                words.append(RecognisedWord(f" W{number}.", start_s, end_s, confidence=0.9))
        return words


def script_the_servers_recogniser(monkeypatch):
    """Every `Transcriber` of this process, such as that of a server with a `server_asr_model`, gets this one."""
    recogniser = ScriptedRecogniser()

    async def open_recogniser(_):
        return recogniser

    monkeypatch.setattr("streamseg.transcript.transcriber.open_recogniser", open_recogniser)
    return recogniser
