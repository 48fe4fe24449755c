import shutil
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr

from streamseg import ModelError, SettingsError
from streamseg.apps.captions.recogniser import Recogniser
from streamseg.apps.captions.utterances import Utterance
from tests.support import ROOT, speech, whisper
from tests.support.server import pcm


def bare(words):
    return " ".join(word.text.strip(" .,").lower() for word in words)


def test_words_come_in_the_streams_time_and_nothing_is_invented_after_them():
    utterance = Utterance(100.0, speech("meeting", 0.9, 5.0))
    words = Recogniser(str(whisper.fetch()), "EN", 1).transcribe(utterance)
    assert bare(words) == "we have three things to decide about the garden today"
    assert 100 <= words[0].start < 100.5
    assert words[-1].end == pytest.approx(103.6, abs=0.4)


def test_a_draft_has_the_words_from_half_the_window(monkeypatch):
    recogniser, frames = Recogniser(str(whisper.fetch()), "en", 1), []
    encode = recogniser._model.encode
    monkeypatch.setattr(recogniser._model, "encode", lambda mel: frames.append(mel.shape[-1]) or encode(mel))
    words = recogniser.draft(Utterance(4.9, speech("meeting", 4.9, 7.6)))
    assert (bare(words), frames) == ("the first one is the broken fence", [1500])
    assert words[-1].end == pytest.approx(7.4, abs=0.4)


def test_a_second_voice_is_not_left_out():
    audio, rate = soundfile.read(ROOT / "apps/monitor/demo.opus", dtype="float32")
    utterance = Utterance(31.85, soxr.resample(audio, rate, 16000)[509_600:576_480])
    assert "this time and a warm" in bare(Recogniser(str(whisper.fetch()), "en", 1).transcribe(utterance))


@pytest.mark.parametrize("seconds", [3.6, 5.8, 6.2, 6.4])
def test_a_first_voice_is_not_left_out(seconds):
    """At these lengths one call gives only "the", or only the second voice."""
    audio = np.frombuffer(pcm(11.1, 11.1 + seconds), "<i2") / np.float32(32768)
    words = Recogniser(str(whisper.fetch()), "en", 1).transcribe(Utterance(0.0, audio))
    assert "selling in the village" + " it is still here" * (seconds > 5) in bare(words)
    assert all(word.start <= word.end <= after.start for word, after in pairwise(words))


def test_a_language_that_the_model_lacks_is_refused():
    with pytest.raises(SettingsError, match=r"no language 'klingon'.* de, el, en,"):
        Recogniser(str(whisper.fetch()), "klingon")


@pytest.mark.parametrize("model", ["", "huge", "/no/such/folder", "./absent", "~/absent"])
def test_an_unknown_model_is_refused(model):
    with pytest.raises(SettingsError, match="no speech model or folder"):
        Recogniser(model, None)


def test_a_folder_that_is_unconverted_or_damaged_is_named(tmp_path):
    with pytest.raises(ModelError, match="ct2-transformers-converter"):
        Recogniser(str(tmp_path), None)
    shutil.copytree(whisper.fetch(), tmp_path, dirs_exist_ok=True)
    with open(tmp_path / "model.bin", "r+b") as weights:
        weights.truncate(100_000)
    with pytest.raises(ModelError, match="cannot be loaded"):
        Recogniser(str(tmp_path), None)
