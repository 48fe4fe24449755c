"""The engine: on real weights and speech where who speaks matters, and otherwise on the scripted pipeline."""

import asyncio
import gc
import threading
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from msgspec.structs import replace

import streamseg
from streamseg import (
    Caption,
    DeviceError,
    Engine,
    Frames,
    Gap,
    SettingsError,
    SpeakerMerged,
    SpeakerNamed,
    State,
    StreamsegError,
    StreamWarning,
    TurnEnded,
    TurnStarted,
)
from streamseg.diarization.frontend import Frontends
from streamseg.engine.run import Run
from tests.support import speech
from tests.support.contract import check_run, comparable, of
from tests.support.scripted_pipeline import ScriptedBackend, scripted, voices


@pytest.fixture
async def engine():
    async with Engine(pipeline=scripted) as engine:
        yield engine


@pytest.fixture
async def real_engine(models):
    async with Engine() as engine:
        yield engine


@pytest.fixture
def clock(monkeypatch):
    """Audio arrives at the time `clock.now`."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("streamseg.engine.feeder.time", clock)
    return clock


def dialogue(seconds):
    """Two people; the second comes in after three and a half seconds."""
    return speech(start_s=11.1, end_s=11.1 + seconds)


async def finish(stream):
    stream.end()
    return check_run([event async for event in stream])


async def run(engine, audio, name="a", packet=None, **options):
    stream = engine.open(name, **options)
    for start in range(0, len(audio), packet or len(audio) or 1):
        await stream.write(audio[start : start + (packet or len(audio))])
        await asyncio.sleep(0)
    return await finish(stream)


async def until(stream, wanted):
    events = []
    async for event in stream:
        events.append(event)
        if wanted(event):
            return events
    raise AssertionError("the stream ended first")


async def test_a_clip_that_ends_mid_word_is_final_to_its_last_sample(real_engine):
    events = await run(real_engine, dialogue(3.3))
    assert events[-1].duration == 3.3
    assert max(turn.end for turn in of(TurnEnded, events)) == 3.3


@pytest.mark.parametrize("samples", [0, 1, 269, 270, 4050, 4051])
async def test_the_shortest_streams_are_whole(real_engine, samples):
    events = await run(real_engine, dialogue(1)[:samples])
    assert events[-1].duration == samples / 16000


@pytest.mark.parametrize(("hop", "latency"), [(None, None), (0.25, 0.287), (0.1, 0.5), (1, 2)])
async def test_decisions_start_with_the_first_hop_and_keep_the_latency(real_engine, hop, latency):
    events = await run(real_engine, dialogue(3), hop=hop, latency=latency)
    started, hops = events[0], 0
    for frames in of(Frames, events)[:-1]:
        received = (hops + 1) * started.hop
        if frames.final:
            assert received - frames.start <= started.latency + 1e-9
        if not frames.final or latency == 0.287:  # The least latency leaves nothing provisional.
            assert frames.end == pytest.approx(received - 2 * frames.step)
            hops += 1
    assert hops == int(3 / started.hop)


async def test_events_depend_on_neither_packets_nor_company_nor_earlier_clients(real_engine):
    pcm = (dialogue(6) * 32768).astype(np.int16)
    solo = await run(real_engine, pcm)
    together = await asyncio.gather(
        run(real_engine, pcm.tobytes(), "a", packet=333),
        run(real_engine, speech(start_s=22, end_s=24), "b", packet=5000),
    )
    assert of(TurnEnded, solo)
    assert comparable(together[0]) == comparable(solo)
    assert together[0][0].run != solo[0].run


async def test_a_drop_of_three_seconds_is_one_gap_with_the_same_ids(real_engine):
    stream = real_engine.open("a")
    await stream.write(speech(start_s=11, end_s=14.2))
    stream.warn("disconnected", "It went.", outage=True)
    before = await until(stream, lambda event: isinstance(event, StreamWarning))
    assert stream.state.speaking == []
    stream.gap(3, "disconnected")
    await stream.write(speech(start_s=18.6, end_s=21.4))
    stream.end()
    events = check_run(before + [event async for event in stream])
    assert [(gap.start, gap.end, gap.reason) for gap in of(Gap, events)] == [(3.2, 6.2, "disconnected")]
    assert events[-1].duration == 9
    assert {turn.speaker for turn in of(TurnEnded, events)} == {"S1"}
    assert all(turn.end < 3.22 or turn.start >= 6.2 for turn in of(TurnEnded, events))
    assert max(turn.end for turn in of(TurnEnded, events)) > 8


async def test_a_live_source_that_outruns_the_model_gets_bounded_lag_and_a_gap(monkeypatch, clock):
    score, finished = ScriptedBackend.score, threading.Event()
    monkeypatch.setattr(ScriptedBackend, "score", lambda *arguments: finished.wait(60) and score(*arguments))
    async with Engine(pipeline=scripted, max_lag=0.5) as engine:
        stream, lags = engine.open("a", live=True), []
        for packet in np.split(dialogue(5), 50):
            await stream.write(packet)
            lags.append(stream.lag)
            clock.now += 0.1
            await asyncio.sleep(0)
        finished.set()
        events = await finish(stream)
    assert max(lags) <= 0.5 + 2 * events[0].hop
    assert {gap.reason for gap in of(Gap, events)} == {"overload"}
    assert events[-1].duration == pytest.approx(5, abs=0.06)


async def test_48_khz_declared_as_16_gets_a_warning_that_names_the_pace(engine, clock):
    stream = engine.open("a", live=True)
    for packet in range(300):
        clock.now = packet * 0.02
        await stream.write(bytes(2 * 960))
    (warning,) = of(StreamWarning, await finish(stream))
    assert warning.code == "pace"
    assert "3.0 times real time, as if it were 48000 Hz and not 16000 Hz" in warning.message


async def test_a_greedy_stream_does_not_starve_a_paced_one(engine):
    engine.settings = replace(engine.settings, max_lag=0.5)
    greedy = [engine.open(f"greedy{n}") for n in range(4)]
    writers = [asyncio.create_task(stream.write(speech(start_s=7))) for stream in greedy]
    await asyncio.sleep(0)
    paced, cycles = engine.open("paced"), []
    engine.on_cycle = cycles.append
    for hop in np.split(dialogue(3)[: 4 * 4050], 4):
        await paced.write(hop)
        before = len(cycles)
        await until(paced, lambda event: isinstance(event, Frames) and not event.final)
        assert sum(cycle.windows for cycle in cycles[before:]) <= 7  # One batch is under way, then its own.
    for stream in greedy:
        assert stream.lag > 0.5
        stream.end()
    await asyncio.gather(*writers)


async def test_digital_silence_costs_no_network_and_keeps_frames_coming(real_engine):
    cycles = []
    real_engine.on_cycle = cycles.append
    events = await run(real_engine, np.zeros(16000 * 120, np.float32))
    assert sum(cycle.windows + cycle.clips for cycle in cycles) == 0
    assert len([frames for frames in of(Frames, events) if frames.final]) > 470
    assert events[-1].talk_time == {}


async def test_nan_samples_get_one_warning_and_no_nan_in_events(real_engine):
    audio = dialogue(2)
    audio[[5000, 20000]] = np.nan, np.inf
    events = await run(real_engine, audio)
    assert len(of(StreamWarning, events)) == 1
    assert of(TurnEnded, events)


async def test_a_late_subscriber_gets_the_state_first_and_then_all_that_follows(engine):
    stream = engine.open("a")
    await stream.write(dialogue(3.5))
    await until(stream, lambda event: isinstance(event, Frames) and event.end > 3.2)
    with engine.subscribe("a") as late, engine.subscribe("other") as other:
        stream.end()
        state, *rest = await until(late, lambda event: isinstance(event, streamseg.StreamEnded))
        assert len(other) == 0
    assert isinstance(state, State)
    assert (state.speaking, state.floor, state.ended) == (["S1"], "S1", False)
    assert 1.5 < state.talk_time["S1"] <= state.at < 3
    assert [event.seq for event in rest] == list(range(state.seq + 1, state.seq + 1 + len(rest)))


async def test_merging_and_naming_are_one_event_each_and_talk_time_follows(real_engine):
    stream = real_engine.open("a")
    await stream.write(speech("meeting", 24.5, 31.5))
    events = await until(stream, lambda event: isinstance(event, TurnStarted) and event.speaker == "S2")
    await stream.name_speaker("S2", "Zoë")
    for speaker, into in [("S1", "S1"), ("S9", "S1"), ("S1", "S9")]:
        with pytest.raises(SettingsError):
            await stream.merge_speakers(speaker, into)
    await stream.merge_speakers("S2", "S1")
    with pytest.raises(SettingsError, match="no speaker 'S2'"):
        await stream.name_speaker("S2", "Zoë")
    stream.end()
    events = check_run(events + [event async for event in stream])
    assert len(of(SpeakerMerged, events)) == len(of(SpeakerNamed, events)) == 1
    assert list(events[-1].talk_time) == ["S1"]
    assert stream.state.names == {"S1": "Zoë"}


async def test_a_reader_that_must_lose_nothing_holds_a_stream_back_and_a_slow_one_does_not(engine):
    with engine.subscribe("a", limit=8) as slow, engine.subscribe("a", limit=8, wait=True) as careful:
        whole = asyncio.create_task(run(engine, np.zeros(16000 * 30, np.float32)))
        events = await until(careful, lambda event: event.seq == 20)
        await run(engine, np.zeros(16000 * 60, np.float32), "longer")
        assert not whole.done()
        events += await until(careful, lambda event: isinstance(event, streamseg.StreamEnded))
        assert events == await whole
        assert [warning.code for warning in of(StreamWarning, await slow.batch())] == ["events_dropped"]


async def test_writing_without_ever_reading_is_an_error_and_not_a_hang(engine):
    with pytest.raises(StreamsegError, match="Nobody reads"):
        await engine.open("a", backlog=16).write(np.zeros(16000 * 60, np.float32))


async def test_a_callback_can_publish_up_to_the_end(engine):
    stream = engine.open("a")
    caption = Caption(start=0.0, end=1.0, speaker=None, name=None, text="last words")
    stream.on_event = lambda event: isinstance(event, streamseg.StreamEnded) and stream.publish(caption)
    assert (await finish(stream))[-2].text == "last words"


async def test_a_device_fault_ends_every_stream_and_is_raised(engine, monkeypatch):
    def fail(self, writes, windows):
        raise DeviceError("The card fell off the bus.")

    stream, idle = engine.open("a"), engine.open("idle")
    await stream.write(dialogue(2.5))
    events = await until(stream, lambda event: isinstance(event, TurnStarted))
    monkeypatch.setattr(ScriptedBackend, "score", fail)
    with pytest.raises(DeviceError, match="fell off"):
        await stream.write(dialogue(15))
    assert check_run(events + [event async for event in stream])[-1].reason == "error"
    assert check_run([event async for event in idle])[-1].reason == "error"
    assert await engine.failed() is engine.failure
    with pytest.raises(DeviceError):
        engine.open("b")


async def test_names_are_checked_and_freed(engine):
    stream = engine.open("a")
    for name in ("a", "a/b", "status"):
        with pytest.raises(SettingsError):
            engine.open(name)
    await finish(stream)
    with pytest.raises(StreamsegError, match="has ended"):
        await stream.write(b"\0\0")
    assert not engine.streams
    run_of_it = weakref.ref(stream._run)
    del stream
    await finish(engine.open("a"))
    gc.collect()
    assert run_of_it() is None


async def test_leaving_a_loop_early_leaves_nothing_running(tmp_path):
    soundfile.write(tmp_path / "My talk.wav", dialogue(10), 16000)
    async with Engine(pipeline=scripted) as engine:
        with engine.subscribe() as everything:
            async for event in engine.listen(tmp_path / "My talk.wav"):
                if isinstance(event, TurnStarted):
                    break
            events = await until(everything, lambda event: isinstance(event, streamseg.StreamEnded))
    assert (check_run(events)[-1].reason, events[0].stream) == ("stopped", "My_talk")


async def test_leaving_the_engine_ends_its_streams_properly():
    async with Engine(pipeline=scripted) as engine:
        stream = engine.open("a")
        await stream.write(dialogue(1.5))
    events = check_run([event async for event in stream])
    assert (events[-1].duration, events[-1].reason) == (1.5, "stopped")
    with pytest.raises(StreamsegError, match="has stopped"):
        engine.open("b")


async def test_a_correction_gets_its_turn_while_batches_follow_each_other(engine):
    stream = engine.open("a")
    writer = asyncio.create_task(stream.write(voices((1, 0, 1), (2, 1, 200))))
    events = await until(stream, lambda event: isinstance(event, TurnStarted) and event.speaker == "S2")
    await stream.merge_speakers("S2", "S1")
    assert stream.state.at < 100
    await writer
    stream.end()
    assert check_run(events + [event async for event in stream])[-1].talk_time == {"S1": pytest.approx(200, abs=0.1)}


async def test_a_waiting_reader_has_a_batchs_events_before_the_next_batch_is_taken(engine, monkeypatch):
    take, unread = Run.take, []
    monkeypatch.setattr(Run, "take", lambda *arguments: unread.append(len(stream.events)) or take(*arguments))
    stream = engine.open("a")
    await stream.write(dialogue(3))
    await finish(stream)
    assert len(unread) > 1
    assert not any(unread[1:])


async def test_the_loop_gets_its_turns_while_the_host_works(engine, monkeypatch):
    observe, loop, answered = Frontends.observe, asyncio.get_running_loop(), []

    def asking_observe(*arguments):
        answered.append(asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, "yes"), loop).result(10))
        return observe(*arguments)

    monkeypatch.setattr(Frontends, "observe", asking_observe)
    engine.on_cycle = (cycles := []).append
    assert (await run(engine, dialogue(3)))[-1].reason == "end"
    assert (cycles[0].windows, answered[0]) == (ScriptedBackend.batch, "yes")


async def test_a_voice_is_saved_after_its_stream_has_ended_and_another_has_run(models, tmp_path):
    async with Engine(pipeline=partial(scripted, embedder="campplus"), voices=str(tmp_path)) as engine:
        first = engine.open("first")
        await first.write(voices((2, 0, 4)))
        await finish(first)
        await run(engine, voices((3, 0, 4)))
        await first.save_voice("S1", "Ada")
        events = await run(engine, voices((3, 0, 2), (2, 2, 4)))
    assert [(named.speaker, named.name) for named in of(SpeakerNamed, events)] == [("S2", "Ada")]
