"""Split channels. Tones on the scripted pipeline show the plumbing, and speech on real weights the result."""

import numpy as np
import pytest

from benchmarks.calls import CONDITIONS, call, leaked
from benchmarks.channels import false_turns, turns_of
from streamseg import AudioFormat, Engine, Gap, Settings, SettingsError, SpeakerMerged, TurnEnded, load_settings
from streamseg.apps.evaluation.scoring import Turn, score
from streamseg.diarization.bleed import Bleed
from streamseg.timebase import PYANNOTE
from tests.support import speech
from tests.support.contract import check_run, comparable, of
from tests.support.scripted_pipeline import scripted, voices
from tests.support.server import serving


def channels(*scripts, seconds=8):
    return np.column_stack([voices(*script, seconds=seconds) for script in scripts])


def turns(events):
    return sorted((turn.speaker, round(turn.start, 1), round(turn.end, 1)) for turn in of(TurnEnded, check_run(events)))


def split(engine, count, name="a", **tuning):
    return engine.open(name, format=AudioFormat(channels=count, split_channels=True), **tuning)


async def events_of(audio, packet=1 << 20, **tuning):
    async with Engine(pipeline=scripted) as engine:
        stream = split(engine, audio.shape[1], **tuning)
        for start in range(0, len(audio), packet):
            await stream.write(audio[start : start + packet])
        stream.end()
        return [event async for event in stream]


async def test_like_voices_on_two_channels_are_two_people_and_a_channel_may_hold_several():
    audio = channels([(1, 2, 3), (2, 5, 6), (1, 7, 8)], [(1, 0.5, 1.2), (3, 5.5, 6.5)])
    events = await events_of(audio)
    assert turns(events) == [("S1", 0.5, 1.2), ("S2", 2, 3), ("S2", 7, 8), ("S3", 5, 6), ("S4", 5.5, 6.5)]
    assert comparable(await events_of(audio, packet=777)) == comparable(events)


async def test_five_people_overlap():
    names = ["john", "cori", "awb", "slt", "ljspeech"]
    events = await events_of(np.column_stack([speech(f"solo-{name}", 0, 4) for name in names]))
    assert len({speaker for speaker, start, end in turns(events) if start < 2 < end}) == 5


async def test_one_split_channel_and_two_equal_ones_are_diarized_as_mono():
    audio = voices((1, 0.5, 2), (2, 3, 4), seconds=5)[:, None]
    assert (
        turns(await events_of(audio))
        == turns(await events_of(audio.repeat(2, axis=1)))
        == [("S1", 0.5, 2), ("S2", 3, 4)]
    )


@pytest.mark.parametrize("limit", ["speakers", "max_speakers"])
async def test_a_limit_holds_for_all_channels_and_keeps_an_id_for_each(limit):
    audio = channels([(1, 0.5, 1.5), (2, 2, 3)], [(3, 4, 5), (1, 6, 7)])
    assert turns(await events_of(audio, **{limit: 2})) == [("S1", 0.5, 1.5), ("S1", 2, 3), ("S2", 4, 5), ("S2", 6, 7)]
    assert {speaker for speaker, *_ in turns(await events_of(audio, **{limit: 1}))} == {"S1"}


async def test_a_merge_across_channels_and_gaps_beside_a_mono_stream():
    audio = channels([(1, 0.5, 1)], [(2, 1.5, 2)], seconds=4)
    async with Engine(pipeline=scripted) as engine:
        stream, mono = split(engine, 2), engine.open("mono")
        stream.gap(0.1, "late")
        await stream.write(audio[1600:])
        await mono.write(audio.sum(axis=1))
        events = []
        while len(of(TurnEnded, events)) < 2:
            events.append(await anext(stream.events))
        await stream.merge_speakers("S2", "S1")
        stream.gap(6, "lost")
        await stream.write(audio)
        stream.end(), mono.end()
        events += [event async for event in stream]
        assert turns([event async for event in mono]) == [("S1", 0.5, 1), ("S2", 1.5, 2)]
    assert turns(events) == [("S1", 0.5, 1), ("S1", 10.5, 11), ("S1", 11.5, 12), ("S2", 1.5, 2)]
    assert (len(of(Gap, events)), len(of(SpeakerMerged, events))) == (2, 1)
    assert not engine._context.scheduler.pipeline.backend.rings


@pytest.mark.parametrize("condition", CONDITIONS)
def test_bleed_is_found_from_the_first_word_and_a_channels_own_speech_is_not(condition):
    audio, truth = call([["john"], ["cori"]])
    frames, leaks = len(audio) // 4050 * 15, CONDITIONS[condition]
    mixed, bleed = leaked(audio, leaks), Bleed(2, PYANNOTE)
    alone, talks = np.zeros((2, 2, frames), bool)
    for end in range(15, frames + 1, 15):
        bleed.add(mixed[(end - 15) * 270 : end * 270], (end - 15) * 270)
        alone[:, max(end - 59, 0) : end] = bleed.find(max(end - 59, 0), end).alone
    for name, start, end in truth:
        talks[int(name == "cori"), round(start / 0.016875) : round(end / 0.016875)] = True
    for origin, leak in enumerate(leaks):
        only = talks[origin] & ~talks[1 - origin]
        assert not alone[origin, only].any()
        assert alone[1 - origin, only].mean() > 0.97 if leak else not alone[1 - origin].any()


@pytest.mark.slow
@pytest.mark.parametrize("condition", ["bleed -10 dB, room", "loudspeaker -10 dB, 120 ms"])
async def test_a_call_with_bleed_has_no_confusion_and_no_false_turn(models, condition):
    audio, truth = call([["john"], ["cori"]])
    async with Engine(hop=0.5, embedder="campplus") as engine:
        found = await turns_of(engine, leaked(audio, CONDITIONS[condition]), split=True)
    truth = [Turn(*turn) for turn in truth]
    result = score(truth, found)
    assert (result.found_speakers, false_turns(truth, found)) == (2, 0)
    assert result.percent(result.confusion_s) < 0.5 and result.der < 10


async def test_the_diarizer_is_told_only_the_counts_that_the_user_gave():
    told = []
    for settings, tuning in [({}, {}), ({"max_speakers": 64}, {}), ({"speakers": 3}, {}), ({}, {"speakers": 2}),
                             ({"speakers": 3}, {"max_speakers": 2})]:  # fmt: skip
        async with Engine(pipeline=scripted, **settings) as engine:
            told.append(engine.open("a", **tuning)._run.options[2:])
    assert told == [(None, None), (64, None), (None, 3), (None, 2), (2, None)]
    assert Settings().max_speakers == load_settings().max_speakers == 64
    assert "max_speakers=64," in repr(Settings())
    with pytest.raises(SettingsError, match="speakers is 3, but max_speakers is 2"):
        Settings(speakers=3, max_speakers=2)


async def test_diarize_keeps_channels_apart_without_their_bleed():
    audio = channels([(1, 0.5, 2), (2, 5, 6.5)], [(1, 3, 4.5)], seconds=9)
    audio[1600:, 1] += 0.8 * audio[:-1600, 0]
    expected = [("S1", 0.5, 2), ("S2", 3, 4.5), ("S3", 5, 6.5)]
    for settings, last in (({}, "S3"), ({"speakers": 2}, "S1")):
        async with Engine(pipeline=scripted, **settings) as engine:
            found = await turns_of(engine, audio, split=True, offline=True)
        assert [(who, round(start, 1), round(end, 1)) for who, start, end in found] == [*expected[:2], (last, 5, 6.5)]


async def test_the_server_splits_channels(no_networks):
    audio = channels([(1, 0.5, 1.5)], [(1, 2.5, 3.5)], seconds=4)
    async with serving() as server:
        events = await server.stream("call", audio.tobytes(), "encoding=f32le&channels=2&split_channels=1&speakers=2")
    assert events[-1]["talk_time"] == pytest.approx({"S1": 1, "S2": 1}, abs=0.04)


@pytest.mark.parametrize("leak_s", [0.5, 5], ids=["a chance similarity", "headphones are put on"])
def test_a_leak_that_stops_is_forgotten(leak_s):
    far, near = speech("monologue", 0, 16.2), np.zeros(259_200, np.float32)
    near[: round(leak_s * 16000)] = 0.7 * far[: round(leak_s * 16000)]
    near[11 * 16000 :] = 0.2 * speech("solo-cori", 0, 5.2)
    bleed = Bleed(2, PYANNOTE)
    bleed.add(leaked(np.column_stack([far, near]), (None, None)), 0)
    assert not bleed.find(660, 960).alone.any()
