"""A producer that sends a recording faster than the device can take it."""

import asyncio

import pytest

from streamseg.apps.server.streams import backlog, producer
from tests.support.server import WAIT_S, content, of_type, pcm, silence, transcode, until

SPEECH = (11, 12)


@pytest.fixture(autouse=True)
def _prompt(monkeypatch):
    monkeypatch.setattr(producer, "HELD_BACK_CHECK_S", 0.01)


async def hand_over(client, audio):
    """Returns when the server has read all of `audio`, and so answers the ping behind it."""
    async with asyncio.timeout(WAIT_S):
        await client.play(audio, 32_000)
        await (await client.socket.ping())


@pytest.mark.parametrize("query", ["hop=0.9", "hop=0.9&encoding=container"])
async def test_a_ping_behind_minutes_of_audio_is_answered_and_nothing_is_lost(server, stalled, query):
    audio = pcm(*SPEECH) + silence(120) + pcm(*SPEECH)
    if "container" in query:
        audio = transcode(audio, "-f", "webm", "-c:a", "libopus", "-b:a", "256k", "-vbr", "off")
    client = await server.connect(f"/v1/streams/room?{query}")
    with stalled():
        await hand_over(client, audio)
    events = await client.finish()
    assert (round(events[-1]["duration"]), events[-1]["reason"]) == (122, "end")
    assert of_type(events, "turn_ended")[-1]["end"] > 121
    assert not of_type(events, "gap", "warning")
    await until(lambda: server.service.backlog_total.bytes == 0)


async def test_reading_ahead_changes_no_event(server, stalled, monkeypatch):
    audio = pcm(*SPEECH) + silence(40) + pcm(*SPEECH)
    client = await server.connect("/v1/streams/room?hop=0.9")
    with stalled():
        await hand_over(client, audio)
    ahead = await client.finish()
    monkeypatch.setattr(producer, "HELD_BACK_CHECK_S", 3600)
    assert content(ahead) == content(await server.stream("room", audio, "hop=0.9"))


@pytest.mark.parametrize(("limit", "most"), [("STREAM_BYTES", 2_100_000), ("TOTAL_BYTES", 1_100_000)])
async def test_beyond_a_limit_the_client_waits(server, stalled, monkeypatch, limit, most):
    monkeypatch.setattr(backlog, limit, 1_000_000)
    audio = pcm(*SPEECH) + silence(150)
    clients = [await server.connect(f"/v1/streams/{name}?hop=0.9") for name in "ab"]
    with stalled():
        sending = asyncio.gather(*(hand_over(client, audio) for client in clients))
        await until(lambda: server.service.backlog_total.bytes > most - 100_000)
        await asyncio.wait([sending], timeout=0.3)
        assert not sending.done()
        assert server.service.backlog_total.bytes < most
    await sending
    assert [round((await client.finish())[-1]["duration"]) for client in clients] == [151, 151]


@pytest.mark.parametrize(("code", "least_s", "most_s"), [(1000, 120.9, 121.1), (1011, 10, 40)])
async def test_a_normal_close_keeps_the_backlog_and_a_drop_only_its_start(server, stalled, code, least_s, most_s):
    client = await server.connect("/v1/streams/room?hop=0.9")
    await client.read("stream_started")
    stream = server.service.streams["room"].stream
    with stalled():
        await hand_over(client, pcm(*SPEECH) + silence(120))
        await client.socket.close(code)
    await until(lambda: stream.ended or server.service.streams.away)
    assert least_s < stream.received < most_s
    assert server.service.backlog_total.bytes == 0
