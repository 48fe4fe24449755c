"""Requests for a server's archive."""

import asyncio
import json

from tests.support.server import WAIT_S, tones

TURNS = ((1, 0.5, 2), (2, 2.5, 4))
WORDS = {"Good": 0.6, "mornings": 1.1, "Café": 2.6, "zebracorn.": 3.1}


def words_message(words=WORDS):
    return {"type": "words", "words": [{"word": word, "start": at, "end": at + 0.4} for word, at in words.items()]}


async def speak(server, name="room", query="", words=WORDS):
    """A stream that still runs, in which two people have said the words. Returns its client and its meeting's id."""
    client = await server.connect(f"/v1/streams/{name}?{query}")
    await client.play(tones(*TURNS, (1, 5.5, 6)))
    await client.send(words_message(words))
    await client.read("caption", lambda caption: list(words)[-1] in caption["text"])
    return client, client.events[0]["run"]


async def hold_meeting(server, name="room", query="", words=WORDS):
    client, id = await speak(server, name, query, words)
    await client.finish()
    return id


async def listed(server, query=""):
    return (await server.get(f"/v1/meetings?{query}")).json()["meetings"]


async def ids(server, query=""):
    return [meeting["id"] for meeting in await listed(server, query)]


async def patch(server, meeting, *edits, **keys):
    return await server.request("PATCH", f"/v1/meetings/{meeting}", json.dumps({"edits": edits, **keys}))


async def transcript(server, meeting):
    view = (await server.get(f"/v1/meetings/{meeting}?view=1")).json()
    return [f"{view['labels'][paragraph['speaker']]}: {paragraph['text']}" for paragraph in view["paragraphs"]]


async def eventually(question):
    async with asyncio.timeout(WAIT_S):
        while not (answer := await question()):
            await asyncio.sleep(0.02)
    return answer
