"""Whisper on CTranslate2, for a batch of utterances at a time. Everything here blocks."""

import functools
import zlib
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2
import faster_whisper
import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.tokenizer import Tokenizer
from msgspec.structs import replace

from streamseg.errors import ModelError
from streamseg.models.whisper_checks import check_whisper
from streamseg.timebase import SAMPLE_RATE
from streamseg.transcript.audio import Utterance
from streamseg.transcript.languages import Hints, LanguageTracker
from streamseg.transcript.recognisers.base import Request
from streamseg.transcript.recognisers.spectrogram import log_mel
from streamseg.transcript.spelling import glued
from streamseg.transcript.words import RecognisedWord, Word

VOCABULARY_TOKENS = 200
"""Whisper reads this much of a vocabulary."""

_WINDOW_FRAMES = 3000
_ALIGNED_FRAMES_PER_S = 50
_MOST_TOKENS = 448
_TOKENS_PER_S = 8
"""This limit is for a first try, so that one utterance that loops does not hold up its batch."""
_PROMPT_STEP = 25
"""The prompts of a batch must be equally long, so each is padded to a multiple of this."""
_LOOP_COMPRESSION = 2.4
"""Text that compresses better than this is Whisper repeating itself."""
_NO_SPEECH, _UNSURE_LOG_PROBABILITY = 0.6, -1.0
_WORD_S, _LETTER_S = 0.3, 0.08
"""A word lasts at most so long, and so much more for each letter."""


class Call(NamedTuple):
    request: Request
    half_window: bool = False
    no_repeats: bool = False
    unlimited: bool = False


class Decoded(NamedTuple):
    words: list[RecognisedWord]
    loops: bool
    truncated: bool


class WhisperModel:
    """`card` is None for the CPU. `workers` threads may call `decode` at once."""

    def __init__(self, folder: Path, card: int | None, workers: int, threads: int) -> None:
        device = {"device": "cpu", "compute_type": "int8"}
        if card is not None:
            device = {"device": "cuda", "compute_type": "float16"}
        try:
            loaded = faster_whisper.WhisperModel(
                str(folder), **device, device_index=card or 0, num_workers=workers, cpu_threads=threads
            )
        except Exception as error:  # CTranslate2 and tokenizers raise several kinds, Exception itself among them.
            remedy = "Fetch it again." if card is None else "Fetch it again, or give --asr-device cpu."
            raise ModelError(f"The speech model in {folder} cannot be loaded: {error}.", remedy) from None
        self.heads = check_whisper(folder, loaded.model.n_mels)
        self.languages: list[str] = [
            code for code in loaded.supported_languages if loaded.hf_tokenizer.token_to_id(f"<|{code}|>")
        ]
        self._model, self._feature_type = loaded.model, np.float32 if card is None else np.float16
        self._tokenizers = {
            code: Tokenizer(loaded.hf_tokenizer, loaded.model.is_multilingual, "transcribe", code)
            for code in self.languages
        }
        self._tokenizer = self._tokenizers["en"]
        self._prompt = functools.lru_cache(1024)(self._encode_prompt)
        self._filters = FeatureExtractor(loaded.model.n_mels).mel_filters
        log_mel([np.zeros(0, np.float32)], self._filters, 0)  # This loads the compiled code before any stream needs it.

    def warm_up(self, batch: int) -> None:
        """A GPU's driver compiles CTranslate2's kernels at their first use, which would make captions 10 s late."""
        noise = np.random.default_rng(0).normal(0, 0.01, SAMPLE_RATE).astype(np.float32)
        self.decode([Call(Request(Utterance(0.0, noise), Hints(), LanguageTracker(), ""), half_window=True)] * batch)

    def kind(self, call: Call) -> tuple[int, ...]:
        """Calls of the same kind can share a batch."""
        return call.half_window, len(self._prompt(call.request.hints.vocabulary)), call.no_repeats, call.unlimited

    def decode(self, calls: Sequence[Call]) -> list[Decoded]:
        requests = [call.request for call in calls]
        encoded, frames = self._encode(requests, _WINDOW_FRAMES // 2 if calls[0].half_window else _WINDOW_FRAMES)
        languages = self._languages(encoded, requests)
        prompts = [
            [*self._prompt(each.hints.vocabulary), *self._tokenizers[code].sot_sequence, self._tokenizer.no_timestamps]
            for each, code in zip(requests, languages, strict=True)
        ]
        most = round((1 + max(each.utterance.seconds for each in requests)) * _TOKENS_PER_S)
        results = self._model.generate(
            encoded,
            prompts,
            beam_size=1,
            # CTranslate2 decodes at most half of this length.
            max_length=_MOST_TOKENS if calls[0].unlimited else min(_MOST_TOKENS, most + max(most, len(prompts[0]))),
            no_repeat_ngram_size=3 * calls[0].no_repeats,
            return_scores=True,
            return_no_speech_prob=True,
        )
        tokens = list(map(self._text_tokens, results))
        decoded = []
        for request, code, own, alignment, result in zip(
            requests, languages, tokens, self._align(encoded, tokens, frames, languages), results, strict=True
        ):
            words = self._words(own, alignment, request.utterance, code) if own else []
            text = "".join(word.word for word in words).encode()
            loops = len(text) > _LOOP_COMPRESSION * len(zlib.compress(text))
            decoded.append(Decoded(words, loops, truncated=len(result.sequences_ids[0]) >= most))
        return decoded

    def _encode_prompt(self, vocabulary: str) -> list[int]:
        if not vocabulary:
            return []
        tokenizer = self._tokenizer
        tokens = [token for token in tokenizer.encode(f" {vocabulary}") if token < tokenizer.eot][:VOCABULARY_TOKENS]
        return [tokenizer.sot_prev, *tokenizer.encode(" ") * (-len(tokens) % _PROMPT_STEP), *tokens]

    def _encode(self, requests: Sequence[Request], window: int) -> tuple[Any, list[int]]:
        """The encoder's output, and how many frames of its input each utterance fills."""
        features, frames = log_mel([request.utterance.samples for request in requests], self._filters, window)
        converted = features.astype(self._feature_type, copy=False)
        return self._model.encode(ctranslate2.StorageView.from_array(converted)), frames

    def _languages(self, encoded: Any, requests: Sequence[Request]) -> list[str]:
        allowed = [request.hints.languages or self.languages for request in requests]
        if all(len(codes) == 1 for codes in allowed):
            return [codes[0] for codes in allowed]
        chosen = []
        for request, codes, found in zip(requests, allowed, self._model.detect_language(encoded), strict=True):
            detected = dict(found)
            probabilities = {code: detected.get(f"<|{code}|>", 0.0) for code in codes}
            chosen.append(request.tracker.choose(request.speaker, probabilities, request.utterance.seconds))
        return chosen

    def _text_tokens(self, result: Any) -> list[int]:
        (tokens,), (score,) = result.sequences_ids, result.scores
        if result.no_speech_prob > _NO_SPEECH and score * len(tokens) / (len(tokens) + 1) < _UNSURE_LOG_PROBABILITY:
            return []
        return [token for token in tokens if token < self._tokenizer.eot]

    def _align(self, encoded: Any, tokens: list[list[int]], frames: list[int], languages: list[str]) -> list[Any]:
        """CTranslate2 aligns a whole batch in one language, so the other languages' rows get one token each."""
        aligned = {}
        for language in set(languages):
            rows = [own if own and code == language else [0] for own, code in zip(tokens, languages, strict=True)]
            aligned[language] = self._model.align(encoded, self._tokenizers[language].sot_sequence, rows, frames)
        return [aligned[code][row] for row, code in enumerate(languages)]

    def _words(self, tokens: list[int], alignment: Any, utterance: Utterance, language: str) -> list[RecognisedWord]:
        rows, columns = np.array(alignment.alignments).T
        firsts = columns[np.searchsorted(rows, np.arange(len(tokens) + 1)).clip(max=len(rows) - 1)]
        times = (utterance.start + np.minimum(firsts / _ALIGNED_FRAMES_PER_S, utterance.seconds)).tolist()
        texts, groups = self._tokenizer.split_tokens_on_unicode(tokens)
        edges, probabilities = [0, *accumulate(map(len, groups))], alignment.text_token_probs
        parts = [Word(text, times[edges[n]], times[edges[n + 1]]) for n, text in enumerate(texts)]
        by_character = [min(probabilities[edges[n] : edges[n + 1]]) for n, text in enumerate(texts) for _ in text]
        words: list[RecognisedWord] = []
        done = 0
        for word in glued(parts):
            confidence, done = min(by_character[done : done + len(word.word)]), done + len(word.word)
            if not words or not words[-1].word[-1].isalnum():  # Whisper stretches a word back over the pause before it.
                word = replace(word, start=max(word.start, word.end - _WORD_S - _LETTER_S * len(word.word.strip())))
            words.append(RecognisedWord(word.word, word.start, word.end, confidence=confidence, language=language))
        return words if any(character.isalnum() for word in words for character in word.word) else []
