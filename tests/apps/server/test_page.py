"""The page in Chromium, with a recording as the microphone."""

import asyncio
import os
import wave

import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import WebDriverWait

from tests.support import program
from tests.support.server import WAIT_S, of_type, pcm, serving

NAME = '<img src=x onerror="document.title=1"> & Zoë'
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync --disable-dev-shm-usage --no-proxy-server --use-fake-device-for-media-stream "
    "--use-fake-ui-for-media-stream"
)
KEEP_SOCKETS = """
window.sockets = [];
window.WebSocket = class extends WebSocket { constructor(url) { super(url); sockets.push(this); } };
"""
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
PAINTED = """
const canvas = document.querySelector(".lane canvas");
const row = canvas.getContext("2d").getImageData(0, canvas.height / 2, canvas.width, 1).data;
return row.filter((value, i) => i % 4 === 3 && value === 255).length;
"""


@pytest.fixture
def browser(tmp_path, monkeypatch):
    monkeypatch.setenv("SE_OFFLINE", "true")
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    with wave.open(str(tmp_path / "microphone.wav"), "wb") as recording:
        recording.setparams((1, 2, 16000, 0, "NONE", ""))
        recording.writeframes(pcm(11, 30))
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    flags = [*FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += [f"--user-data-dir={tmp_path}/profile", f"--use-file-for-fake-audio-capture={tmp_path}/microphone.wav"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    for flag in flags:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


async def test_the_page_streams_draws_renames_and_resumes(models, browser):
    def find(selector):
        return browser.find_element("css selector", selector)

    async def do(action):
        return await asyncio.to_thread(action)

    async def see(condition):
        await do(lambda: WebDriverWait(browser, WAIT_S).until(lambda _: condition()))

    async with serving(token="a+b", hop=0.5, max_speakers=1, max_lag=60) as server:
        watcher = await server.watch("token=a+b")
        origin = f"http://127.0.0.1:{server.port}"
        await do(lambda: browser.get(f"{origin}/?stream=desk"))
        await do(lambda: browser.execute_script(KEEP_SOCKETS))
        await do(lambda: find("#start").click())
        await see(lambda: "token" in find("#notice").text)
        await do(lambda: find("#token").send_keys("a+b", Keys.ENTER))

        await see(lambda: find(".lane .time").text not in ("", "0:00") and find("#floor").text == "S1")
        assert await do(lambda: browser.execute_script(PAINTED)) > 3
        await do(lambda: find(".lane input").send_keys(NAME, Keys.ENTER))
        assert (await watcher.read("speaker_named"))["name"] == NAME
        await see(lambda: find("#floor").text == NAME)
        assert await do(lambda: (browser.title, browser.find_elements("css selector", "main img"))) == ("streamseg", [])

        await do(lambda: browser.execute_script("sockets.at(-1).close(4000)"))
        await watcher.read("gap")
        await see(lambda: "Listening" in find("#status").text)
        await do(lambda: find("#start").click())
        end = await watcher.read("stream_ended")
        await see(lambda: find("#status").text == "Not listening")
        assert await do(lambda: find(".lane .time").text) == f"0:{int(end['talk_time']['S1']):02}"
        assert await do(lambda: find(".lane input").get_property("value")) == NAME

    assert (end["stream"], end["reason"], len(of_type(watcher.events, "stream_started"))) == ("desk", "end", 1)
    requests = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert {request.rsplit("/", 1)[0] for request in requests} == {f"{origin}/page"}
    assert browser.get_log("browser") == []


async def test_a_browsers_own_recorder_is_heard_while_it_records(browser):
    async with serving(hop=0.5) as server:
        await asyncio.to_thread(browser.get, f"http://127.0.0.1:{server.port}/")
        browser.set_script_timeout(WAIT_S)
        events = await asyncio.to_thread(browser.execute_async_script, RECORD)
    assert (events[-1]["reason"], of_type(events, "warning")) == ("end", [])
    assert of_type(events, "turn_ended")
