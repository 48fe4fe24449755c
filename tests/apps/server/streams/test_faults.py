"""What a client gets wrong is told to it, holds nobody up, and an operator can see what is down."""

import asyncio
import json

import pytest

from streamseg import StandingSource
from streamseg.transcript.cues import CueBuilder
from tests.support import free_port, program
from tests.support.broker import Broker
from tests.support.server import daemon, of_type, serving, silence, tones, transcode, until


def warnings(events):
    return {event["code"]: event["message"] for event in of_type(events, "warning")}


@pytest.mark.parametrize(
    "options", ["-f webm", "-f ogg", "-f wav", "-f mp4 -movflags frag_keyframe+empty_moov -frag_duration 500000"]
)
async def test_a_container_is_heard_with_its_key_and_draws_a_warning_without(server, options):
    program("ffmpeg")
    data = transcode(tones((1, 0, 1), (2, 1.5, 2.5)), *options.split())
    events = await server.stream("a", data, "encoding=container")
    assert (list(events[-1]["talk_time"]), warnings(events)) == (["S1", "S2"], {})
    assert "encoding=container" in warnings(await server.stream("a", data[:600], size=3))["looks_encoded"]


async def test_another_spelling_of_a_format_key_draws_a_warning(server):
    for query, key in {"sample_rate=8000": "rate", "sampleRate=8000": "rate", "num_channels=2": "channels"}.items():
        assert f"Give {key}=" in warnings(await server.stream("a", silence(1), query))["query_ignored"]
    assert warnings(await server.stream("a", silence(1), "rate=8000&sample_rate=8000&user=7")) == {}


async def test_a_text_message_is_measured_in_bytes(server):
    client = await server.connect("/v1/streams/a")
    await client.send(json.dumps({"note": "é" * (3 << 20)}, ensure_ascii=False))
    assert "too big" in warnings(await client.rest())["size"]


async def test_a_producers_words_keep_their_order(server):
    client = await server.connect("/v1/streams/a")
    times = {"one": (1, 1.4), "two": (1.5, 1.48), "three": (1.3, 1.7), "four.": (2, None)}
    words = [{"word": word, "start": start, "end": end} for word, (start, end) in times.items()]
    await client.send({"type": "words", "words": words}, tones((1, 0, 3)))
    assert [caption["text"] for caption in of_type(await client.finish(), "caption")] == ["one two three four."]


async def test_junk_in_place_of_words_is_refused_without_being_decoded(server):
    client = await server.connect("/v1/streams/a")
    for words, cause in {
        '"a"': "not a list",
        "[[],[]]": "not an object",
        f"[[{'[],' * 20_000}1]]": "60003 bytes",
    }.items():
        await client.send(f'{{"type": "words", "words": {words}}}')
        assert cause in (await client.read("warning"))["message"]


@pytest.mark.parametrize("start", [0.5, 5, 500], ids=["decided", "decided later", "never heard"])
async def test_many_words_are_placed_a_few_at_each_turn_of_the_loop(server, monkeypatch, start):
    placed, add = [0], CueBuilder.add

    def count(*arguments):
        placed[-1] += 1
        return add(*arguments)

    async def next_turn():
        while True:
            placed.append(0)
            await asyncio.sleep(0)

    monkeypatch.setattr(CueBuilder, "add", count)
    client = await server.connect("/v1/streams/a")
    await client.send(tones((1, 0, 3)))
    await client.read("frames", lambda event: event["final"] and event["end"] > 1.5)
    turning = asyncio.create_task(next_turn())
    await client.send({"type": "words", "words": [{"word": "a " * 240, "start": start, "end": start + 0.1}] * 40})
    await client.send(tones((1, 0, 5)))
    await client.read("frames", lambda event: event["final"] and event["end"] > 6.5)
    await until(lambda: start == 500 or sum(placed) == 9600)
    before_the_end = max(placed)
    events = await client.finish()
    turning.cancel()
    assert before_the_end <= 300
    assert (sum(placed), list(warnings(events))) == ((3200, ["words_dropped"]) if start == 500 else (9600, []))


async def test_a_configured_source_that_is_down_shows_in_health_and_metrics():
    port, callers = free_port(), []

    async def report():
        health = await server.get("/healthz")
        return health.status_code, health.json()["sources_down"], await server.metric('streamseg_source_up{source="a"}')

    def play(_, writer):
        callers.append(writer)
        writer.write(silence(2))

    async with serving(sources=[StandingSource(name="a", source=f"tcp://127.0.0.1:{port}", rate=16000)]) as server:
        assert await report() == (200, 1, 0)
        listener = await asyncio.start_server(play, "127.0.0.1", port)
        await until(lambda: server.service.sources_up["a"])
        assert await report() == (200, 0, 1)
        listener.close()
        callers[0].close()
        await until(lambda: not server.service.sources_up["a"])
        assert await report() == (200, 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
async def test_a_server_whose_broker_has_stalled_exits_with_1(tmp_path, workers):
    with Broker(tmp_path) as broker:
        async with daemon(tmp_path, "--mqtt", broker.url, "--workers", workers, "--embedder", "none") as server:
            client = await server.connect("/v1/streams/a")
            await client.read()
            broker.freeze()
            server.process.terminate()
            status = await server.process.wait()
    assert (status, "were not published" in server.log()) == (1, True)
