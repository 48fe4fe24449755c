"""The second pass from audio to turns: on tones for its clock, and on speech for its people."""

import numpy as np
import pytest

from streamseg import Engine
from streamseg.apps.evaluation.scoring import Turn, score
from streamseg.hindsight.listener import Listener
from tests.support import lines, speech
from tests.support.scripted_pipeline import scripted, voices


def listen(audio, step, *, bulk):
    listener = Listener(scripted(), bulk=bulk)
    for first in range(0, len(audio), step):
        listener.hear(audio[first : first + step])
    while listener.padding:
        listener.finish(step)
    return listener.pieces()[0]


def test_the_pieces_do_not_depend_on_the_steps():
    audio = voices((1, 0, 31), (2, 20, 22.3), (3, 33, 33.4), (2, 40, 61.7))
    whole = listen(audio, len(audio), bulk=True)
    assert (whole["stop"] - whole["start"]).sum() * 270 / 16000 == pytest.approx(55.4, abs=0.15)
    for step in 7001, 100_000:
        assert np.array_equal(listen(audio, step, bulk=False), whole)


@pytest.mark.parametrize("seconds", [0.3, 2.025, 6.075, 12])
async def test_speech_is_found_up_to_both_ends(seconds):
    async with Engine(pipeline=scripted) as engine:
        (turn,) = (await engine.diarize(voices((1, 0, seconds)), rate=16000)).turns
    assert (turn.start, turn.end) == pytest.approx((0, seconds), abs=0.04)


async def test_people_in_speech_with_and_without_their_number(models):
    truth = [Turn(who, start, end) for who, start, end, _ in lines("dialogue")]
    async with Engine(embedder="campplus") as engine:
        meeting = await engine.diarize(speech("dialogue"), rate=16000)
        result = score(truth, [Turn(turn.speaker, turn.start, turn.end) for turn in meeting.turns])
        assert (len(meeting.talk_time), result.percent(result.confusion_s) < 2) == (2, True)
        solo = speech("solo-john", 0, 8)
        assert len((await engine.diarize(solo, rate=16000)).talk_time) == 1
        assert len((await engine.diarize(solo, rate=16000, min_speakers=2)).talk_time) == 2
        assert (await engine.diarize(0 * solo, rate=16000)).turns == []
