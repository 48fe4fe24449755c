"""The monitor on a real server and a real broker."""

import re
from functools import partial

import pytest

import streamseg
from streamseg.apps.monitor.app import Monitor
from streamseg.apps.monitor.broker import watch_broker
from streamseg.apps.monitor.server import ServerFeed
from streamseg.apps.server.protocols.codec import Start
from tests.support import free_port
from tests.support.broker import Broker
from tests.support.monitor_screen import board_of, lane, shown
from tests.support.scripted_pipeline import script_every_engine, scripted, voices
from tests.support.server import serving, silence, until


@pytest.fixture(autouse=True)
def _scripted(monkeypatch):
    script_every_engine(monkeypatch)


@pytest.fixture(scope="module")
def words():
    """Three seconds of one voice, and two of quiet in which they become final."""
    return (voices((1, 0, 3)) * 32767).astype("<i2").tobytes() + silence(2)


async def start(server, name, audio, query=""):
    client = await server.connect(f"/v1/streams/{name}?{query}")
    await client.play(audio)
    await client.read("frames", lambda event: event["end"] > len(audio) / 32000 - 0.5)
    return client


async def test_a_server_is_joined_late_renamed_on_switched_and_found_again_after_a_restart(words):
    port, token = free_port(), "s3cret+/="
    feed = ServerFeed(f"127.0.0.1:{port}", streamseg.load_settings(token=token))
    app = Monitor(feed, board_of([]))
    server_life = serving(port=port, token=token, max_speakers=1)
    server = await server_life.__aenter__()
    hall = await start(server, "hall", words, f"token={token}")
    async with feed, app.run_test() as pilot:
        try:
            rows = await shown(pilot, "100%")
            assert re.search("0:0[23] ", lane(rows, "S1"))
            assert "A watcher is not sent the level, hop time or lag" in rows[1]
            await pilot.press("r", *"Ada", "enter")
            assert (await hall.read("speaker_named"))["name"] == "Ada"
            await shown(pilot, "Ada S1")
            await start(server, "lab", silence(1), f"token={token}")
            await shown(pilot, "hall (1 of 2)")
            await pilot.press("right")
            await shown(pilot, "Nobody has spoken yet")
        finally:
            await server_life.__aexit__(None, None, None)
        assert token not in "".join(await shown(pilot, "The connection is lost"))
        async with serving(port=port, token=token, max_speakers=1) as server:
            await shown(pilot, "Connected again")
            await start(server, "lab", words, f"token={token}")
            assert "LIVE" in (await shown(pilot, "100%"))[0]


@pytest.mark.parametrize(
    ("url", "token"),
    [("http://{}/", "pässword"), ("ws://{}/v1/events?token=p%C3%A4ssword", None), ("{}?token=pässword", "wrong")],
)
async def test_a_server_is_named_as_people_would_paste_it(url, token):
    async with serving(token="pässword") as server:
        for name in ("other", "wanted"):
            await server.connect(f"/v1/streams/{name}?token=p%C3%A4ssword")
        await until(lambda: len(server.service.streams) == 2)
        async with ServerFeed(
            url.format(f"127.0.0.1:{server.port}"), streamseg.Settings(token=token), "wanted"
        ) as feed:
            assert (await anext(feed.events())).stream == "wanted"
            assert "ssword" not in feed.origin


async def test_a_wrong_token_ends_the_monitor_with_the_servers_reason():
    async with serving(token="right") as server:
        with pytest.raises(streamseg.StreamsegError, match=r"token is missing or wrong.*STREAMSEG_TOKEN"):
            async with ServerFeed(f"127.0.0.1:{server.port}", streamseg.Settings(token="wrong")) as feed:
                async for _ in feed.events():  # A busy server may refuse late.
                    pass


async def test_a_broker_is_joined_late_and_found_again_after_a_restart(words, tmp_path):
    with Broker(tmp_path) as broker:
        settings = streamseg.load_settings(mqtt=broker.url, max_speakers=1)
        async with streamseg.Engine(settings) as engine, streamseg.MqttSink(engine):
            hall, lab = engine.open("hall"), engine.open("lab")
            await hall.write(words)
            await until(lambda: hall.state.at > 3.5)
            await hall.name_speaker("S1", "[blink]Ada")
            async with watch_broker(settings) as feed, Monitor(feed, board_of([])).run_test() as pilot:
                await shown(pilot, "of 2)")
                if pilot.app.board.view.name != "hall":
                    await pilot.press("left")
                assert re.search("0:0[23] ", lane(await shown(pilot, "[blink]Ada S1"), "S1"))
                await pilot.press("r", *"Bo", "enter")
                await shown(pilot, "on this screen only")
                assert hall.state.names == {"S1": "[blink]Ada"}

                broker.kill()
                await shown(pilot, "DISCONNECTED")
                broker.start()
                await shown(pilot, "Connected again")
                pilot.app.board.switch(1)
                await shown(pilot, "lab (2 of 2)")
                await lab.write(words)
                await shown(pilot, "100%")


async def test_a_merge_is_sent_to_the_server(no_networks):
    async with serving() as server, ServerFeed(f"127.0.0.1:{server.port}", streamseg.Settings()) as feed:
        stream = (await server.service.streams.open("room", Start(["room"]), "test")).stream
        async with Monitor(feed, board_of([])).run_test() as pilot:
            await stream.write(voices((1, 0, 2), (2, 2, 3), seconds=5))
            await shown(pilot, " 0:04 ")
            await pilot.press("down", "m", "enter")
            await shown(pilot, "S2 was S1 all along")
        assert list(stream.state.talk_time) == ["S1"]


async def test_a_voice_is_saved_on_the_server_or_its_refusal_is_shown(monkeypatch, tmp_path):
    store = tmp_path / "voices"
    monkeypatch.setitem(streamseg.Engine.__init__.__kwdefaults__, "pipeline", partial(scripted, embedder="builtin"))
    async with (
        serving(voices=store) as server,
        ServerFeed(f"127.0.0.1:{server.port}", streamseg.Settings()) as feed,
    ):
        stream = (await server.service.streams.open("room", Start(["room"]), "test")).stream
        async with Monitor(feed, board_of([])).run_test() as pilot:
            await stream.write(voices((1, 0, 8), (2, 8, 9), seconds=11))
            await shown(pilot, " 0:10 ")
            await pilot.press("s", *"Ada")
            await shown(pilot, "voiceprint on the server")
            await pilot.press("enter")
            await shown(pilot, "Saved the voice of Ada")
            await pilot.press("down", "s", *"Bo", "enter")
            assert "Bo S2" not in "".join(await shown(pilot, " ! "))
    assert [voice.name for voice in streamseg.Voices(store)] == ["Ada"]
