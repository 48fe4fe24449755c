"""`/v1/voices`, and the messages `remember` and `unname`."""

import json
from urllib.parse import quote

import httpx
import pytest

from streamseg import Settings, Voices
from streamseg.apps.server import create_app
from streamseg.apps.server.admission.guards import Guard
from tests.support import recording
from tests.support.server import daemon, flac, of_type, pcm, serving, tones

NAME = "Zoë / 50% <b>?"
PATH = f"/v1/voices/{quote(NAME, safe='')}"


def names(events):
    return [(event["speaker"], event["name"]) for event in of_type(events, "speaker_named")]


async def after_five_seconds(server, name="room", query=""):
    client = await server.connect(f"/v1/streams/{name}?{query}")
    await client.play(tones((1, 0, 7)))
    await client.read("frames", lambda event: event["final"] and event["end"] > 5)
    return client


async def test_a_real_voice_is_put_listed_recognised_and_forgotten(models, tmp_path):
    async with serving(embedder="builtin", voices=str(tmp_path), hop=1, latency=2) as server:
        put = await server.request("PUT", PATH, recording("solo-john").read_bytes())
        assert put.json() == {"name": NAME, "speech": pytest.approx(12, abs=2)}
        (listed,) = (await server.get("/v1/voices")).json()
        assert (listed["name"], set(listed)) == (NAME, {"name", "seconds", "enrolled"})
        assert names(await server.stream("room", pcm(6.5, 14))) == [("S1", NAME)]
        assert (await server.request("DELETE", PATH)).status_code == 204
        assert (await server.request("DELETE", PATH)).status_code == 404
        assert ((await server.get("/v1/voices")).json(), list(Voices(tmp_path))) == ([], [])


async def test_a_clip_is_identified_and_silence_is_nobody(known_tones):
    async def identify(body):
        return (await server.request("POST", "/v1/identify", body)).json()

    async with serving(voices=known_tones) as server:
        assert await identify(flac((1, 0, 1))) == {"name": None, "candidates": []}
        for name, voice in ("Ada", 1), ("Bo", 2):
            await server.request("PUT", f"/v1/voices/{name}", flac((voice, 0, 6)))
        found, stranger = await identify(flac((2, 0, 1))), await identify(flac((3, 0, 1)))
        assert (found["name"], [each["name"] for each in found["candidates"]]) == ("Bo", ["Bo", "Ada"])
        assert stranger["name"] is None and sum(each["probability"] for each in stranger["candidates"]) < 0.5
        assert await identify(flac((1, 1, 1))) == {"name": None, "candidates": []}
        assert (await server.request("POST", "/v1/identify", b"no audio")).status_code == 415
        Voices(known_tones).path.write_text("{")
        assert (await server.request("POST", "/v1/identify", flac((1, 0, 1)))).status_code == 500


async def test_a_voice_is_renamed_and_any_name_can_be_given_in_the_query(known_tones):
    async with serving(voices=known_tones) as server:
        for name, voice in ("..", 1), ("Bo", 2):
            await server.request("PUT", f"/v1/voices?name={name}", flac((voice, 0, 6)))
        assert (await server.request("PUT", "/v1/voices/Cy", flac((2, 0, 6)))).json()["known_as"] == "Bo"
        for path, body, status in [
            ("?name=..", b'{"name": "Bo"}', 422),
            ("/Cy", b'{"name": "Di"}', 404),
            ("/Bo", b'{"name": " "}', 400),
            ("/Bo", b"Di", 400),
            ("/Bo", b'{"name": "Di"}', 204),
        ]:
            assert (await server.request("PATCH", f"/v1/voices{path}", body)).status_code == status
        assert (await server.request("DELETE", "/v1/voices?name=..")).status_code == 204
    assert [voice.name for voice in Voices(known_tones)] == ["Di"]


async def test_a_bad_sample_or_store_is_refused_with_its_cause(known_tones):
    async with serving(voices=known_tones) as server:
        for path, body, status, cause in [
            (PATH, flac((1, 0, 1)), 422, "too little speech"),
            (PATH, flac((1, 0, 4), (2, 4, 8)), 422, "more than one speaker"),
            (PATH, b"#EXTM3U\nhello.ts\n", 415, "The upload"),
            (PATH, b"", 415, "The upload"),
            (f"{PATH}?channel=x", flac((1, 0, 6)), 400, "channel is"),
            ("/v1/voices/%20", flac((1, 0, 6)), 400, "A name takes"),
        ]:
            answer = await server.request("PUT", path, body)
            assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
        for query in "", "?add=1":
            await server.request("PUT", PATH + query, flac((1, 0, 6)))
        assert [voice["seconds"] for voice in (await server.get("/v1/voices")).json()] == [pytest.approx(12, abs=0.1)]
        Voices(known_tones).path.write_text("{")
        for method, path in ("GET", "/v1/voices"), ("PUT", PATH), ("DELETE", PATH):
            answer = await server.request(method, path, flac((1, 0, 6)))
            assert (answer.status_code, "is damaged" in answer.json()["error"]) == (500, True)


async def test_without_an_embedder_nobody_is_remembered(server):
    assert "--embedder" in (await server.request("PUT", PATH, flac((1, 0, 6)))).json()["error"]
    client = await after_five_seconds(server)
    await client.send({"type": "remember", "speaker": "S1", "name": "Ada"})
    assert "--embedder" in (await client.read("warning"))["message"]


@pytest.mark.slow
async def test_a_remembered_name_returns_until_it_is_taken_back_or_forgotten(known_tones):
    async with serving(voices=known_tones) as server:
        client = await after_five_seconds(server)
        await client.send({"type": "remember", "speaker": "S1", "name": NAME})
        assert names(await client.finish()) == [("S1", NAME)]

        client = await server.connect("/v1/streams/room?revise=1")
        await client.play(tones((2, 0, 2), (1, 2, 5)))
        assert (await client.read("speaker_named"))["speaker"] == "S2"
        await client.send({"type": "unname", "speaker": "S2"}, tones((1, 0, 2)))
        await client.send({"type": "merge", "speaker": "S2", "into": "S1"}, tones((1, 0, 3)))
        events = await client.finish()
        assert ([event["speaker"] for event in of_type(events, "speaker_unnamed")], len(names(events))) == (["S2"], 1)
        assert (await server.get("/v1/streams/room/meeting")).json()["speakers"]["S1"]["name"] is None

        assert names(await server.stream("room", tones((1, 0, 3)))) == [("S1", NAME)]
        await server.request("DELETE", PATH)
        assert names(await server.stream("room", tones((1, 0, 3)))) == []


async def test_another_voices_name_is_taken_only_with_replace(known_tones):
    async with serving(voices=known_tones) as server:
        assert (await server.request("PUT", "/v1/voices/Ada", flac((2, 0, 6)))).status_code == 200
        client, remember = await after_five_seconds(server), {"type": "remember", "speaker": "S1", "name": "Ada"}
        await client.send(remember)
        assert '"replace": true' in (await client.read("warning"))["message"]
        await client.send(remember | {"replace": True})
        assert (await client.read("speaker_named"))["name"] == "Ada"
        await client.send(remember | {"name": "Bo"})
        assert "known as 'Ada'" in (await client.read("warning"))["message"]
        for query, status in ("", 422), ("?replace=1", 200):
            assert (await server.request("PUT", f"/v1/voices/Ada{query}", flac((2, 0, 6)))).status_code == status
        assert names(await server.stream("hall", tones((2, 0, 3)))) == [("S1", "Ada")]


async def test_a_token_that_is_set_applies_on_loopback_too(known_tones):
    async with serving(voices=known_tones, token="secret") as server:
        for method, path, status in ("PUT", PATH, 200), ("GET", "/v1/voices", 200), ("DELETE", PATH, 204):
            assert (await server.request(method, path, flac((1, 0, 6)))).status_code == 401
            assert (await server.request(method, f"{path}?token=secret", flac((1, 0, 6)))).status_code == status


@pytest.mark.parametrize(
    ("settings", "address", "status"),
    [
        ({"no_token": True}, "127.0.0.1", 200),
        ({"no_token": True, "host": "0.0.0.0"}, "127.0.0.1", 403),
        ({}, "192.0.2.1", 403),
        ({"token": "x", "host": "0.0.0.0"}, "192.0.2.1", 200),
    ],
)
async def test_without_a_token_the_routes_need_loopback_alone(settings, address, status):
    app = create_app(Settings(**settings))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as in_process:  # No socket is opened.
        assert (await in_process.get(f"http://{address}/v1/voices?token=x")).status_code == status
        if status == 403:
            for method, path in ("PUT", PATH), ("PATCH", PATH), ("DELETE", PATH), ("POST", "/v1/identify"):
                assert "STREAMSEG_TOKEN" in (await in_process.request(method, f"http://{address}{path}")).text


async def test_without_a_token_remember_needs_loopback_alone_but_name_does_not(known_tones):
    async with serving(voices=known_tones) as server:
        server.service.guard = Guard(Settings(host="0.0.0.0", no_token=True))
        for client in await after_five_seconds(server), await server.watch("stream=room"):
            await client.send({"type": "remember", "speaker": "S1", "name": "Ada"})
            assert "STREAMSEG_TOKEN" in (await client.read("warning"))["message"]
            await client.send({"type": "name", "speaker": "S1", "name": "Bo"})
            assert (await client.read("speaker_named"))["name"] == "Bo"
    assert list(Voices(known_tones)) == []


@pytest.mark.slow
async def test_all_workers_share_the_voices(models, tmp_path):
    flags = "--workers", "2", "--embedder", "builtin", "--hop", "1", "--latency", "2", "--voices", f"{tmp_path}/"
    async with daemon(tmp_path, *flags) as server:
        producer = await server.connect("/v1/streams/room")
        await producer.play(pcm(6.5, 16))
        await producer.read("frames", lambda event: event["final"] and event["end"] > 7)
        for number in range(12):  # The kernel picks a worker for each connection.
            watcher = await server.watch("stream=room")
            await watcher.send({"type": "remember", "speaker": "S1", "name": f"Ada {number}"})
            assert (await watcher.read("speaker_named"))["name"] == f"Ada {number}"
            assert [voice["name"] for voice in (await server.get("/v1/voices")).json()] == [f"Ada {number}"]
            await watcher.send({"type": "unname", "speaker": "S1"})
            await watcher.read("speaker_unnamed")
            assert (await server.request("DELETE", f"/v1/voices/Ada {number}")).status_code == 204
        assert "vector" not in json.dumps(await producer.finish()) + server.log()
