"""The page when things go wrong, and for those with a keyboard or a small screen."""

import asyncio

import pytest
from selenium.webdriver.common.keys import Keys

from streamseg import Meeting, StreamWarning, Turn, Word
from streamseg.apps.server.archive import database
from tests.support.browser import CLEAR, Network, add_meeting, clock, lane, stored_meeting, word
from tests.support.meetings import listed
from tests.support.server import daemon, flac, serving, tones, until

pytestmark = pytest.mark.slow
FOCUS = "const node = document.activeElement; return node.id || node.ariaLabel || node.textContent.slice(0, 20)"
MUTE = """
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wishes) => {
  const media = await open(wishes);
  (window.microphone = media.getAudioTracks()[0]).enabled = false;
  return media;
};
"""
TIME_CAPTURE = """
AudioContext = class extends AudioContext {
  timed = Object.defineProperty(document.body, "capturedS", { get: () => this.currentTime });
};
"""
IN_SIGHT = """
const box = document.querySelector(arguments[0]).getBoundingClientRect();
return box.height > 0 && box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth;
"""
TOO_WIDE_BY = "return document.documentElement.scrollWidth - document.documentElement.clientWidth"
TALK = Meeting(
    9,
    [Turn("S1", 0, 3), Turn("S2", 3, 6), Turn("S3", 6, 9)],
    words=[Word(f"word{at}", at, at + 1, f"S{1 + at // 3}") for at in range(9)],
)


async def test_a_watcher_that_was_cut_off_catches_up_and_learns_of_an_end_that_it_missed(page, server):
    room = await server.connect("/v1/streams/room")
    await room.play(tones((1, 0, 3)))
    async with Network(server) as network:
        await page.open(network, "/?stream=room")
        await page.see_lanes(1)
        network.cut()
        await page.see("#notices", "cannot be reached")
        await room.play(tones((2, 0, 4)))
        await room.send({"type": "end"})
        end = await room.read("stream_ended")
        network.mend()
        await page.see(".notice p", ["The stream room has ended."])
        await page.see(".lane .time", [clock(talk_s) for talk_s in end["talk_time"].values()])


async def test_a_stalled_network_is_told_stop_finishes_and_a_merge_made_meanwhile_holds(page, server):
    async with Network(server) as network:
        watcher = await server.watch()
        await page.open(network)
        await page.click("#revise")
        await page.start()
        await page.see_lanes(3)
        await page.see(".speaking")
        network.stall()
        await page.see("#notices", "The server does not answer")
        assert "Listening" not in await page.text("#status")
        await page.see(".speaking", [])
        await page.stop()
        assert "Keep this page open" in await page.text("#notices")
        assert server.service.streams
        await page.click(lane("S3", ".merge"))
        await page.answer("S1")
        await page.see(".merging .id", ["S3"])

        network.mend()
        end = await watcher.read("stream_ended")
        await page.see(".notice", [])
        await page.see("#meetings small", f"{clock(end['duration'])}\nS1, S2")
        await page.see(".lane .id", ["S1", "S2"])
        await page.see("#clock", clock(end["duration"]))
        assert (end["reason"], list((await stored_meeting(server, end["run"])).labels)) == ("end", ["S1", "S2"])


async def test_a_server_that_is_killed_keeps_the_meeting_and_gets_a_new_run(page, tmp_path):
    async with daemon(tmp_path) as server:
        await page.open(server, "/?stream=desk")
        await page.start()
        await page.see_lanes(3)
        await page.type(lane("S1"), "Ada", Keys.ENTER)
        await page.see("#meetings small", "Ada")
        server.process.kill()
    await page.see("#status", "Reconnecting")
    async with serving(port=server.port) as server:
        await page.see("#notices", "goes on in a new run")
        await page.see_names("", "", "")
        await page.click("#meetings li:nth-child(2) button")
        await page.see_names("Ada", "", "")
        assert "Listening" in await page.text("#status")
        assert list(server.service.streams) == ["desk"]
    await page.see("#status", "Reconnecting")
    async with serving(port=server.port):  # It goes on after an orderly shutdown too.
        await page.see("#meetings li", lambda meetings: len(meetings) == 3)
        await page.stop()


async def test_what_is_said_while_the_server_is_down_arrives_even_after_stop(page):
    async with serving() as server:
        await page.open(server, "/?stream=desk")
        await page.run(TIME_CAPTURE)
        await page.start()
    await page.see("#status", "Reconnecting")
    (before_s,) = await page.all("body", "capturedS")
    await page.see("body", lambda seconds: seconds[0] > before_s + 3.6, "capturedS")
    await page.stop()
    async with serving(port=server.port) as server:
        await page.see("#meetings small", lambda details: len(details) == 2 and "running" not in details[0])
        rest, _ = await listed(server)
    assert (rest["duration"] > 3.5, len(rest["speakers"])) == (True, 3)


async def test_a_refused_start_says_why_until_the_cause_has_cleared(page):
    async with serving(max_streams=1) as server, Network(server) as network:
        other = await server.connect("/v1/streams/my-token")
        await page.open(network)
        await page.see("#streams bdi", ["my-token"])
        network.cut()
        await page.click("#start")
        await page.see("#notices", "The server cannot be reached")
        await page.see("#start", "Start microphone")
        network.mend()
        await page.see(".notice", [])

        await page.click("#start")
        await page.see("#notices", "The server is full")
        await page.type("#stream", *CLEAR, "my-token", Keys.ENTER)
        await page.see("#notices", "The stream my-token is in use")
        assert await page.all("#token") == []
        await other.finish()
        await page.see(".notice", [])


async def test_a_full_archive_is_told_until_it_clears_and_loses_no_result(page, server, monkeypatch, tmp_path):
    (recording := tmp_path / "talk.flac").write_bytes(flac((1, 0, 2), (2, 2, 4)))
    await page.open(server)
    with monkeypatch.context() as full:
        full.setattr(database, "DISK_RESERVE_BYTES", 1 << 60)
        await page.drop(recording)
        await page.click('.notice[data-key="upload"] .act')
        assert list(Meeting.from_json(await page.saved("talk.json")).labels) == ["S1", "S2"]
        await page.see('.notice[data-key="archive"]', "no room left")
    await page.see('.notice[data-key="archive"]', [])


async def test_a_withdrawn_permission_is_not_called_an_unplugged_microphone(page, server):
    await page.open(server)
    await page.permit_microphone("granted")
    await page.run(MUTE)
    await page.start()
    await page.see("#empty", "Nobody has spoken yet")
    await page.permit_microphone("denied")
    await page.see("#notices", "no longer lets this page use the microphone")
    await page.see("#status", "Not listening")
    await page.permit_microphone("granted")
    await page.see(".notice", [])

    await page.start()
    await page.run("microphone.dispatchEvent(new Event('ended'))")
    await page.see("#notices", "unplugged")


async def test_a_wrong_token_is_refused_and_spaces_around_the_right_one_do_not_count(page):
    async with serving(token="a+b é") as server:
        await page.open(server)
        await page.see("#notices", "needs its token")
        await page.type("#token", "wrong")
        await page.click("#start")
        await page.see("#notices", "Refused")
        await page.type("#token", *CLEAR, "a+b é ", Keys.ENTER)
        await page.see("#status", "Listening")
        await page.see("#streams", "this page")
        assert "token" not in await page.text("#notices")
        await page.stop()


async def test_a_reload_keeps_the_stream_the_token_and_the_meeting(page):
    async with serving(token="T+1") as server:
        await page.open(server, "/?stream=a#token=T+1")
        await page.reload()
        assert await page.run("return location.search + location.hash") == "?stream=a"
        await page.click("#record")
        await page.start()
        assert list(server.service.streams) == ["a"]
        await page.see_lanes(3)
        await page.reload()
        await page.see_lanes(3)
        await until(lambda: not server.service.streams)
        await page.click("#play")
        await page.see("#position", "0:01 /")


async def test_skipped_audio_is_told_in_words(page, stalled):
    async with serving(max_lag=0.5) as server:
        await page.open(server, "/?stream=desk")
        await page.start()
        stream = server.service.streams["desk"].stream
        with stalled():
            received_s = stream.received
            await until(lambda: stream.received > received_s + 2.5)
        await page.see("#gaps", "the server was too busy and skipped it")
        await page.stop()


async def test_a_streams_warning_goes_when_it_clears_and_sample_rates_are_not_mentioned(page, server):
    room = await server.connect("/v1/streams/room")
    await room.read("stream_started")
    await page.open(server, "/?stream=room")
    await page.see("#status", ["Watching room"])
    stream = server.service.streams["room"].stream
    stream.publish(StreamWarning(code="no_signal", message="The microphone is muted."))
    stream.publish(StreamWarning(code="pace", message="Check the sample rate."))
    await room.play(bytes(96_000))
    await page.see("#clock", "0:02")
    assert await page.all(".notice p") == ["The microphone is muted."]
    await room.play(tones((1, 0, 3)))
    await page.see(".notice", [])


async def test_the_keyboard_reaches_everything_and_keeps_its_focus(page, known_tones):
    async def tab_to(label):
        for _ in range(40):
            await page.press(Keys.TAB)
            if await page.run(FOCUS) == label:
                return
        pytest.fail(f"Tab never reaches {label}")

    async with serving(voices=known_tones) as server:
        await page.open(server)
        await tab_to("start")
        await page.press(Keys.ENTER)
        await page.see_lanes(3)
        assert await page.run(FOCUS) == "start"
        await tab_to("stream")
        await page.press(Keys.ENTER)  # This must not stop the meeting.
        await tab_to("Name of S2")
        await page.press("x", Keys.ESCAPE, "Bo", Keys.TAB)
        await page.see(":focus", ["Remember Bo (S2)"], "ariaLabel")
        assert await page.all(".merge", "ariaLabel") == ["Merge S1", "Merge Bo (S2)", "Merge S3"]
        await page.press(Keys.TAB, Keys.ENTER, Keys.TAB, Keys.ENTER)
        await page.see_names("Bo", "")
        assert await page.run(FOCUS) == "timeline"
        await page.type("#start", Keys.SPACE)
        await page.see("#status", "Not listening")
        assert await page.run(FOCUS) == "start"

        await page.open(server, f"/?meeting={await add_meeting(server, TALK)}")
        await page.type(lane("S3", "canvas"), Keys.RIGHT)
        await page.see("#selection", ["S3, 0:06 to 0:09"])
        await tab_to("transcript")
        await page.type("#transcript", Keys.DOWN, Keys.DOWN, Keys.SHIFT, Keys.RIGHT, Keys.NULL)
        await page.see("#selection", ["“word3 word4”"])
        await page.press(Keys.TAB, Keys.ENTER, Keys.TAB, Keys.ENTER)
        await page.see(".words", lambda texts: texts[1] == "word5")


async def test_a_phone_has_large_buttons_and_does_not_scroll_sideways(page, known_tones, tmp_path):
    (recording := tmp_path / "talk.flac").write_bytes(flac((1, 0, 9)))
    async with serving(voices=known_tones) as server:
        room = await server.connect(f"/v1/streams/{'w' * 64}")
        await room.read("stream_started")
        id = await add_meeting(server, Meeting(9, TALK.turns, {"S1": "W" * 200}, TALK.words), "W" * 200)
        await page.open(server, f"/?meeting={id}")
        await page.attach(recording)
        await page.click(word(2, 1))
        for size in [(375, 667), (320, 568)]:
            await page.resize(*size)
            for top in (0, 10_000):
                await page.run("scrollTo(0, arguments[0])", top)
                assert await page.run(IN_SIGHT, "#status")
                assert await page.run(IN_SIGHT, "#start")
            assert await page.run(TOO_WIDE_BY) == 0
            assert min(await page.all("button, select, label", "offsetHeight")) >= 44

        (export := tmp_path / "export.html").write_bytes(TALK.render("html"))
        await asyncio.to_thread(page.browser.get, export.as_uri())
        assert min(await page.all("td[dir]", "offsetWidth")) > 0.8 * 320
        assert await page.run(TOO_WIDE_BY) == 0
