"""`streamseg.diarize` and `Engine.diarize`: what they take and give, not how well they tell people apart."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import streamseg
from streamseg import Engine, SettingsError, SourceError, blocking
from tests.support import ROOT, speech
from tests.support.scripted_pipeline import ScriptedBackend, scripted, voices
from tests.support.server import until

TURNS = ((2, 0.5, 2), (1, 2.5, 4))
DETECTED = [("S1", 0.5, 2.0), ("S2", 2.5, 4.0)]


def rough(meeting):
    return [(turn.speaker, round(turn.start, 1), round(turn.end, 1)) for turn in meeting.turns]


@pytest.fixture
def loads(monkeypatch):
    """The settings of each pipeline that `streamseg.diarize` has loaded."""
    loads = []
    monkeypatch.setitem(
        Engine.__init__.__kwdefaults__, "pipeline", lambda settings: loads.append(settings) or scripted()
    )
    monkeypatch.setattr(blocking, "_backgrounds", [background := blocking._Background()])
    yield loads
    background.wait_for(background.close_idle())


async def test_files_and_arrays_give_the_same_inside_a_running_loop_and_load_once(loads, tmp_path):
    audio = voices(*TURNS, seconds=5, rate=44100)
    soundfile.write(tmp_path / "a.wav", audio, 44100)
    assert rough(streamseg.diarize(tmp_path / "a.wav")) == DETECTED
    stereo = np.stack([audio, audio])
    for array in (audio.astype(float), (audio * 32767).astype(np.int16), stereo, stereo.T):
        meeting = streamseg.diarize(array, rate=44100, speakers=2)
        assert (rough(meeting), meeting.duration) == (DETECTED, 5)
    assert len(loads) == 1
    streamseg.diarize(audio, rate=44100, threads=2)
    assert [settings.threads for settings in loads] == [1, 2]


FORK = """
import gc, os, streamseg
from tests.support import speech

def report():
    gc.collect()
    print(streamseg.diarize(speech("meeting", 0, 8), rate=16000, embedder="builtin").talk_time, flush=True)

report()
if os.fork() == 0:
    report()
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
def test_a_forked_child_gets_its_parents_result_and_logs_nothing(models):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    parent, child = result.stdout.splitlines()
    assert "S1" in parent
    assert (child, result.stderr) == (parent, "")


@pytest.mark.parametrize(
    ("audio", "options", "error", "message"),
    [
        (np.zeros(9), {}, SettingsError, "rate=16000"),
        (np.zeros(9, int), {"rate": 8000}, SourceError, "floats from -1 to 1"),
        (np.zeros(0), {"rate": 8000}, SourceError, "shape"),
        (b"RIFF", {}, SettingsError, "Give a path"),
        ("missing.wav", {}, SourceError, "does not exist"),
        ("mic", {}, SettingsError, "--save"),
        (np.zeros(9), {"rate": 8000, "speakers": 0}, SettingsError, "from 1 to 64"),
        (np.zeros(9), {"rate": 8000, "min_speakers": 3, "max_speakers": 2}, SettingsError, "smaller number"),
    ],
)
def test_bad_input_says_what_to_give(loads, audio, options, error, message):
    with pytest.raises(error, match=message):
        streamseg.diarize(audio, **options)


async def test_a_live_stream_does_not_wait_for_recordings_and_cancelled_ones_are_released(monkeypatch):
    score, backends = ScriptedBackend.score, set()
    monkeypatch.setattr(ScriptedBackend, "score", lambda *call: backends.add(call[0]) or score(*call))
    async with Engine(pipeline=scripted, max_lag=60) as engine:
        recordings = [asyncio.create_task(engine.diarize(voices((1, 0, 900)), rate=16000)) for _ in range(2)]
        await until(lambda: backends)
        stream = engine.open("live", live=True)
        for _ in range(4):
            await stream.write(voices((1, 0, 0.5)))
            await stream.drain()
        stream.end()
        assert [event async for event in stream][-1].duration == 2
        assert all(recording.cancel() for recording in recordings)  # Neither has finished.
        await asyncio.wait(recordings)
        assert [backend.rings for backend in backends] == [{}]


async def test_a_voice_enrolled_from_an_array_is_named_from_its_first_word(models, tmp_path):
    async with Engine(voices=tmp_path) as engine:
        await engine.enroll("John", speech("solo-john", 0, 5.3), rate=16000)
        meeting = await engine.diarize(speech("meeting", 19.4, 28.25), rate=16000)
    assert [meeting.labels[turn.speaker] for turn in (meeting.turns[0], meeting.turns[-1])] == ["S1", "John"]
