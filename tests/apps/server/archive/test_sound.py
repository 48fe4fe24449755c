"""Recorded sound, uploads that are kept, and voices that are remembered from them."""

import asyncio
import io
import json

import httpx
import numpy as np
import pytest
import soundfile

from streamseg.apps.server.archive import sound
from tests.support.meetings import TURNS, hold_meeting, listed
from tests.support.server import WAIT_S, flac, serving, tones, until


def loud_spans(ogg):
    audio, rate = soundfile.read(io.BytesIO(ogg))
    step = rate // 100
    loud = np.sqrt((audio[: len(audio) // step * step].reshape(-1, step) ** 2).mean(axis=1)) > 0.03
    return list(np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 100)


async def test_sound_is_stored_only_when_asked_on_the_meetings_clock_and_with_ranges(server, monkeypatch):
    assert (await server.get(f"/v1/meetings/{await hold_meeting(server)}/audio")).status_code == 404
    monkeypatch.setattr(sound, "ROOM_SAMPLES", 8000)  # The sender is faster than this allows, and has to wait.
    monkeypatch.setattr(sound, "MAX_WAITING_SAMPLES", 16_000)
    client = await server.connect("/v1/streams/room?record=1")
    await client.play(tones(*TURNS))
    await client.send({"type": "name", "speaker": "S9", "name": "Nobody"})
    await client.read("warning")
    server.service.streams["room"].stream.gap(12, "missing")
    await client.play(tones((1, 1, 2)))
    address = f"/v1/meetings/{(await client.finish())[0]['run']}/audio"
    whole = await server.get(address)
    assert (whole.headers["Content-Type"], b"OpusHead" in whole.content[:40]) == ("audio/ogg", True)
    assert loud_spans(whole.content) == pytest.approx([0.5, 2, 2.5, 4, 17, 18], abs=0.03)
    size = len(whole.content)
    for asked, (start, end) in {"9-5000": (9, 5001), "7000-": (7000, size), "-10": (size - 10, size)}.items():
        part = await server.get(address, Range=f"bytes={asked}")
        assert (part.status_code, part.headers["Content-Range"]) == (206, f"bytes {start}-{end - 1}/{size}")
        assert part.content == whole.content[start:end]
    assert (await server.get(address, Range=f"bytes={size}-")).status_code == 416


async def test_an_upload_is_stored_only_when_asked(server):
    assert "Streamseg-Run" not in (await server.request("POST", "/v1/diarize", flac(*TURNS))).headers
    reply = await server.request("POST", "/v1/diarize?keep=1&record=1&title=Monday", flac(*TURNS))
    (summary,) = await listed(server)
    assert (summary["id"], summary["title"], summary["keep"]) == (reply.headers["Streamseg-Run"], "Monday", True)
    assert (await server.get(f"/v1/meetings/{summary['id']}")).content == reply.content
    audio = await server.get(f"/v1/meetings/{summary['id']}/audio")
    assert loud_spans(audio.content) == pytest.approx([0.5, 2, 2.5, 4], abs=0.03)


async def test_an_upload_reports_its_wait_its_stages_and_its_end(server, stalled):
    async def reports(body, seen):
        async with httpx.AsyncClient(trust_env=False, timeout=WAIT_S) as http:
            address = f"http://127.0.0.1:{server.port}/v1/diarize?progress=1&keep=1"
            async with http.stream("POST", address, content=body) as reply:
                async for line in reply.aiter_lines():
                    seen.append(json.loads(line))

    seen = [[], [], []]
    with stalled():
        uploads = [asyncio.create_task(reports(flac(*TURNS), each)) for each in seen]
        await until(lambda: sorted(each[-1]["stage"] for each in seen if each) == ["diarizing"] * 2 + ["waiting"])
        await until(lambda: any(0 < (each[-1]["done"] or 0) <= 1 for each in seen))
    await asyncio.gather(*uploads, reports(b"some notes", bad := []))
    assert {each[-1]["id"] for each in seen} == {summary["id"] for summary in await listed(server)}
    assert [(each[-1]["stage"], len(each[-1]["meeting"]["turns"])) for each in seen] == [("done", 2)] * 3
    assert (bad[-1]["stage"], bad[-1]["status"]) == ("failed", 415)


@pytest.mark.parametrize("query", ["record=1", "keep=1"])
async def test_a_voice_is_remembered_after_the_end_from_the_sound_or_the_recording(known_tones, query):
    recording = flac((1, 0, 7), (2, 8, 15))
    async with serving(embedder="builtin", voices=known_tones) as server:
        id = (await server.request("POST", f"/v1/diarize?{query}", recording)).headers["Streamseg-Run"]
        address = f"/v1/meetings/{id}/remember?name=Ada&speaker="
        if query == "keep=1":
            assert (await server.request("POST", f"{address}S2")).status_code == 404
        body = recording if query == "keep=1" else None
        assert (await server.request("POST", f"{address}S2", body)).json()["name"] == "Ada"
        assert (await server.request("POST", f"{address}S1", body)).headers["Streamseg-Cause"] == "name_taken"
        assert (await server.request("POST", f"{address}S9", body)).status_code == 400
        assert (await listed(server))[0]["speakers"] == ["S1", "Ada"]
        assert (await server.request("POST", "/v1/identify", flac((2, 0, 3)))).json()["name"] == "Ada"
