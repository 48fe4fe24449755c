"""Whole recordings: on tones for the clock, on scripts for the clustering, and on speech for the people."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import Engine
from streamseg.apps.evaluation.scoring import Turn, score
from streamseg.replay import observe
from tests.support import lines, speech
from tests.support.scripted_pipeline import scripted, voices
from tests.support.scripted_speech import VOICES, in_turn, offline
from tests.support.strategies import scripts


def people(found):
    """Who speaks in each turn, numbered in order of appearance."""
    numbers = {}
    return [numbers.setdefault(person, len(numbers)) for person, _, _ in found.turns]


def test_the_clips_do_not_depend_on_how_many_hops_a_call_takes(monkeypatch):
    pipeline, audio = scripted(embedder="builtin"), voices((1, 0, 31), (2, 20, 22.3), (3, 33, 33.4), (2, 40, 61.7))

    def clips():
        observations = observe(pipeline, audio)
        return observations.clips, observations.embeddings

    whole = clips()
    assert (whole[0]["stop"] - whole[0]["start"]).sum() * 270 / 16000 == pytest.approx(55.4, abs=0.15)
    monkeypatch.setattr(pipeline, "most_hops", lambda *_, **__: 1)
    assert all(map(np.array_equal, clips(), whole))


@given(scripts(), st.integers(1, 4))
def test_turns_are_in_order_within_the_recording_and_the_limit(script, most):
    found = offline(script, most=most)
    assert len(set(people(found))) <= most
    assert all(0 <= start < stop <= script.frames for _, start, stop in found.turns)
    assert found.turns == sorted(found.turns, key=lambda turn: turn[1])


def test_people_who_speak_briefly_in_a_long_recording_are_found_and_known_again():
    order = [0, 1] * 400
    order[101], order[700], order[303], order[505] = 2, 2, 3, 4
    assert people(offline(in_turn(VOICES[order], slots=2))) == order


@pytest.mark.parametrize(("least", "most", "count"), [(1, 64, 4), (2, 2, 2), (1, 3, 3), (6, 64, 6)])
def test_the_users_count_is_met_and_those_who_say_least_give_way(least, most, count):
    found = people(offline(in_turn(VOICES[[0, 1, 0, 1, 2, 0, 1, 3, 0]]), least, most))
    assert len(set(found)) == count
    assert count > 4 or found[:4] == [0, 1, 0, 1]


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
