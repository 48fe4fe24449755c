"""Many clients on one engine: none may change, starve or outlive the others."""

import asyncio
import gc
import socket
import sys

import psutil
import pytest

from streamseg import Stream
from streamseg.apps.server import service as service_module
from streamseg.apps.server.streams import backlog, producer, registry
from tests.support.server import content, of_type, pcm, serving, silence, until


async def deaf(server, path):
    """A client that never reads, with so small a buffer that the server soon feels it."""
    small = socket.socket()
    small.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    small.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    small.connect(("127.0.0.1", server.port))
    client = await server.connect(path, sock=small)
    client.socket.transport.pause_reading()
    return client


async def test_streams_share_batches_and_each_gives_the_events_of_its_solo_run(models):
    recordings = {"a": pcm(7, 10.5), "b": pcm(13, 16.5), "c": pcm(20, 22)}
    async with serving(embedder="campplus", hop=0.5) as server:
        alone = [await server.stream(name, audio) for name, audio in recordings.items()]
        cycles = []
        server.service.engine.on_cycle = cycles.append
        together = await asyncio.gather(*(server.stream(name, audio, size=999) for name, audio in recordings.items()))
    assert all(of_type(events, "turn_ended") for events in alone)
    assert [content(events) for events in together] == [content(events) for events in alone]
    assert max(cycle.streams for cycle in cycles) > 1


async def test_a_greedy_client_is_held_back_and_starves_nobody(server, slow_device, monkeypatch):
    monkeypatch.setattr(backlog, "STREAM_BYTES", 64_000)
    greedy = await server.connect("/v1/streams/greedy")
    second, sent_s = pcm(11, 12), 0

    async def send_for_ever():
        nonlocal sent_s
        while True:
            await greedy.send(second)
            sent_s += 1

    flood = asyncio.create_task(send_for_ever())
    await greedy.read("frames")
    stream = server.service.streams["greedy"].stream
    modest = await server.connect("/v1/streams/modest")
    for hop in range(1, 6):
        before = stream.state.at
        await modest.send(pcm(11, 12)[: 2 * 270 * 15])
        await modest.read("frames", lambda event, hop=hop: not event["final"] and event["end"] > hop / 4 - 0.1)
        assert stream.state.at - before < 10  # So much greedy audio passed while one modest hop waited.
    assert stream.lag < 10
    assert sent_s - stream.received < (90 if sys.platform == "linux" else 400)  # A ping would wait behind this.
    assert not of_type(greedy.events + modest.events, "gap")
    flood.cancel()


async def test_an_overloaded_live_stream_skips_ahead_and_its_gap_is_counted(server, slow_device):
    events = await server.stream("room", pcm(0, 30) * 4, "live=1&hop=0.9", size=32_000)
    gaps = of_type(events, "gap")
    assert ({gap["reason"] for gap in gaps}, round(events[-1]["duration"])) == ({"overload"}, 120)
    assert await server.metric("streamseg_gaps_total") == len(gaps)


async def test_readers_that_never_read_harm_no_other(server, monkeypatch):
    monkeypatch.setattr(registry, "UNSENT_EVENTS", 64)
    monkeypatch.setattr(service_module, "SUBSCRIBER_EVENTS", 64)
    subscriber, mute = await deaf(server, "/v1/events"), await deaf(server, "/v1/streams/mute?hop=0.02&rate=16000")
    await until(lambda: server.service.subscriptions and server.service.streams)
    stream = server.service.streams["mute"].stream
    await mute.send(silence(30))  # This gives half a megabyte of events.
    await until(lambda: stream.state.at > 28)
    events = await server.stream("room", pcm(11, 12), "hop=0.5")
    assert [event["seq"] for event in events] == list(range(len(events)))
    assert await server.metric("streamseg_dropped_events_total") > 0
    await mute.send(b"")
    await until(lambda: not server.service.streams)
    assert "mute" in server.service.streams.resumable  # Its last events are still owed.
    mute.socket.transport.resume_reading()
    assert (await mute.rest())[-1]["duration"] == 30
    assert "events_dropped" in {warning["code"] for warning in of_type(mute.events, "warning")}
    subscriber.socket.transport.resume_reading()
    await subscriber.read("stream_ended", lambda event: event["stream"] == "mute")


async def test_a_producer_that_never_reads_its_end_is_let_go(monkeypatch):
    monkeypatch.setattr(producer, "LAST_READ_WAIT_S", 0.1)
    async with serving(idle_timeout=1) as server:
        mute = await deaf(server, "/v1/streams/mute?hop=0.02")
        await mute.send(silence(20), b"")
        await until(lambda: server.service.streams.resumable)
        await until(lambda: not server.service.streams.resumable and not server.service.streams.away)


async def test_clients_killed_inside_a_message_leave_nothing():
    async with serving(resume_grace=0) as server:
        watcher = await server.watch()
        for cut in (1, 3, 7, 500):
            client = await server.connect("/v1/streams/room")
            await client.send(silence(0.5))
            await client.read("frames")
            client.socket.transport.write((b"\x82\xfe\x10\x00" + bytes(4100))[:cut])
            client.drop()
            end = await watcher.read("stream_ended")
            assert (end["reason"], round(end["duration"], 1)) == ("disconnected", 0.5)
        assert (server.service.streams, server.service.streams.resumable) == ({}, {})


@pytest.mark.slow
async def test_a_thousand_connections_leave_no_stream_task_or_memory():
    async def visit(number):
        path = ["/v1/streams/room", f"/v1/streams/s{number}", "/v1/events", "/v1/streams/a?rate=0", "/v1/twilio"][
            number % 5
        ]
        client = await server.connect(path)
        if number % 5 < 2:
            await client.send(silence(0.3))
            await client.read("frames")
        if number % 5 == 0:
            await client.finish()
        elif number % 2:
            await client.socket.close()
        client.drop()
        server.clients.clear()

    async def leftovers():
        await until(
            lambda: not (service.streams or service.streams.resumable or service.subscriptions or service._clients)
        )
        await until(lambda: len(asyncio.all_tasks()) <= tasks)
        await service.archive.catch_up()
        gc.collect()
        streams = sum(type(thing) is Stream for thing in gc.get_objects())
        return streams, psutil.Process().num_fds(), sys.getallocatedblocks()

    async with serving(max_streams=3, resume_grace=0.05) as server:
        service = server.service
        await server.get("/healthz")
        tasks = len(asyncio.all_tasks())
        service.count_refusal = lambda refusal, peer: None  # pytest keeps every log record
        for number in range(50):
            await visit(number)
        streams, files, blocks = await leftovers()
        for number in range(1000):
            await visit(number)
        streams_after, files_after, blocks_after = await leftovers()
    assert streams_after <= streams + 1
    assert files_after <= files + 1
    assert blocks_after - blocks < 2000  # A single kept stream is hundreds.
