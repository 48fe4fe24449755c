"""Whisper `tiny` with its real weights."""

import asyncio
import json
import os
import shutil
import sys
from contextlib import suppress
from itertools import pairwise

import pytest

from streamseg import DeviceError, Hints, ModelError, Settings, SettingsError, Transcriber
from streamseg.transcript.audio import Utterance
from streamseg.transcript.languages import LanguageTracker
from streamseg.transcript.recognisers.base import Request
from streamseg.transcript.recognisers.whisper import Whisper
from tests.support import speech, whisper

GARDEN = "we have three things to decide about the garden today"


def request(name, start_s, end_s, hints=Hints(("en",)), draft=False):  # noqa: B008
    return Request(Utterance(start_s, speech(name, start_s, end_s)), hints, LanguageTracker(), "S1", draft)


def bare(words):
    return " ".join(word.word.strip(" .,").lower() for word in words)


async def load(model=None, **settings):
    return await Whisper.open(Settings(asr_model=str(model or whisper.fetch()), threads=1, **settings))


@pytest.fixture(scope="module")
def tiny():
    return asyncio.run(load(asr_device="cpu"))


async def test_words_come_in_the_streams_time_with_their_language_and_nothing_is_invented_after_them(tiny):
    words = await tiny.transcribe(request("meeting", 0.9, 5.0, Hints()))
    assert (bare(words), {word.language for word in words}) == (GARDEN, {"en"})
    assert (words[0].start, words[-1].end) == pytest.approx((1.1, 4.5), abs=0.3)
    assert all(0 < word.confidence <= 1 for word in words)


async def test_a_vocabulary_changes_the_spelling_of_a_draft_too(tiny):
    plain, told = [
        await tiny.transcribe(request("solo-cori", 0, 5.4, Hints(("en",), terms), draft=True))
        for terms in ("", "harbour, Faerie")
    ]
    assert ("harbor" in bare(plain), "harbour" in bare(told)) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [3.6, 6.14, 6.2, 6.26, 6.32])
async def test_neither_of_two_voices_is_left_out(tiny, seconds):
    """At these lengths one call gives only "the", or only the second voice."""
    words = await tiny.transcribe(request("dialogue", 11.1, 11.1 + seconds))
    assert "selling in the village" + " it is still here" * (seconds > 5) in bare(words)
    assert all(word.start <= word.end <= after.start for word, after in pairwise(words))


@pytest.mark.parametrize("end_s", [22.46, 22.58])
async def test_a_sentence_is_not_lost_to_the_first_words_of_the_next_voice(tiny, end_s):
    """In half a window these give only "Monday is"."""
    assert "come and play it" in bare(await tiny.transcribe(request("dialogue", 18.7, end_s)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
async def test_calls_of_many_streams_share_a_batch_and_each_gets_its_own_words(tiny, device, monkeypatch):
    recogniser, batches = tiny if device == "cpu" else await load(asr_device="cuda"), []
    decode = recogniser._model.decode
    monkeypatch.setattr(recogniser, "_batch", 3)
    monkeypatch.setattr(recogniser._model, "decode", lambda calls: batches.append(len(calls)) or decode(calls))
    requests = [
        request("meeting", 0.9, 5.0, Hints(), draft=True),
        request("meeting", 4.9, 7.6, draft=True),
        request("meeting", 28.2, 31.4, Hints(("es",)), draft=True),
    ]
    first, second, third = await asyncio.gather(*map(recogniser.transcribe, requests))
    assert (batches, bare(first), bare(second)) == ([3], GARDEN, "the first one is the broken fence")
    assert (first[-1].end, second[-1].end) == pytest.approx((4.5, 7.4), abs=0.3)
    assert (first[0].language, {word.language for word in third} <= {"es"}) == ("en", True)
    assert recogniser.device.startswith(device)


@pytest.mark.gpu
async def test_by_default_whisper_follows_the_engine_to_the_card_and_gives_the_cpus_words(tiny):
    card = await load(device="auto")
    assert (card.device, card.capacity > tiny.capacity) == ("cuda:0", True)
    asked = request("meeting", 0.9, 7.6, Hints((), "garden"))
    ours, theirs = await card.transcribe(asked), await tiny.transcribe(asked)
    assert bare(ours) == bare(theirs) == f"{GARDEN} the first one is the broken fence"
    assert [word.end for word in ours] == pytest.approx([word.end for word in theirs], abs=0.15)


@pytest.mark.parametrize("draft", [True, False])
async def test_words_that_repeat_themselves_are_transcribed_again_with_the_whole_window(tiny, draft, monkeypatch):
    decode = tiny._model.decode

    def loop_in_half_a_window(calls):
        return [
            each._replace(words=each.words * 3, loops=True) if calls[0].half_window else each for each in decode(calls)
        ]

    monkeypatch.setattr(tiny._model, "decode", loop_in_half_a_window)
    assert bare(await tiny.transcribe(request("meeting", 0.9, 5.0, draft=draft))) == GARDEN


async def test_speech_that_is_skipped_in_the_middle_of_an_utterance_is_transcribed_again(tiny, monkeypatch):
    decode, asked = tiny._model.decode, request("meeting", 0.9, 7.6)

    def skip_the_middle(calls):
        (decoded,) = decode(calls)
        kept = [word for word in decoded.words if not 2.4 < word.end < 5.5]
        return [decoded._replace(words=kept) if calls[0].request is asked else decoded]

    monkeypatch.setattr(tiny._model, "decode", skip_the_middle)
    words = await tiny.transcribe(asked)
    assert bare(words) == f"{GARDEN} the first one is the broken fence"
    assert all(word.start <= word.end <= after.start for word, after in pairwise(words))


async def test_only_the_recognisers_threads_give_way():
    before = os.nice(0)
    recogniser = await load(asr_device="cpu")
    assert os.nice(0) == before
    if sys.platform == "linux":
        priorities = set()
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):  # A thread of an earlier test may end meanwhile.
                priorities.add(os.getpriority(os.PRIO_PROCESS, int(thread)))
        assert min(19, before + 5) in priorities
    await recogniser.close()


async def test_a_language_or_a_card_that_is_not_there_is_refused():
    with pytest.raises(SettingsError, match=r"no language 'klingon'.* de, el, en,"):
        await Transcriber(asr_model=whisper.fetch(), language="en,klingon").__aenter__()
    with pytest.raises(DeviceError, match="no GPU cuda:99"):
        await load(asr_device="cuda:99")


@pytest.mark.parametrize("model", ["", "huge", "/no/such/folder", "./absent", "~/absent"])
async def test_an_unknown_model_is_refused(model):
    with pytest.raises(SettingsError, match="no speech model or folder"):
        await Whisper.open(Settings(asr_model=model))


async def test_a_folder_that_is_unconverted_or_damaged_is_named(tmp_path):
    with pytest.raises(ModelError, match="ct2-transformers-converter"):
        await load(tmp_path)
    shutil.copytree(whisper.fetch(), tmp_path, dirs_exist_ok=True)
    os.truncate(tmp_path / "model.bin", 100_000)
    with pytest.raises(ModelError, match="cannot be loaded"):
        await load(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("file", "key", "value", "message"),
    [
        ("config.json", "alignment_heads", [[4, 0]], "4 layers of 6 heads"),
        ("config.json", "alignment_heads", [[3, 6]], "4 layers of 6 heads"),
        ("config.json", "alignment_heads", [], "alignment_heads"),
        ("preprocessor_config.json", "feature_size", 128, "takes 80 mel bands"),
    ],
)
async def test_settings_that_do_not_fit_the_weights_are_refused_as_the_model_loads(tmp_path, file, key, value, message):
    for path in whisper.fetch().iterdir():
        if path.name != file:
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / file).write_text(json.dumps(json.loads((whisper.fetch() / file).read_bytes()) | {key: value}))
    with pytest.raises(ModelError, match=message):
        await load(tmp_path, device="cpu")
