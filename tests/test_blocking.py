"""`streamseg.Diarizer`, `identify` and `embed`, which need no asyncio."""

import gc

import numpy as np
import pytest
from msgspec.structs import replace

import streamseg
from streamseg import Diarizer, Engine, SpeakerNamed, StreamEnded, StreamsegError, TurnEnded, VoiceError, blocking
from tests.support import speech
from tests.support.scripted_pipeline import scripted, voices

TALK = voices((1, 0.5, 3), (2, 3.5, 6), seconds=7.3)


@pytest.fixture
def background(monkeypatch):
    monkeypatch.setattr(blocking, "_backgrounds", [background := blocking._Background()])
    yield background
    background.wait_for(background.close_idle())


@pytest.fixture
def loads(background, monkeypatch, models):
    """The settings of each scripted pipeline that has been loaded."""
    loads = []
    load = lambda settings: loads.append(settings) or scripted(embedder="campplus")  # noqa: E731
    monkeypatch.setitem(Engine.__init__.__kwdefaults__, "pipeline", load)
    return loads


def comparable(events):
    return [replace(event, stream="", run="") for event in events[1:]]


def fed(diarizer, audio, size):
    chunks = (audio[start : start + size] for start in range(0, len(audio), size))
    return [event for chunk in chunks for event in diarizer.feed(chunk)]


async def test_real_speech_gives_the_events_of_an_engine_and_a_clip_a_unit_vector(background, models):
    audio = speech("dialogue", 0, 4)
    async with Engine() as engine:
        expected = [event async for event in engine.listen(audio, rate=16000)]
    with Diarizer(rate=16000) as diarizer:
        assert comparable(fed(diarizer, audio, 512) + diarizer.finish()) == comparable(expected)
    john, again, cori = (
        streamseg.embed(speech(f"solo-{name}", start, start + 2), rate=16000)
        for name, start in [("john", 0), ("john", 6), ("cori", 0)]
    )
    assert np.linalg.norm(john) == pytest.approx(1, abs=1e-5)
    assert john @ again > 0.6 > 0.4 > john @ cori


def test_each_chunk_returns_all_that_it_decides_whatever_its_size_or_type(loads):
    results = []
    for audio, size in [(TALK, 512), (TALK, len(TALK)), ((TALK * 32768).astype("<i2").tobytes(), 777)]:
        with Diarizer(latency=0.5) as diarizer:
            events, last = fed(diarizer, audio, size), diarizer.finish()
            assert [event.speaker for event in events if isinstance(event, TurnEnded)] == ["S1", "S2"]
            assert isinstance(last[-1], StreamEnded) and diarizer.finish() == []
            with pytest.raises(StreamsegError, match="has ended"):
                diarizer.feed(audio)
        results.append((comparable(events), comparable(last)))
    assert results[0] == results[1] == results[2]


def test_the_models_are_loaded_once_and_stay_for_a_diarizer_that_is_open(loads, background):
    first, second = Diarizer(hop=0.5), Diarizer(8000, speakers=2)
    streamseg.embed(TALK, rate=16000)
    assert len(loads) == 1
    streamseg.identify(TALK, rate=16000, threads=2)
    assert first.feed(TALK) and first.finish()[-1].duration == 7.3
    assert [settings.threads for settings in loads] == [1, 2]
    stream = second._stream
    del second
    gc.collect()
    background.wait_for(stream._feeder.finished())


def test_known_voices_name_speakers_and_are_not_stored(loads, tmp_path):
    known = {"user": voices((2, 0, 3), rate=8000)}
    with Diarizer(8000, known=known, voices=tmp_path) as diarizer:
        events = diarizer.feed(TALK[::2])
    assert [(event.speaker, event.name) for event in events if isinstance(event, SpeakerNamed)] == [("S2", "user")]
    known = {"user": streamseg.embed(known["user"], rate=8000, voices=tmp_path)}
    assert streamseg.diarize(TALK, rate=16000, known=known, voices=tmp_path).names == {"S2": "user"}
    assert streamseg.identify(voices((2, 0, 1)), rate=16000, known=known, voices=tmp_path).name == "user"
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(VoiceError, match="sample of 'user' is not usable"):
        Diarizer(known={"user": np.zeros(32000)}, voices=tmp_path)
    with pytest.raises(VoiceError, match="no speech"):
        streamseg.embed(np.zeros(32000), rate=16000, voices=tmp_path)
