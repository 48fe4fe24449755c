"""A costly stream is admitted by its cost, and is the one that waits."""

import asyncio
import io
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed

from streamseg import AudioFormat, Engine, Gap, Source
from streamseg.apps.server.admission.demand import Speed
from streamseg.engine.shares import share_out
from tests.support.scripted_pipeline import ScriptedBackend, voices
from tests.support.server import serving, tones, until


def wav(channels):
    soundfile.write(file := io.BytesIO(), np.zeros((8000, channels), np.int16), 16000, format="WAV")
    return file.getvalue()


async def is_taken(server, name, query, audio=b"\0\0"):
    client = await server.connect(f"/v1/streams/{name}?{query}")
    try:
        await client.send(audio)
        await client.read("frames" if "container" in query else "stream_started")
    except ConnectionClosed:
        return client.closed_with[0]
    return True


async def test_each_split_channel_counts_towards_max_streams():
    async with serving(max_streams=6) as server:
        assert await is_taken(server, "a", "channels=32&split_channels=1") == 1008
        assert await is_taken(server, "a", "encoding=container&split_channels=1", wav(8)) == 1008
        assert await is_taken(server, "b", "encoding=container&split_channels=1", wav(3)) is True
        assert await is_taken(server, "c", "channels=4&split_channels=1") == 1013
        assert await is_taken(server, "d", "channels=2&split_channels=1") is True
        assert await is_taken(server, "e", "channels=32") is True
        assert await is_taken(server, "f", "") == 1013
        server.clients[5].drop()
        await until(lambda: "e" in server.service.streams.away)
        assert await is_taken(server, "g", "channels=2&split_channels=1") == 1013
        assert "e" in server.service.streams.away  # Its place would not have been enough.
        await server.clients[2].finish()
        assert await is_taken(server, "g", "channels=3&split_channels=1") is True


async def test_an_idle_server_knows_its_speed_and_takes_of_a_crowd_only_what_it_can_hold(slow_device):
    async with serving() as server:
        hop_s, window_s = server.service.overload.speed
        assert (hop_s, window_s >= 0.01) == (pytest.approx(0.25, abs=0.01), True)
        server.service.overload.speed = Speed(0.25, 0.04)
        for query in ("channels=32&split_channels=1", "hop=0.02", "encoding=container&split_channels=1"):
            assert await is_taken(server, "heavy", f"live=1&{query}", wav(8)) == 1013
        answers = await asyncio.gather(*(is_taken(server, f"s{number}", "live=1") for number in range(25)))
        assert (answers.count(True), answers.count(1013)) == (5, 20)


@pytest.mark.parametrize("upload", [True, False])
async def test_a_live_stream_waits_out_a_step_that_cannot_be_divided(monkeypatch, stalled, upload):
    clock, heavy = SimpleNamespace(now=0.0), voices((1, 0, 4)).repeat(8).reshape(-1, 8)
    for module in ("feeder", "scheduler"):
        monkeypatch.setattr(f"streamseg.engine.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))
    soundfile.write(file := io.BytesIO(), heavy, 16000, format="WAV")

    async def chunks():
        yield file.getvalue()

    source = Source(chunks(), format=AudioFormat("container"), split_channels=True)
    async with Engine() as engine:
        room = engine.open("room", live=True)
        with stalled():
            work = asyncio.create_task(engine.diarize(source) if upload else engine.open("heavy").feed(source))
            await until(engine._context.scheduler.busy.locked)
            for clock.now in range(5):
                await room.write(voices((1, 0, 1)))
        await work
        room.end()
        assert [event async for event in room if isinstance(event, Gap)] == []


@pytest.mark.parametrize(
    ("others", "channels", "live"), [(1, 32, True), (1, 32, False), (3, 32, False), (30, 1, True), (30, 1, False)]
)
async def test_a_running_stream_loses_nothing_to_newcomers_that_need_more_than_there_is(
    monkeypatch, others, channels, live
):
    """The time is made up: a window takes 30 ms of it, so that the device holds eight streams."""
    clock = SimpleNamespace(now=0.0)

    def score_slowly(self, writes, windows):
        clock.now += 0.03 * len(windows)
        return np.zeros((len(windows), 3, self.geometry.window_frames), np.float32)

    def send_what_is_due():
        """This runs just before a batch is formed, so that the result does not depend on the threads' timing."""
        for stream in room, *crowd:
            while stream.received < min(clock.now, 10) and stream.try_write(packet):
                pass
        if room.received >= 10:
            room.end()

    for module in ("feeder", "scheduler"):
        monkeypatch.setattr(f"streamseg.engine.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr("streamseg.engine.scheduler.share_out", lambda *due: send_what_is_due() or share_out(*due))
    monkeypatch.setattr(ScriptedBackend, "score", score_slowly)
    packet, format = tones((1, 0, 0.25)), AudioFormat(channels=channels, split_channels=channels > 1)
    async with Engine() as engine:
        room = engine.open("room", live=True)
        crowd = [engine.open(f"s{number}", live=live, format=format) for number in range(others)]
        clock.now, engine.on_cycle = 0.5, lambda _: engine._context.scheduler.wake()
        send_what_is_due()
        events = [event async for event in room]
        assert all(stream.hop_time for stream in crowd)  # None is starved.
    assert [event for event in events if isinstance(event, Gap)] == []
