"""Names and remembered voices on the page, and what must not lose them."""

from pathlib import Path

import pytest
from selenium.webdriver.common.keys import Keys

from tests.support.browser import CLEAR, Network, lane, stored_meeting
from tests.support.server import flac, of_type, serving, silence, tones

pytestmark = pytest.mark.slow
TEN_SECONDS_LATER = "const now = performance.now.bind(performance); performance.now = () => now() + 10_000"


async def watch(page, server, *turns, through=None):
    room = await server.connect("/v1/streams/room")
    await room.play(tones(*turns) + silence(2))
    await page.open(through or server, "/?stream=room")
    await page.see_lanes(len(turns))
    return room


async def remember(page, speaker, name):
    await page.type(lane(speaker), *CLEAR, name)
    await page.click(lane(speaker, ".remember"))


async def test_a_known_name_is_asked_about_and_a_corrected_one_is_renamed(page, known_tones):
    async with serving(voices=known_tones) as server:
        await watch(page, server, (1, 0, 5), (2, 6, 11), (3, 12, 17))
        for speaker, name in ("S1", "Ada"), ("S2", "Bp"):
            await remember(page, speaker, name)
            await page.see("#notices", f"remembers the voice of {name}")
        await page.see("#voices bdi", ["Ada", "Bp"])

        await page.type(lane("S2"), *CLEAR, "Bob", Keys.ENTER)
        await page.click('.notice[data-key="offer"] .act')
        await page.see("#voices bdi", ["Ada", "Bob"])
        await remember(page, "S2", "Bo")
        await page.see("#question", "This voice is known as Bob. Rename it to Bo?")
        await page.answer("yes")
        await page.see("#voices bdi", ["Ada", "Bo"])

        await remember(page, "S3", "Ada")
        await page.see("#question", "Another voice is known as Ada. Replace it with the voice of S3?")
        await page.answer("yes")
        await page.see("#notices", "remembers the voice of Ada")
    async with serving(voices=known_tones, port=server.port) as server:
        await watch(page, server, (2, 0, 5), (1, 6, 11), (3, 12, 17))
        await page.see_names("Bo", "", "Ada")


async def test_a_voice_is_remembered_after_the_end_where_its_sound_is_at_hand(page, known_tones, tmp_path):
    (recording := tmp_path / "talk.flac").write_bytes(flac((1, 0, 6), (2, 7, 8.5)))
    async with serving(voices=known_tones) as server:
        await page.open(server)
        await page.drop(recording)
        await remember(page, "S1", "Ada")
        await page.see("#voices bdi", ["Ada"])
        await remember(page, "S2", "Bo")
        await page.see("#notices", "The voice of Bo was not remembered. There is too little speech")
        await page.reload()
        await page.see_names("Ada", "Bo")
        assert await page.all(".remember") == []

        await server.stream("room", tones((3, 0, 6)), "record=1")
        await page.open(server, "/?stream=room")
        await remember(page, "S1", "Cy")
        await page.see("#voices bdi", ["Ada", "Cy"])


async def test_remember_says_that_the_server_is_down_and_recovers_from_a_damaged_store(page, known_tones):
    async with serving(voices=known_tones) as server, Network(server) as network:
        await watch(page, server, (1, 0, 6), through=network)
        network.cut()
        await remember(page, "S1", "Ada")
        await page.see("#notices", "The voice of Ada was not remembered")
        network.mend()
        await page.see(".notice p", lambda texts: len(texts) == 1)
        assert "Press Remember again" in await page.text("#notices")

        network.stall()  # The page must not see the damage before Remember is pressed.
        Path(known_tones).write_text("{")
        await page.click(lane("S1", ".remember"))
        network.mend()
        await page.see("#notices", "cannot read its file of known voices")
        await page.see(".remember", [])
        Path(known_tones).unlink()
        await page.run(TEN_SECONDS_LATER)  # The page asks for a damaged store only that often.
        await page.see(".notice", [])
        await page.click(lane("S1", ".remember"))
        await page.see("#voices bdi", ["Ada"])


async def test_a_voice_of_any_name_is_renamed_and_forgotten(page, known_tones):
    async with serving(voices=known_tones) as server:
        for name, voice in [("..", 1), ("Ada%20%2F%20%3Ci%3E", 2)]:
            assert (await server.request("PUT", f"/v1/voices?name={name}", flac((voice, 0, 6)))).status_code == 200
        await page.open(server)
        await page.see("#voices bdi", ["..", "Ada / <i>"])
        await page.click("#voices li:last-child .other")
        await page.press(Keys.ESCAPE)
        await page.click("#voices li:first-child .other")
        await page.answer("forget")
        await page.see("#voices bdi", ["Ada / <i>"])
        await page.click("#voices .open")
        await page.press("Ada", Keys.ENTER)
        await page.see("#voices bdi", ["Ada"])


async def test_a_new_run_waits_for_a_name_that_is_being_typed_and_a_reload_keeps_one(page, server):
    first = (await server.stream("room", tones((1, 0, 2), (2, 2, 4))))[0]["run"]
    await page.open(server, "/?stream=room")
    await page.type(lane("S1"), "Ada Lo")
    room = await server.connect("/v1/streams/room")
    await room.play(tones((3, 0, 3)))
    await page.see("#notices", "opens when you have finished")
    await page.press("velace", Keys.ENTER)
    await page.see("#status", "Watching room")
    await page.see_names("")
    await page.see("#meetings small", "Ada Lovelace")
    assert (await stored_meeting(server, first)).names == {"S1": "Ada Lovelace"}

    await page.type(lane("S1"), "Cy")
    await page.reload()
    await page.see_names("Cy")
    assert (await room.read("speaker_named"))["name"] == "Cy"


async def test_the_speakers_of_a_stream_that_is_never_stored_can_be_named(page, transcribing):
    client = await transcribing.connect("/v1/listen?encoding=linear16&sample_rate=16000")
    await client.play(tones((1, 0, 3)))
    await page.open(transcribing)
    await page.click("#streams .open")
    await page.see_lanes(1)
    await page.type(lane("S1"), "Ada", Keys.ENTER)
    await page.see("#floor", "Ada")
    assert await page.all(".notice, .words") == []


@pytest.mark.parametrize("fault", ["cut", "stall"])
async def test_a_name_typed_without_a_connection_is_sent_and_an_emptied_one_is_removed(page, server, fault):
    async with Network(server) as network:
        watcher = await server.watch()
        await page.open(network)
        await page.start()
        await page.see_lanes(3)
        await page.type(lane("S1"), "Ada", Keys.ENTER)
        await watcher.read("speaker_named")
        getattr(network, fault)()
        await page.type(lane("S2"), "Bo", Keys.ENTER)
        await page.type(lane("S1"), *CLEAR, Keys.ENTER)
        network.cut()
        await page.see("#status", "Reconnecting")
        network.mend()
        assert (await watcher.read("speaker_named", lambda event: event["speaker"] == "S2"))["name"] == "Bo"
        assert (await watcher.read("speaker_unnamed"))["speaker"] == "S1"
        await page.see("#gaps", "missing")
        await page.see(".notice", [])
        await page.stop()
        await page.see_names("", "Bo", "")
        await watcher.read("stream_ended")
        # The page waited a second before it reconnected, and then sent that audio too.
        (gap,) = (gap for gap in of_type(watcher.events, "gap") if gap["reason"] == "disconnected")
        assert gap["end"] - gap["start"] < 0.2
        assert len(of_type(watcher.events, "stream_started")) == 1
