"""An audience's link reads one stream's captions, and nothing else."""

import pytest

from tests.support.meetings import hold_meeting
from tests.support.server import daemon, serving

OWNER = {"Authorization": "Bearer secret"}


async def test_a_link_lasts_across_runs_and_restarts_until_it_is_withdrawn():
    async with serving(token="secret") as server:
        assert (await server.get("/v1/streams/room/link")).status_code == 401
        link = (await server.get("/v1/streams/room/link", **OWNER)).json()
        await server.get("/v1/streams/hall/link", **OWNER)
        address, key = f"/captions/room?key={link['key']}", link["key"]
        assert link["url"] == f"http://127.0.0.1:{server.port}{address}"
    async with serving(token="secret") as server:
        assert (await server.get("/v1/streams/room/link", **OWNER)).json()["key"] == key
        pages = [await server.connect(address) for _ in range(2)]
        await pages[0].send({"type": "name", "speaker": "S1", "name": "Heckler"})
        for name, word in (("room", "first"), ("hall", "private"), ("room", "second")):
            id = await hold_meeting(server, name, "token=secret", {word: 1})
        for page in pages:
            await page.read("caption", lambda caption: caption["text"] == "second")
        for path in ("/v1/meetings", f"/v1/meetings/{id}", "/v1/streams/room/meeting", "/v1/voices"):
            assert (await server.get(f"{path}?key={key}&token={key}")).status_code == 401
        for wrong in (f"/captions/hall?key={key}", "/captions/room", "/captions/room?key=é", "/captions/new?key="):
            assert (await server.get(wrong)).status_code == 403
            assert (await server.refusal(wrong))[0] == 1008
        assert (await server.request("DELETE", "/v1/streams/room/link", **OWNER)).status_code == 204
        await hold_meeting(server, "room", "token=secret", {"third": 1})
        for page in pages:
            assert [(event["text"], event["name"]) for event in await page.rest()] == [
                ("first", None),
                ("second", None),
            ]
            assert page.closed_with == (1008, "This link is wrong, or has been withdrawn. Ask for a new one.")
        assert (await server.get("/v1/streams/room/link", **OWNER)).json()["key"] != key
        assert (await server.get(address)).status_code == 403


@pytest.mark.slow
async def test_pages_get_the_captions_whichever_worker_has_the_stream(tmp_path):
    async with daemon(tmp_path, "--workers", "2", "--embedder", "none") as server:
        key = (await server.get("/v1/streams/room/link")).json()["key"]
        pages = [await server.connect(f"/captions/room?key={key}") for _ in range(8)]
        await hold_meeting(server, words={"hello": 1})
        assert [(await page.read())["text"] for page in pages] == ["hello"] * 8
        assert key not in server.log()
