"""The scripted pipeline, on which the tests of transports rely."""

import os
import subprocess

import numpy as np
import pytest
import soxr

from streamseg import Engine, TurnEnded
from streamseg.timebase import Geometry
from tests.support import STREAMSEG
from tests.support.contract import check_run, of, parse
from tests.support.scripted_pipeline import scripted, scripted_environment, voices

TURNS = [(2, 0.5, 2), (1, 1.5, 3), (3, 3, 4), (2, 5, 6)]
EXPECTED = [("S1", 0.5, 2), ("S2", 1.5, 3), ("S3", 3, 4), ("S1", 5, 6)]


def check_turns(events, within_s=0.034):
    assert [(turn.speaker, turn.start, turn.end) for turn in of(TurnEnded, check_run(events))] == [
        (speaker, pytest.approx(start, abs=within_s), pytest.approx(end, abs=within_s))
        for speaker, start, end in EXPECTED
    ]


async def events_of(audio, pipeline):
    async with Engine(pipeline=pipeline) as engine:
        stream = engine.open("a")
        await stream.write(audio)
        stream.end()
        return [event async for event in stream]


async def test_the_turns_are_those_of_the_script_also_from_8_khz():
    check_turns(await events_of(voices(*TURNS), scripted))
    check_turns(await events_of(soxr.resample(voices(*TURNS, rate=8000), 8000, 16000), scripted))


async def test_the_engine_follows_the_geometry_of_another_model():
    geometry = Geometry(frame_samples=320, window_samples=64_000, window_frames=199, blind_frames=1, local_speakers=3)
    events = await events_of(voices(*TURNS), lambda settings: scripted(geometry=geometry))
    check_turns(events, within_s=0.04)
    assert (events[0].hop, events[1].step) == (0.24, 0.02)


def test_a_subprocess_is_scripted_by_its_environment():
    pcm = (voices(*TURNS) * 32767).astype(np.int16).tobytes()
    check_turns(
        parse(subprocess.check_output([*STREAMSEG, "run", "-"], input=pcm, env=os.environ | scripted_environment()))
    )
