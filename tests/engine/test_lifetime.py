"""Leaving, cancelling and shutting down at awkward moments."""

import asyncio
import logging

import numpy as np
import pytest
import soundfile

from streamseg import AudioFormat, Engine, SettingsError, Source, SourceError, StreamsegError, TurnStarted
from tests.support.contract import check_run
from tests.support.scripted_pipeline import scripted, voices


@pytest.fixture
async def engine():
    async with Engine(pipeline=scripted) as engine:
        yield engine


@pytest.fixture
def wav(tmp_path):
    soundfile.write(tmp_path / "talk.wav", voices((1, 0, 9)), 16000)
    return tmp_path / "talk.wav"


def test_a_loop_that_shuts_down_under_a_running_engine_ends_and_closes_every_turn(wav):
    events = []

    async def work(speaking):
        async with Engine(pipeline=scripted) as engine, engine.play(Source(wav, realtime=True)) as stream:
            stream.on_event = events.append
            events.append(await anext(stream.events))
            async for event in stream:
                if isinstance(event, TurnStarted):
                    speaking.set()

    async def main():
        speaking = asyncio.Event()
        task = asyncio.create_task(work(speaking))
        await speaking.wait()
        return task

    assert asyncio.run(main()).cancelled()
    assert check_run(events)[-1].reason == "stopped"


def test_a_listen_that_is_still_held_at_shutdown_leaves_no_traceback(wav, caplog):
    async def main():
        async with Engine(pipeline=scripted) as engine:
            held = engine.listen(wav)
            await anext(held)
        return held

    asyncio.run(main())
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_cancelling_the_exit_of_an_engine_still_ends_its_streams_for_every_reader():
    async def work(leaving):
        async with Engine(pipeline=scripted) as engine:
            everything, stream = engine.subscribe(), engine.open("a")
            await stream.write(voices((1, 0, 1.9)))
            leaving.set_result((everything, stream))

    leaving = asyncio.Future()
    task = asyncio.create_task(work(leaving))
    everything, stream = await leaving
    task.cancel()
    assert check_run([event async for event in stream]) == [event async for event in everything]
    await asyncio.wait([task])


async def test_a_source_can_be_listened_to_again_straight_after_a_break(engine, wav):
    runs = set()
    for _ in range(2):
        async for event in engine.listen(wav):
            runs.add(event.run)
            if event.seq:
                break
    assert len(runs) == 2


async def test_a_stream_counts_as_ended_as_soon_as_its_loop_is_left(engine, wav):
    async for _ in engine.listen(Source(wav, realtime=True)):
        assert not engine.streams["talk"].ended
        break
    assert engine.streams["talk"].ended


async def test_a_name_that_is_still_ending_is_not_called_running(engine):
    engine.open("a").end()
    with pytest.raises(SettingsError, match="still ending"):
        engine.open("a")


async def test_a_subscription_to_a_stopped_engine_is_over():
    async with Engine(pipeline=scripted) as engine:
        pass
    assert await engine.subscribe().batch() == []


async def test_feeding_without_ever_reading_is_an_error_and_not_a_hang(engine, tmp_path):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(16000 * 60), 16000)
    with pytest.raises(StreamsegError, match="Nobody reads"):
        await engine.open("a", backlog=16).feed(Source(tmp_path / "quiet.wav"))


async def test_a_broken_metrics_callback_does_not_fail_the_engine(engine, caplog):
    engine.on_cycle = lambda cycle: 1 / 0
    stream = engine.open("a")
    await stream.write(np.zeros(16000 * 30, np.float32))
    stream.end()
    assert check_run([event async for event in stream])[-1].reason == "end"
    assert caplog.text.count("on_cycle failed") == 1


async def test_a_long_interleaved_array_is_cut_between_samples_and_a_list_is_refused(engine):
    stream = engine.open("a", format=AudioFormat(channels=6), latency=np.float64(2), max_speakers=np.int64(2))
    await stream.write(np.zeros(6 * 48000, np.int16))
    assert stream.received == 3
    with pytest.raises(SourceError, match="is a list"):
        await stream.write([0.0] * 6)
