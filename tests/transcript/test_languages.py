"""spanish.opus is one sentence that eSpeak NG synthesised for us."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import streamseg
from streamseg import Engine, Hints, SettingsError, Transcriber
from streamseg.transcript.languages import LANGUAGES, LanguageTracker, checked_hints
from tests.support import speech, whisper

SPANISH = {"en": 0.02, "es": 0.9, "pt": 0.08}
ENGLISH = {"en": 0.99, "es": 0.005, "pt": 0.005}


@pytest.mark.parametrize(
    ("given", "codes"),
    [
        (None, ()),
        ("multi", ()),
        ("en_GB.UTF-8", ("en",)),
        (" EN-us, es ,en,", ("en", "es")),
        ("fil,nb,Haitian Creole", ("tl", "no", "ht")),
    ],
)
def test_languages_as_people_write_them(given, codes):
    assert checked_hints(given, " Ada\n Numba ", LANGUAGES) == Hints(codes, "Ada Numba")


def test_the_names_cover_whispers_languages():
    from faster_whisper.tokenizer import _LANGUAGE_CODES

    assert set(_LANGUAGE_CODES) == LANGUAGES


def test_an_unknown_language_or_an_endless_vocabulary_is_refused():
    with pytest.raises(SettingsError, match=r"no language 'es'\. Give one of: en\."):
        checked_hints("en,es", None, ["en"])
    with pytest.raises(SettingsError, match="8001 characters"):
        checked_hints(None, "a" * 8001, ["en"])


def test_a_short_word_does_not_change_a_speakers_language_but_a_sentence_does():
    tracker = LanguageTracker()
    assert tracker.choose("S1", ENGLISH, 3) == "en"
    assert [tracker.choose(speaker, SPANISH, 0.8) for speaker in ("S1", "S2")] == ["en", "en"]
    assert tracker.choose("S2", SPANISH, 3) == "es"
    assert [tracker.choose(speaker, dict.fromkeys(SPANISH, 0.3), 0.8) for speaker in ("S1", "S2")] == ["en", "es"]
    assert tracker.choose("S1", SPANISH, 4) == tracker.expected("S1") == "es"


@pytest.mark.slow
async def test_spanish_after_english_and_english_after_that(models):
    spanish, pause = (
        soundfile.read(Path(__file__).with_name("spanish.opus"), dtype="float32")[0],
        np.zeros(11_200, np.float32),
    )
    audio = np.concatenate([speech("meeting", 0.9, 4.7), pause, spanish, pause, speech("meeting", 23.5, 28.25)])
    async with (
        Engine() as engine,
        Transcriber(asr_model=whisper.fetch()) as transcriber,
        engine.play(audio, rate=16000) as stream,
    ):
        captions = [e async for e in transcriber.captions(stream, live=False) if isinstance(e, streamseg.Caption)]
    said = {code: " ".join(each.text for each in captions if each.language == code).lower() for code in ("en", "es")}
    assert {caption.language for caption in captions} == {"en", "es"}
    assert ["about the garden" in said["en"], "esta semana" in said["es"], "very well" in said["en"]] == [True] * 3
