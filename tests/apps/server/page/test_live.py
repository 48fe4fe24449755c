"""The page on a running stream: its own microphone, someone else's stream, and the audience's page."""

import asyncio

import pytest
from selenium.webdriver.common.keys import Keys

from streamseg import FORMATS, Caption, CaptionDraft, Frames, Revised, RevisedTurn, SpeakerNamed, TurnEnded
from tests.support.browser import chromium, clock, fresh_page, lane
from tests.support.scripted_recogniser import words_between
from tests.support.server import of_type, pcm, serving, silence, tones, until

pytestmark = pytest.mark.slow
NAME = '<img src=x onerror="document.title=1"> & Zoë'
RECORD = """
const done = arguments[0], socket = new WebSocket(`ws://${location.host}/v1/streams/recorder?encoding=container`);
socket.onopen = async () => {
  const recorder = new MediaRecorder(await navigator.mediaDevices.getUserMedia({ audio: true }));
  recorder.ondataavailable = ({ data }) => data.size && socket.send(data);
  recorder.onstop = () => socket.send(JSON.stringify({ type: "end" }));
  recorder.start(100);
  const events = [];
  socket.onmessage = ({ data }) => {
    events.push(JSON.parse(data));
    if (events.at(-1).type === "turn_started" && recorder.state === "recording") recorder.stop();
  };
  socket.onclose = () => done(events);
};
"""
PLAY_A_CALL = """
document.title = "The call";
// This is voice 1, which a glitch under load counts as too.
const context = new AudioContext(), tone = new OscillatorNode(context, { frequency: 474 });
tone.connect(new GainNode(context, { gain: 0.2 })).connect(context.destination);
tone.start();
"""
STYLE = "return getComputedStyle(document.querySelector(arguments[0]))[arguments[1]]"


async def test_the_page_streams_speech_draws_it_and_renames(models, tmp_path):
    with chromium(tmp_path, pcm(11, 30)) as browser, fresh_page(browser, tmp_path) as page:
        async with serving(hop=0.5, max_speakers=1, max_lag=60) as server:
            watcher = await server.watch()
            await page.open(server, "/?stream=desk")
            await page.start()
            await page.see_lanes(1)
            await page.see("#floor", "S1")
            assert await page.painted("S1") > 0
            await page.type(lane("S1"), NAME, Keys.ENTER)
            assert (await watcher.read("speaker_named"))["name"] == NAME
            await page.see("#floor", NAME)
            await page.see("#meetings small", NAME)
            assert (await page.run("return document.title"), await page.all("body > * img")) == ("streamseg", [""])

            await page.stop()
            end = await watcher.read("stream_ended")
            await page.see(".lane .time", [clock(end["talk_time"]["S1"])])
            await page.see_names(NAME)
            requests = await page.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert (end["stream"], end["reason"], len(of_type(watcher.events, "stream_started"))) == ("desk", "end", 1)
    assert of_type(watcher.events, "revised")
    assert {request.split("/")[2] for request in requests} == {f"127.0.0.1:{server.port}"}


async def test_a_browsers_own_recorder_is_heard_while_it_records(page):
    async with serving(hop=0.5) as server:
        await page.open(server)
        events = await asyncio.to_thread(page.browser.execute_async_script, RECORD)
    assert (events[-1]["reason"], of_type(events, "warning")) == ("end", [])
    assert of_type(events, "turn_ended")


async def test_a_watcher_is_told_what_a_merge_does_and_downloads_what_the_server_has(page, server):
    other, room = await server.connect("/v1/streams/lobby"), await server.connect("/v1/streams/room")
    await other.play(tones((1, 0, 2)))
    await room.play(tones((1, 0, 2), (2, 2, 5), (3, 3.5, 6.5), (1, 6.5, 9)))
    await room.send({"type": "words", "words": [{"word": "<b>one", "start": 1, "end": 1.5}]})
    await room.read("caption")
    await page.open(server)
    await page.see("#streams bdi", ["lobby", "room"])
    await page.click('#streams [data-key="room"] button')
    await page.see_lanes(3)
    await room.send({"type": "words", "words": [{"word": "three", "start": 5.5, "end": 6}]})
    await page.see(".words", ["<b>one", "three"])

    await page.type(lane("S2"), "Bo", Keys.ENTER)
    await page.type(lane("S3"), "Cy", Keys.ENTER)
    await page.click(lane("S3", ".merge"))
    await page.see("#question", "for everyone who opens this meeting. It is still running, so this cannot be undone")
    await page.see("#answers small", ["The name Cy stays", "The name Bo stays"])
    await page.answer("S2")
    merged = await room.read("speaker_merged")
    assert (merged["speaker"], merged["into"]) == ("S3", "S2")
    await page.see_names("", "Bo")
    await page.see("#transcript bdi", ["S1", "Bo"])
    await page.see(lane("S2", ".time"), "0:04")  # The 1.5 s in which both spoke count once.

    turns = [RevisedTurn("S2", 0, 2)]
    stream = server.service.streams["room"].stream
    stream.publish(Revised(start=0, end=2, turns=turns, talk_change={"S1": -2.0, "S2": 2.0}))
    await page.see("#transcript bdi", lambda names: set(names) == {"Bo"})
    await page.see(lane("S2", ".time"), "0:06")
    await room.finish()
    await page.see("#notices", "The stream room has ended.")

    assert sorted(await page.all("#format", "length")) == [len(FORMATS)]
    for format in FORMATS:
        expected = (await server.get(f"/v1/streams/room/meeting?format={format}")).content
        assert await page.download(format, f"room{FORMATS[format].suffix}") == expected


async def test_captions_and_drafts_come_and_the_kept_sound_can_be_heard_afterwards(page, transcribing):
    await page.open(transcribing, "/?stream=talk")
    await page.see("#captions")
    await page.click("#record")
    await page.start()
    await page.see(".words .draft")
    await page.see_lanes(3, talk_s=2)
    await page.stop()
    words = [word["word"] for word in (await transcribing.get("/v1/streams/talk/meeting")).json()["words"]]
    await page.see(".words", lambda texts: " ".join(texts).split() == words)
    assert set(words) > set(words_between(1, 2))

    await page.reload()
    await page.click(lane("S1", ".sample"))
    await page.see(".words .playing")
    assert await page.run("return audio.duration") > 2
    assert await page.all("#keep") == []  # The page keeps its own meetings.


async def test_a_shared_tab_is_a_channel_beside_the_microphone(page, server):
    browser, ours = page.browser, page.browser.current_window_handle
    await asyncio.to_thread(browser.switch_to.new_window, "tab")
    await page.open(server, "/healthz")
    await page.run(PLAY_A_CALL)
    await asyncio.to_thread(browser.switch_to.window, ours)
    await page.open(server, "/?stream=call")
    await page.click("#tab")
    await page.click("#start")
    await until(lambda: server.service.streams)
    await asyncio.to_thread(browser.switch_to.window, ours)  # Chromium has gone to the shared tab.
    await page.see_lanes(4)  # The microphone has three voices.
    await page.stop()


async def test_in_a_crowd_the_lanes_go_to_the_named_and_the_newest(page, server):
    room = await server.connect("/v1/streams/room")
    await room.play(tones((1, 0, 2), (2, 2, 4), (3, 4, 6)) + silence(2))
    await page.open(server, "/?stream=room")
    await page.see_lanes(3)
    stream = server.service.streams["room"].stream
    stream.publish(SpeakerNamed(speaker="S1", name="Ada", score=0.9))
    for at in range(10, 210):
        stream.publish(Frames(start=at, end=at + 1, step=1, final=True, speakers={f"S{at}": [1.0]}))
        stream.publish(TurnEnded(speaker=f"S{at}", start=at, end=at + 1))
    await page.see(".lane .id", ["S1", "S3", *(f"S{number}" for number in range(210 - 64, 210))])
    assert (await page.text("#floor"), await page.text("#count")) == ("S3", "203")
    assert "silent longest (137)" in await page.text("#empty")


async def test_an_audience_reads_captions_across_runs_until_its_link_is_withdrawn(page):
    async def caption(server, *events):
        room = await server.connect("/v1/streams/room?token=T")
        await room.read("stream_started")
        for kind, speaker, name, text in events:
            server.service.streams["room"].stream.publish(kind(start=0, end=1, speaker=speaker, name=name, text=text))
        await room.finish()

    async with serving(token="T") as server:
        await page.open(server, "/?stream=room#token=T")
        await page.click("#share")
        (link,) = await page.see("#reply", "/captions/room?key=", "value")
        await page.open(server, link[link.index("/captions") :])
        await page.see("#status", "Captions appear here")
        await caption(
            server, (Caption, "S1", NAME, "Good"), (Caption, "S1", NAME, "day."), (CaptionDraft, "S2", None, "hel")
        )
        await page.see("#captions span", ["Good", "day.", "hel"])
        assert (await page.all("#captions bdi"), await page.all(".draft span")) == ([NAME, "S2"], ["hel"])
        assert float((await page.run(STYLE, "#captions span", "fontSize")).removesuffix("px")) > 24
    await page.see("#status", "keeps trying")

    async with serving(token="T", port=server.port) as server:
        await page.see("#status", [])
        await caption(server, (CaptionDraft, "S1", None, "aga"), (CaptionDraft, "S1", None, ""))
        await caption(server, (Caption, "S1", "Bo", "Again."))
        await page.see("#captions span", ["Good", "day.", "Again."])
        await page.open(server, link[link.index("/captions") :] + "&transparent=1")
        assert await page.run(STYLE, "html", "backgroundColor") == "rgba(0, 0, 0, 0)"

        await page.open(server, link[link.index("/captions") :])
        audience = page.browser.current_window_handle
        await asyncio.to_thread(page.browser.switch_to.new_window, "tab")
        await page.open(server, "/?stream=room#token=T")
        await page.click("#share")
        await page.answer("withdraw")
        await page.answer("yes")
        await page.see("#notices", "no longer works")
        await asyncio.to_thread(page.browser.switch_to.window, audience)
        await page.see("#status", "This link no longer works")
