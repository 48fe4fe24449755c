"""`revised` events."""

import numpy as np
import pytest

from streamseg import AudioFormat, Engine, Revised, RevisedTurn, Source, StreamEnded, Timeline, TurnEnded
from streamseg.engine import reviser
from streamseg.engine.reviser import match_ids
from tests.support import speech
from tests.support.recordings import chunked
from tests.support.scripted_pipeline import scripted, voices


def rough(turns):
    return [(turn.speaker, round(turn.start, 1), round(turn.end, 1)) for turn in turns]


def revisions(events):
    return [event for event in events if isinstance(event, Revised)]


async def test_only_who_asks_gets_them_and_the_rest_stays_as_it_is():
    audio = voices((1, 1, 35), (2, 34, 38), (1, 39, 70))
    async with Engine(pipeline=scripted) as engine:
        plain = [event async for event in engine.listen(audio, rate=16000)]
        events = [event async for event in engine.listen(audio, rate=16000, revise=True)]
        assert engine._pipeline.backend.rings == {}
    assert not revisions(plain)
    turns = [rough(event for event in each if isinstance(event, TurnEnded)) for each in (plain, events)]
    assert turns[0] == turns[1]
    first, *_, last = revisions(events)
    assert (first.end < 70, last, last.start, last.end) == (True, events[-2], 0, 70)
    assert rough(last.turns) == [("S1", 1, 35), ("S2", 34, 38), ("S1", 39, 70)]


async def test_the_clock_runs_on_over_a_gap_and_a_users_merge_stands():
    async with Engine(pipeline=scripted) as engine:
        stream = engine.open("room", revise=True)
        await stream.write(voices((1, 1, 3), (2, 4, 6), seconds=8))
        await stream.drain()
        await stream.merge_speakers("S2", "S1")
        stream.gap(3600, "lost")
        await stream.write(voices((1, 1, 2), seconds=3))
        stream.end()
        events = [event async for event in stream]
    assert rough(events[-2].turns) == [("S1", 1, 3), ("S1", 4, 6), ("S1", 3609, 3610)]


async def test_a_merge_during_the_last_revision_is_in_it(monkeypatch):
    revise = reviser.Reviser.revise

    async def after_a_merge(*arguments, **options):
        await stream.merge_speakers("S2", "S1")
        return await revise(*arguments, **options)

    monkeypatch.setattr(reviser.Reviser, "revise", after_a_merge)
    async with Engine(pipeline=scripted) as engine:
        stream = engine.open("room", revise=True)
        await stream.write(voices((1, 1, 2), (2, 3, 4)))
        stream.end()
        events = [event async for event in stream]
    assert rough(events[-2].turns) == [("S1", 1, 2), ("S1", 3, 4)]


async def test_the_history_is_bounded(monkeypatch):
    monkeypatch.setattr(reviser, "HISTORY_S", 20)
    async with Engine(pipeline=scripted) as engine:
        stream = engine.open("room", revise=True)
        recording = engine._context.scheduler.runs[stream._run].reviser._recording
        await stream.write(voices((1, 0, 60)))
        stream.end()
        events = [event async for event in stream]
    assert (events[-2].start, rough(events[-2].turns)) == (40, [("S1", 40, 60)])
    assert events[-1].talk_time["S1"] == pytest.approx(60, abs=0.1)
    assert sum(len(part.rows) for part in recording.parts) < 14


async def test_split_channels_are_revised_without_their_bleed_across_a_gap_and_the_historys_end(monkeypatch):
    monkeypatch.setattr(reviser, "HISTORY_S", 45)
    audio = np.column_stack([voices((1, 1, 3), (1, 22, 24), (2, 30, 32), seconds=36), voices((3, 26, 28), seconds=36)])
    audio[1600:, 1] += 0.8 * audio[:-1600, 0]
    async with Engine(pipeline=scripted, revise=True) as engine:
        call = engine.open("call", format=AudioFormat(channels=2, split_channels=True), hop=0.8)
        await call.write(audio)
        call.gap(5, "lost")
        await call.write(audio[: 25 * 16000])
        call.end()
        first, *_, last = revisions([event async for event in call])
        assert engine._pipeline.backend.rings == {}
    assert first.end < 36 and {turn.speaker for turn in first.turns} == {"S1"}
    assert rough(last.turns) == [("S1", 22, 24), ("S2", 26, 28), ("S3", 30, 32), ("S1", 42, 44), ("S1", 63, 65)]


async def test_a_count_is_met_over_split_channels_live_as_in_diarize(models):
    two = np.concatenate([speech("solo-john", 0, 3), speech("solo-john-low", 0, 3), np.zeros(96_000, np.float32)])
    audio = np.column_stack([np.pad(speech("solo-cori", 0, 6), (96_000, 0)), two])

    def source():
        return Source(chunked(audio.tobytes(), 1 << 20), format=AudioFormat("f32le", channels=2), split_channels=True)

    async with Engine(embedder="builtin", hop=2, latency=3) as engine:
        meeting = await engine.diarize(source(), min_speakers=4)
        *_, last, _ = [event async for event in engine.listen(source(), revise=True, speakers=4)]
    assert len(meeting.talk_time) == 4
    assert [turn[1:] for turn in rough(last.turns)] == [turn[1:] for turn in rough(meeting.turns)]
    assert len({turn.speaker for turn in last.turns}) == 4


async def test_split_channels_and_an_empty_stream_get_a_last_one():
    async with Engine(pipeline=scripted, revise=True) as engine:
        call = engine.open("call", format=AudioFormat(channels=2, split_channels=True))
        await call.write(np.stack([voices((1, 0, 1), seconds=3), voices((2, 2, 3))], axis=1))
        for stream, turns in (call, [("S1", 0, 1), ("S2", 2, 3)]), (engine.open("empty"), []):
            stream.end()
            *_, last, ended = [event async for event in stream]
            assert (rough(last.turns), type(ended)) == (turns, StreamEnded)


def test_people_who_shared_an_id_part_only_at_the_end():
    live, turns = [RevisedTurn("S1", 0, 10), RevisedTurn("S2", 10, 12)], [(7, 0, 3), (8, 3, 10), (9, 10, 12)]
    assert match_ids(turns, live, set(), None) == {7: "S1", 8: "S1", 9: "S2"}
    assert match_ids(turns, live, set(), 3) == {7: "S3", 8: "S1", 9: "S2"}
    assert match_ids(turns, live, {"S1"}, 3) == {7: "S1", 8: "S1", 9: "S2"}


async def test_the_last_one_is_what_diarize_finds(models):
    audio, timeline = speech("dialogue", 0, 12), Timeline()
    async with Engine(embedder="builtin") as engine:
        meeting = await engine.diarize(audio, rate=16000)
        events = [event async for event in engine.listen(audio, rate=16000, revise=True)]
    assert rough(events[-2].turns) == rough(meeting.turns)
    for event in events:
        timeline.add(event)
    assert timeline.who(0, 12).talk_time == pytest.approx(meeting.talk_time, abs=0.01)
    assert events[-1].talk_time == pytest.approx(meeting.talk_time, abs=0.01)
