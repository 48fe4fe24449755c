"""The `meeting` route and uploads."""

import asyncio
import io

import httpx
import numpy as np
import soundfile

from streamseg import FORMATS
from streamseg.apps.server.routes import bodies, meetings
from streamseg.apps.server.routes import upload_pipeline as recordings
from tests.support.scripted_pipeline import voices
from tests.support.scripted_recogniser import words_between
from tests.support.server import WAIT_S, daemon, flac, serving, tones, until

TURNS = ((1, 0.5, 2), (2, 2.5, 4))


async def post(server, body, query="", **options):
    async with httpx.AsyncClient(trust_env=False, timeout=WAIT_S) as http:
        return await http.post(f"http://127.0.0.1:{server.port}/v1/diarize?{query}", content=body, **options)


async def test_a_streams_meeting_is_there_while_it_runs_and_after(server):
    client = await server.connect("/v1/streams/room")
    await client.play(tones((1, 0.5, 2), (2, 2.5, 6)))
    await client.read("turn_started", lambda event: event["speaker"] == "S2")
    await client.send({"type": "words", "words": [{"word": "Hi", "start": 1, "end": 1.5}]})
    await client.send({"type": "name", "speaker": "S1", "name": "Ada"})
    await client.read("speaker_named")
    so_far = (await server.get("/v1/streams/room/meeting")).json()
    assert [turn["speaker"] for turn in so_far["turns"]] == ["S1", "S2"]
    assert so_far["turns"][1]["end"] == so_far["duration"] < 6
    await client.finish()
    assert (await server.get("/v1/streams/room/meeting?format=text")).text.startswith("00:00:01.0  Ada: Hi\n")
    page = await server.get("/v1/streams/room/meeting?format=html")
    assert "style-src 'unsafe-inline'" in page.headers["Content-Security-Policy"]
    assert (await server.get("/v1/streams/room/meeting?format=doc")).status_code == 400
    assert (await server.get("/v1/streams/hall/meeting")).status_code == 404


async def test_a_meeting_file_is_exported_in_any_format(server, monkeypatch):
    (started, *_) = await server.stream("room", tones(*TURNS))
    kept = await server.get("/v1/streams/room/meeting")
    assert kept.headers["Streamseg-Run"] == started["run"]
    for format in FORMATS:
        exported = await server.request("POST", f"/v1/export?format={format}&title=room", kept.content)
        assert exported.content == (await server.get(f"/v1/streams/room/meeting?format={format}")).content
    for body, cause in {b"": "is empty", b"{}": "is no meeting file", kept.content[:-9]: "is damaged"}.items():
        assert (await server.request("POST", "/v1/export", body)).json()["error"].startswith(f"The upload {cause}")
    monkeypatch.setattr(meetings, "MAX_MEETING_BYTES", 100)
    assert (await server.request("POST", "/v1/export", kept.content)).status_code == 413


async def test_any_worker_answers_for_a_stream(tmp_path):
    async with daemon(tmp_path, "--workers", "2", "--embedder", "none") as server:
        await server.stream("room", tones(*TURNS))
        assert [len((await server.get("/v1/streams/room/meeting")).json()["turns"]) for _ in range(8)] == [2] * 8


async def test_an_upload_gives_its_meeting_and_needs_the_token():
    async with serving(token="secret") as server:
        assert (await post(server, flac(*TURNS))).status_code == 401
        assert (await server.get("/v1/streams/room/meeting")).status_code == 401
        meeting = (await post(server, flac(*TURNS), "token=secret")).json()
        assert (meeting["format"], meeting["duration"], list(meeting["speakers"])) == (
            "streamseg-meeting",
            4,
            ["S1", "S2"],
        )
        cut = await post(server, flac(*TURNS)[:-3000], "token=secret&speakers=1&format=rttm")
        assert {line.split()[7] for line in cut.text.splitlines()} == {"S1"}
        assert cut.headers["Streamseg-Warnings"] == "truncated"


async def test_an_upload_gets_its_words_if_it_asks_and_the_server_transcribes(transcribing):
    body = flac((1, 0, 2), (2, 3, 4))
    words = (await transcribing.request("POST", "/v1/diarize?captions=1", body)).json()["words"]
    expected = [(word, "S1") for word in words_between(0, 2)] + [(word, "S2") for word in words_between(3, 4)]
    assert [(word["word"], word["speaker"]) for word in words] == expected
    assert "words" not in (await transcribing.request("POST", "/v1/diarize", body)).json()
    async with serving() as server:
        assert "--asr-model" in (await server.request("POST", "/v1/diarize?captions=1", body)).json()["error"]


async def test_an_uploads_channels_can_be_heard_apart(server):
    sides = np.stack([voices((1, 0, 2), seconds=5), voices((1, 3, 5))], axis=1)
    soundfile.write(file := io.BytesIO(), sides, 16000, format="WAV")
    for query, speakers in {"": ["S1"], "split_channels=1": ["S1", "S2"]}.items():
        assert list((await post(server, file.getvalue(), query)).json()["speakers"]) == speakers


async def test_a_bad_upload_is_refused_with_its_cause(server, monkeypatch):
    async def refusal(*request, **options):
        response = await post(server, *request, **options)
        return f"{response.status_code} {response.json()['error']}"

    async def unstated_length():
        yield bytes(200_000)

    assert (await refusal(b"")).startswith("415 The upload is empty")
    assert await refusal(b"some notes") == (
        "415 The upload is not audio in a known format, or its header is damaged. "
        "Send a media file, such as WAV, MP3 or MP4."
    )
    assert (await refusal(None, files={"file": b"x"})).startswith("415 The body is a form")
    assert (await refusal(flac(*TURNS), "speakers=0")).startswith("400 speakers is 0")
    monkeypatch.setattr(recordings, "MAX_UPLOAD_S", 3)
    assert (await refusal(flac(*TURNS))).startswith("413 The recording is over")
    monkeypatch.setattr(bodies, "MAX_UPLOAD_BYTES", 100_000)
    assert (await refusal(unstated_length())).startswith("413 The upload is over")
    assert len(server.service.uploads) == 0


async def test_an_upload_opens_no_file_or_url(server, tmp_path):
    (tmp_path / "a.flac").write_bytes(flac(*TURNS))
    callers = []
    async with await asyncio.start_server(lambda *call: callers.append(call), "127.0.0.1", 0) as bait:
        url = f"http://127.0.0.1:{bait.sockets[0].getsockname()[1]}/a.ts"
        for place in (url, tmp_path / "a.flac"):
            for form in ("{}", "ffconcat version 1.0\nfile {}\n", "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n"):
                assert (await post(server, form.format(place))).status_code == 415
    assert callers == []


async def test_stopping_does_not_wait_for_an_upload(server, stalled):
    with stalled():
        upload = asyncio.create_task(post(server, flac((1, 0, 60))))
        await until(lambda: server.service.uploads)
        draining = asyncio.create_task(server.service.drain())
        await until(lambda: server.service.stopping)
    await draining
    assert (await upload).status_code == 503


async def test_a_client_that_asks_gets_a_last_revision(server):
    *_, revised, ended = await server.stream("room", tones(*TURNS), "revise=1")
    assert ([turn["speaker"] for turn in revised["turns"]], revised["end"]) == (["S1", "S2"], ended["duration"])
    assert len((await server.get("/v1/streams/room/meeting")).json()["turns"]) == 2
