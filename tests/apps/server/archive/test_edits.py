"""`PATCH /v1/meetings/{id}`."""

import asyncio

import pytest

from tests.support.meetings import eventually, hold_meeting, ids, listed, patch, speak, transcript
from tests.support.server import serving, tones

ASSIGN = {"op": "assign", "start": 3, "end": 4, "speaker": "Bo", "only": "S2"}


def correct(was, text):
    return {"op": "correct", "start": 0.6, "end": 1.5, "was": was, "text": text}


async def test_edits_change_every_format_the_list_and_the_search_and_they_last():
    async with serving() as server:
        id = await hold_meeting(server)
        rename, title = {"op": "rename", "speaker": "S1", "name": "Ada"}, {"op": "title", "title": "Board <3"}
        reply = await patch(server, id, rename, ASSIGN, correct("mornings", "evening, all"), title)
        assert [(turn["speaker"], turn["start"]) for turn in reply.json()["turns"]][2] == ("N1", 3)
    async with serving() as server:
        assert await transcript(server, id) == ["Ada: Good evening, all", "S2: Café", "Bo: zebracorn."]
        assert "<h1>Board &lt;3</h1>" in (await server.get(f"/v1/meetings/{id}?format=html")).text
        assert " UTC, 00:00:06" in (await server.get(f"/v1/meetings/{id}?format=html")).text
        (summary,) = await listed(server, "q=evening bo board ada")
        assert (summary["title"], summary["speakers"], summary["version"]) == ("Board <3", ["Ada", "S2", "Bo"], 1)
        await eventually(lambda: _finds_nothing(server, "q=mornings"))


async def _finds_nothing(server, query):
    return await ids(server, query) == []


async def test_two_peoples_edits_do_not_undo_each_other(server):
    id = await hold_meeting(server)
    merge = {"op": "merge", "speaker": "S2", "into": "S1"}
    replies = await asyncio.gather(patch(server, id, merge, id="mine"), patch(server, id, correct("Good", "Fine")))
    assert replies[0].headers["Streamseg-Edit"] == "mine"
    await patch(server, id, {"op": "title", "title": "Monday"})
    assert await transcript(server, id) == ["S1: Fine mornings Café zebracorn."]
    assert (await patch(server, id, merge, id="mine")).status_code == 200  # A repeat after a lost answer does nothing.
    stale = await patch(server, id, {"op": "title", "title": "Tuesday"}, correct("Good mornings", "Good morning"))
    assert (stale.status_code, "are 'Fine mornings'" in stale.json()["error"]) == (409, True)
    assert (await patch(server, id, {"op": "undo", "edit": "mine"})).json()["title"] == "Monday"
    assert await transcript(server, id) == ["S1: Fine mornings", "S2: Café zebracorn."]
    await patch(server, id, correct("Fine", "Lovely"))
    undo_beneath = await patch(server, id, {"op": "undo", "edit": replies[1].headers["Streamseg-Edit"]})
    assert (undo_beneath.status_code, await transcript(server, id)) == (
        409,
        ["S1: Lovely mornings", "S2: Café zebracorn."],
    )


async def test_a_running_meeting_is_edited_and_its_stream_is_told(server):
    client, id = await speak(server)
    assert "Streamseg-Edit" in (await patch(server, id, ASSIGN, correct("Good", "Fine"))).headers
    reply = await patch(server, id, {"op": "rename", "speaker": "S1", "name": "Ada"})
    assert ((await client.read("speaker_named"))["name"], "Streamseg-Edit" in reply.headers) == ("Ada", False)
    await client.send(
        {"type": "name", "speaker": "S1", "name": "Ada L."}, {"type": "merge", "speaker": "S2", "into": "S1"}
    )
    await client.play(tones((3, 0.5, 2)))
    await client.finish()
    renamed = await patch(server, id, {"op": "rename", "speaker": "S2", "name": "Ada King"})
    assert list(renamed.json()["speakers"]) == ["S1", "N1", "S3"]
    assert await transcript(server, id) == ["Ada King: Fine mornings Café", "Bo: zebracorn."]


@pytest.mark.parametrize(
    ("edit", "status", "cause"),
    [
        ({"op": "rename", "speaker": "S9", "name": "Ada"}, 409, "no speaker 'S9'"),
        ({"op": "rename", "speaker": "S1", "nmae": "Ada"}, 400, "unknown field `nmae`"),
        ({"op": "assign", "start": 3, "end": 1}, 409, "the earlier first"),
        ({"op": "undo", "edit": "never"}, 409, "no edit 'never'"),
        ({"op": "shred"}, 400, "Invalid value 'shred'"),
    ],
)
async def test_a_bad_edit_is_refused_with_its_cause(server, edit, status, cause):
    reply = await patch(server, await hold_meeting(server), edit)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True)
