"""faster-whisper on the CPU, one utterance to a call. Everything here blocks."""

import logging
import os
from typing import Any

from streamseg import ModelError, Models, SettingsError

from .transcripts import glued
from .utterances import Utterance
from .words import Word

log = logging.getLogger("streamseg.captions")

_MOST_THREADS = 4
_LOOP_COMPRESSION = 2.4  # text that compresses better than this is Whisper repeating itself
_UNHEARD_S = 1.0
_SURE_OF_LANGUAGE = 0.8
_SURE_AFTER_S = 2.0


class Recogniser:
    """`model` is a name that faster-whisper knows, a repository or a folder. `threads` of 0 leaves one core free."""

    def __init__(self, model: str, language: str | None, threads: int = 0, models: str | None = None) -> None:
        folder = str(Models(models).find(model) or Models().download(model))
        import faster_whisper  # `find` has said how to install it if it is missing

        threads = threads or max(1, min(_MOST_THREADS, (os.cpu_count() or 1) - 1))
        try:
            self._model = faster_whisper.WhisperModel(folder, device="cpu", compute_type="int8", cpu_threads=threads)
        except Exception as error:  # CTranslate2 and tokenizers raise several kinds, Exception itself among them
            raise ModelError(f"The speech model in {folder} cannot be loaded: {error}. Fetch it again.") from None
        self._language = _language_code(language, self._model.supported_languages)

    def transcribe(self, utterance: Utterance) -> list[Word]:
        """The words in up to 30 s of audio that ends in speech, in the stream's time."""
        words = self._hear(utterance)
        while words and utterance.start + _UNHEARD_S <= words[-1].end <= utterance.end - _UNHEARD_S:
            utterance = utterance.after(words[-1].end)  # Whisper stopped early
            words += self._hear(utterance)
        return words

    def _hear(self, utterance: Utterance) -> list[Word]:
        segment = self._decode(utterance)
        if segment and segment.compression_ratio > _LOOP_COMPRESSION:
            segment = self._decode(utterance, no_repeat_ngram_size=3)

        def place(time_s: float) -> float:
            return utterance.start + min(float(time_s), utterance.seconds)

        words = glued([Word(place(w.start), place(w.end), w.word) for w in segment.words]) if segment else []
        return words if any(c.isalnum() for word in words for c in word.text) else []

    def _decode(self, utterance: Utterance, **options: int) -> Any:
        segments, found = self._model.transcribe(
            utterance.samples,
            language=self._language,
            beam_size=1,
            temperature=0.0,
            without_timestamps=True,
            word_timestamps=True,
            **options,
        )
        sure = found.language_probability >= _SURE_OF_LANGUAGE and utterance.seconds >= _SURE_AFTER_S
        if self._language is None and sure:
            self._language = found.language
            log.info("The language seems to be %s. If it is not, give --language.", found.language)
        # Asked for a second segment, faster-whisper would invent one from the silence after the last word.
        return next(iter(segments), None)


def _language_code(language: str | None, known: list[str]) -> str | None:
    """Whisper's code for `en`, `EN`, `en-GB` or `en_GB.UTF-8`. None asks it to detect the language."""
    code = (language or "auto").lower().replace("_", "-").partition("-")[0]
    if code != "auto" and code not in known:
        raise SettingsError(f"The speech model has no language {language!r}. Give one of: {', '.join(sorted(known))}.")
    return None if code == "auto" else code
