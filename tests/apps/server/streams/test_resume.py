"""A producer that drops, returns, or is replaced."""

import asyncio
import itertools
import json
import time
from types import SimpleNamespace

import pytest

from streamseg import SenderClock
from streamseg.apps.server.streams import session
from tests.support.server import of_type, pcm, serving, silence, tones, transcode, until


async def start(server, name="room", query=""):
    client = await server.connect(f"/v1/streams/{name}?{query}")
    return client, (await client.read("stream_started"))["resume"]


async def drop(server, client, name="room"):
    client.drop()
    await until(lambda: name in server.service.streams.away)


def lasting(events):
    """All but provisional frames, which are not sent again."""
    return [event for event in events if event.get("final", True)]


async def test_a_returning_producer_keeps_its_speakers_and_clock_and_misses_nothing(models, monkeypatch):
    async with serving(embedder="campplus") as server:
        watcher = await server.watch()
        first, key = await start(server, query="hop=0.5")
        await first.play(pcm(11, 14) + b"\x01")
        began = time.monotonic()
        await first.read("turn_started")
        await until(lambda: server.service.streams["room"].stream.received == 3)
        await drop(server, first)
        await watcher.read("turn_ended")  # Nobody is left speaking while the producer is away.
        monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 1))
        second = await server.connect(f"/v1/streams/room?resume={key}&after={first.events[-1]['seq']}")
        await second.play(pcm(18, 21))
        events = first.events + await second.finish()
        await watcher.read("stream_ended")
    (gap,) = of_type(events, "gap")
    assert gap["start"] == 3
    assert 1 <= gap["end"] - 3 <= time.monotonic() - began + 2
    assert events[-1]["duration"] == pytest.approx(gap["end"] + 3)
    assert {turn["speaker"] for turn in of_type(events, "turn_ended") if turn["start"] > 3} >= {"S1"}
    assert events[-1]["talk_time"]["S1"] > 5  # The odd byte did not turn the rest into noise.
    assert key not in json.dumps(watcher.events)
    del events[0]["resume"]
    assert lasting(events) == lasting(watcher.events)
    finals = [event for event in of_type(events, "frames") if event["final"]]
    assert all(a["end"] == b["start"] for a, b in itertools.pairwise(finals))


@pytest.mark.parametrize("query", ["", "live=1", "encoding=container"])
async def test_old_audio_from_a_stalled_link_does_not_shorten_the_gap(server, monkeypatch, query):
    stall_s = 0
    monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + stall_s))
    audio = transcode(silence(2), "-f", "wav") if "container" in query else silence(2)
    began = time.monotonic()
    first, key = await start(server, query=query)
    stream = server.service.streams["room"].stream
    await first.send(audio[:-32000])
    await until(lambda: stream.received > 0.9)
    stall_s = 20
    await first.send(audio[-32000:])
    await until(lambda: stream.received > 1.9)
    await drop(server, first)
    second = await server.connect(f"/v1/streams/room?resume={key}&after=0")
    (gap,) = of_type(await second.finish(), "gap")
    assert gap["start"] == pytest.approx(2, abs=0.1)
    assert 20.9 <= gap["end"] <= 21 + time.monotonic() - began


@pytest.mark.parametrize("from_s", [0, 1.5, 2, 3])
async def test_a_producer_that_says_where_it_goes_on_from_keeps_its_audio_in_place(server, from_s):
    audio = tones((1, 0.5, 1.5), (2, 3.5, 5), (1, 5.5, 6))
    first, key = await start(server)
    await first.play(audio[: 2 * 32000])
    await until(lambda: server.service.streams["room"].stream.received == 2)
    await drop(server, first)
    for wrong in ("-1", "nan", "1e9"):
        assert "from is" in (await server.refusal(f"/v1/streams/room?resume={key}&from={wrong}"))[1]
    second = await server.connect(f"/v1/streams/room?resume={key}&from={from_s}")
    await second.play(audio[round(from_s * 32000) :])
    events = await second.finish()
    (gap,) = of_type(events, "gap")
    assert (gap["start"], gap["end"]) == pytest.approx((2, max(from_s, 2)), abs=0.15)
    assert [turn["start"] for turn in of_type(events, "turn_started")] == pytest.approx([0.5, 3.5, 5.5], abs=0.06)
    assert events[-1]["duration"] == pytest.approx(6, abs=0.002)


def position_after(*stretches):
    """Where a sender's clock is taken to stand after stretches of (seconds that pass, seconds of audio that arrive)."""
    clock, now, received_s = SenderClock(0.0), 0.0, 0.0
    for wall_s, audio_s in stretches:
        for _ in range(100):
            now, received_s = now + wall_s / 100, received_s + audio_s / 100
            if audio_s:
                clock.add_audio(received_s, now)
    return clock.position_s(now)


@pytest.mark.parametrize(
    ("stretches", "position_s"),
    [
        ([(30, 30), (20, 0)], 50),
        ([(30, 30), (20, 0), (0.1, 3)], 50.1),
        ([(30, 30), (20, 0), (0.1, 20)], 50.1),
        ([(30, 30), (20, 4)], 50),
        ([(20, 0), (0.1, 3)], 20.1),
        ([(30, 30), (300, 0), (15, 15), (2, 0)], 47),
        ([(1, 600), (2, 0)], 602),
    ],
    ids=["a drop", "some old audio", "all old audio", "a trickle", "stalled from the start", "a pause", "a file"],
)
def test_the_senders_clock(stretches, position_s):
    assert position_after(*stretches) == pytest.approx(position_s, abs=0.01)


async def test_only_the_key_takes_a_live_stream(server):
    first, key = await start(server)
    assert await server.refusal("/v1/streams/room") == (
        1008,
        "The stream room is in use. Choose another name, or resume with its key.",
    )
    for path in (f"room?resume={key[:-1]}", "room?resume=%F0%9F%94%91", f"other?resume={key}"):
        code, reason = await server.refusal(f"/v1/streams/{path}")
        assert (code, "resume key" in reason) == (1008, True)
    for query, word in (("after=99", "after"), ("rate=8000", "format")):
        assert word in (await server.refusal(f"/v1/streams/room?resume={key}&{query}"))[1]
    await first.send(silence(1))
    await first.read("frames")

    second = await server.connect(f"/v1/streams/room?resume={key}&after=0")  # The old socket still seems alive.
    await first.rest()
    assert first.closed_with == (1008, "The stream was resumed on another connection.")
    events = await second.finish()
    assert {event["run"] for event in events} == {first.events[0]["run"]}
    assert (len(of_type(events, "gap")), events[-1]["reason"]) == (1, "end")


async def test_of_two_producers_at_once_one_is_refused(server):
    await drop(server, (await start(server))[0])
    clients = await asyncio.gather(*(server.connect("/v1/streams/room") for _ in range(2)))
    await until(lambda: any(client.closed_with[0] == 1008 for client in clients))
    (winner,) = (client for client in clients if client.closed_with[0] is None)
    assert (await winner.finish())[-1]["reason"] == "end"


async def test_without_the_key_a_dropped_name_starts_a_new_run(server):
    watcher = await server.watch("stream=room")
    first, key = await start(server)
    await first.send(silence(1))
    await drop(server, first)
    await server.refusal("/v1/streams/room?hop=0")
    assert "room" in server.service.streams.away  # A refused request replaces nothing.
    second, _ = await start(server)
    assert (await watcher.read("stream_ended"))["reason"] == "replaced"
    assert (await server.refusal(f"/v1/streams/room?resume={key}"))[0] == 1008
    await second.send(silence(0.5))
    events = await second.finish()
    assert [event["seq"] for event in events] == list(range(len(events)))
    assert (events[0]["run"] != first.events[0]["run"], events[-1]["duration"]) == (True, 0.5)


async def test_a_killed_producer_does_not_keep_its_name_while_its_backlog_is_decided(server, slow_device):
    first, _ = await start(server)
    await first.send(pcm(0, 30) * 4)
    await first.read("frames")
    first.drop()
    await until(lambda: server.service.streams.resumable["room"].producer.gone)
    assert not server.service.streams.away
    assert (await server.stream("room", silence(1)))[-1]["duration"] == 1


async def test_after_the_grace_period_the_run_ends():
    async with serving(resume_grace=0.2) as server:
        watcher = await server.watch()
        client, key = await start(server)
        client.drop()
        assert (await watcher.read("stream_ended"))["reason"] == "disconnected"
        assert "grace period" in (await server.refusal(f"/v1/streams/room?resume={key}"))[1]
        assert (await server.get("/v1/streams")).json() == []


async def test_a_normal_close_ends_the_run_at_once_and_loses_no_audio():
    async with serving(resume_grace=3600) as server:
        watcher = await server.watch()
        client, _ = await start(server)
        await client.play(silence(20))
        await client.socket.close()
        end = await watcher.read("stream_ended")
    assert (end["reason"], end["duration"]) == ("closed", 20)


async def test_a_producer_that_drops_after_its_end_can_fetch_the_rest(server, stalled):
    client, key = await start(server)
    with stalled():
        await client.send(silence(1), b"")
        await until(lambda: server.service.streams["room"].stream.ended)
        await drop(server, client)
    await until(lambda: not server.service.streams)
    second = await server.connect(f"/v1/streams/room?resume={key}&after=0")
    events = await second.rest()
    assert (events[0]["seq"], events[-1]["duration"], second.closed_with[0]) == (1, 1, 1000)
    assert not of_type(events, "gap")


async def test_events_that_are_no_longer_kept_are_told_and_replaced_by_the_state(server, monkeypatch):
    monkeypatch.setattr(session, "KEPT_EVENTS", 4)
    client, key = await start(server)
    await client.send(silence(5))
    await client.read("frames", lambda event: event["final"] and event["end"] > 3)
    await drop(server, client)
    warning, state, *_ = await (await server.connect(f"/v1/streams/room?resume={key}&after=0")).finish()
    assert (warning["code"], warning["seq"], state["type"]) == ("events_dropped", 0, "state")


async def test_a_recorder_resumes_with_a_new_header(server):
    webm = transcode(silence(2), "-f", "webm", "-c:a", "libopus", "-live", "1")
    client, key = await start(server, query="encoding=container")
    await client.send(webm[:-20])
    await client.read("frames")
    await drop(server, client)
    second = await server.connect(f"/v1/streams/room?resume={key}&after=0")
    await second.send(webm)
    events = await second.finish()
    (gap,) = of_type(events, "gap")
    assert 1.93 <= events[-1]["duration"] - gap["end"] <= 2.03  # So short a gap takes up to three frames of audio.
