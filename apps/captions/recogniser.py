"""faster-whisper on the CPU, one utterance to a call. Everything here blocks."""

import copy
import logging
import os
from collections import deque
from typing import Any, Self

from msgspec.structs import replace

from streamseg import ModelError, Models, SettingsError
from streamseg.transcript.spelling import glued
from streamseg.transcript.words import RecognisedWord, Word, bare

from .utterances import MARGIN_S, Utterance

log = logging.getLogger("streamseg.captions")

_MOST_THREADS = 4
_LOOP_COMPRESSION = 2.4  # text that compresses better than this is Whisper repeating itself
_UNHEARD_S = 1.0
_LOST_S = 2.0  # less than this without words is mostly a breath or a laugh, for which Whisper invents some
_SURE_OF_LANGUAGE = 0.8
_SURE_AFTER_S = 2.0
_DRAFT_FRAMES = 1500  # 15 s. With 10 s, Whisper often repeats itself
_DRAFT_TOKENS_PER_S = 12


class Recogniser:
    """`model` is a name that faster-whisper knows, a repository or a folder. `threads` of 0 leaves one core free."""

    def __init__(self, model: str, language: str | None, threads: int = 0, models: str | None = None) -> None:
        folder = str(Models(models).find(model) or Models().download(model))
        import faster_whisper  # `find` has said how to install it if it is missing
        import scipy.sparse

        threads = threads or max(1, min(_MOST_THREADS, (os.cpu_count() or 1) - 1))
        try:
            self._model = faster_whisper.WhisperModel(folder, device="cpu", compute_type="int8", cpu_threads=threads)
        except Exception as error:  # CTranslate2 and tokenizers raise several kinds, Exception itself among them
            raise ModelError(f"The speech model in {folder} cannot be loaded: {error}. Fetch it again.") from None
        # A dense product would wake NumPy's BLAS threads, which then spin at full priority beside the hops.
        extractor = self._model.feature_extractor
        extractor.mel_filters = scipy.sparse.csr_array(extractor.mel_filters)
        self._draft_model = copy.copy(self._model)
        self._draft_model.encode = lambda features: self._model.encode(features[..., :_DRAFT_FRAMES])
        self._language = _language_code(language, self._model.supported_languages)
        self._guessed_language: str | None = None

    @property
    def language(self) -> str | None:
        """The one given or detected, or else the last guess."""
        return self._language or self._guessed_language

    def for_language(self, language: str | None) -> Self:
        """Another recogniser with the same model in memory."""
        twin = copy.copy(self)
        twin._language = _language_code(language, self._model.supported_languages)
        return twin

    def transcribe(self, utterance: Utterance) -> list[Word]:
        return [Word(word.word, word.start, word.end) for word in self.hear(utterance)]

    def hear(self, utterance: Utterance) -> list[RecognisedWord]:
        """The words in up to 30 s of audio that ends in speech, in the stream's time."""
        words = self._hear(utterance)
        if words and words[0].start - utterance.start >= _LOST_S:
            words = self._with_opening(utterance, words)
        if words and utterance.start < words[-1].end < min(utterance.start + _UNHEARD_S, utterance.end - _LOST_S):
            utterance = utterance.after(words[-1].end)  # Whisper gave up at once
            words += self._hear(utterance)
        while words and utterance.start + _UNHEARD_S <= words[-1].end <= utterance.end - _UNHEARD_S:
            utterance = utterance.after(words[-1].end)  # Whisper stopped early
            words += self._hear(utterance)
        return words

    def draft(self, utterance: Utterance) -> list[RecognisedWord]:
        """The words in up to 15 s, less surely than `hear` and in a third of its time.

        Most of a call goes on encoding the silence that pads its audio to 30 s. This pads to half of that.
        """
        segment = self._decode(
            self._draft_model, utterance, max_new_tokens=round((1 + utterance.seconds) * _DRAFT_TOKENS_PER_S)
        )
        return [] if _loops(segment) else _words(segment, utterance)

    def _with_opening(self, utterance: Utterance, words: list[RecognisedWord]) -> list[RecognisedWord]:
        """Whisper began late. It stretches its first word back over what it left out, so that is heard again too."""
        first = words[0]
        opening = [word for word in self._hear(utterance.before(first.end + MARGIN_S)) if word.start < first.end]
        if opening and bare(opening[-1].word) == bare(first.word):
            opening.pop()
        from_s = opening[-1].end if opening else first.start
        return opening + [replace(word, start=max(word.start, from_s), end=max(word.end, from_s)) for word in words]

    def _hear(self, utterance: Utterance) -> list[RecognisedWord]:
        if _loops(segment := self._decode(self._model, utterance)):
            segment = self._decode(self._model, utterance, no_repeat_ngram_size=3)
        return _words(segment, utterance)

    def _decode(self, model: Any, utterance: Utterance, **options: int) -> Any:
        segments, found = model.transcribe(
            utterance.samples,
            language=self._language,
            beam_size=1,
            temperature=0.0,
            without_timestamps=True,
            word_timestamps=True,
            **options,
        )
        self._guessed_language = found.language
        sure = found.language_probability >= _SURE_OF_LANGUAGE and utterance.seconds >= _SURE_AFTER_S
        if self._language is None and sure:
            self._language = found.language
            log.info("The language seems to be %s. If it is not, give --language.", found.language)
        # Asked for a second segment, faster-whisper would invent one from the silence after the last word.
        return next(iter(segments), None)


def _loops(segment: Any) -> bool:
    return bool(segment and segment.compression_ratio > _LOOP_COMPRESSION)


def _words(segment: Any, utterance: Utterance) -> list[RecognisedWord]:
    def place(time_s: float) -> float:
        return utterance.start + min(float(time_s), utterance.seconds)

    parts = deque(segment.words if segment else ())
    words = []
    for word in glued([Word(part.word, place(part.start), place(part.end)) for part in parts]):
        confidence, length = 1.0, 0
        while length < len(word.word):  # a word is as sure as the least sure of its parts
            part = parts.popleft()
            confidence, length = min(confidence, float(part.probability)), length + len(part.word)
        words.append(RecognisedWord(word.word, word.start, word.end, confidence=confidence))
    return words if any(c.isalnum() for word in words for c in word.word) else []


def _language_code(language: str | None, known: list[str]) -> str | None:
    """Whisper's code for `en`, `EN`, `en-GB` or `en_GB.UTF-8`. None asks it to detect the language."""
    code = (language or "auto").lower().replace("_", "-").partition("-")[0]
    if code != "auto" and code not in known:
        codes = ", ".join(sorted(known))
        raise SettingsError(f"The speech model has no language {language!r:.40}. Give one of: {codes}.")
    return None if code == "auto" else code
