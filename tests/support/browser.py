"""Chromium with a recording as its microphone, the server's page in it, and a network that can fail."""

import asyncio
import contextlib
import os
import wave
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from streamseg import Meeting
from tests.support import program
from tests.support.server import WAIT_S, tones, until

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--kiosk",  # This flag and the next keep the browser from drawing its own toolbars.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,BackForwardCache",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
    "--auto-accept-camera-and-microphone-capture",
    "--auto-select-tab-capture-source-by-title=The call",
    "--autoplay-policy=no-user-gesture-required",
    "--force-prefers-reduced-motion",  # The page then draws only four times a second.
]
CLEAR = (Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE)
FORGET = "sessionStorage.clear(); Storage.prototype.setItem = () => {};"
SEEN = """
const [selector, property] = arguments;
const shown = [...document.querySelectorAll(selector)].filter((node) => node.checkVisibility());
return shown.map((node) => node[property]);
"""
PAINTED = """
const canvas = document.querySelector(arguments[0]);
const row = canvas.getContext("2d").getImageData(0, canvas.height / 2, canvas.width, 1).data;
return row.filter((value, i) => i % 4 === 3 && value === 255).length / canvas.width;
"""
DROP = """
const input = document.querySelector("#spare"), dataTransfer = new DataTransfer();
for (const file of input.files) dataTransfer.items.add(file);
input.remove();
document.querySelector("main").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
"""


def three_voices():
    """They talk at once, so that each soon has a lane."""
    return tones((1, 0, 30), (2, 0.4, 30), (3, 0.8, 30))


@contextlib.contextmanager
def chromium(folder, microphone=b""):
    """`microphone` is s16le at 16 kHz. It plays in a loop."""
    with wave.open(str(folder / "microphone.wav"), "wb") as recording:
        recording.setparams((1, 2, 16000, 0, "NONE", ""))
        recording.writeframes(microphone)
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    flags = [*FLAGS, f"--user-data-dir={folder}/profile", f"--use-file-for-fake-audio-capture={folder}/microphone.wav"]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
            browser.set_script_timeout(WAIT_S)
            yield browser


@contextlib.contextmanager
def fresh_page(browser, downloads):
    """A `Page` that leaves nothing behind. Its scripts must raise no error and break no policy."""
    ours = browser.current_window_handle
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)})
    try:
        yield Page(browser, downloads)
    finally:
        for handle in set(browser.window_handles) - {ours}:
            browser.switch_to.window(handle)
            browser.close()
        browser.switch_to.window(ours)
        if browser.current_url.startswith("http"):
            browser.execute_script(FORGET)
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        browser.execute_cdp_cmd("Browser.resetPermissions", {})
        browser.get("about:blank")
        errors = [entry["message"] for entry in browser.get_log("browser") if entry["source"] != "network"]
    assert errors == []


class Page:
    """What a user does and sees. The browser is driven from a thread, as the server runs on the test's loop."""

    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, Path(downloads)

    async def open(self, server, address="/"):
        await asyncio.to_thread(self.browser.get, f"http://127.0.0.1:{server.port}{address}")

    async def reload(self):
        await asyncio.to_thread(self.browser.refresh)

    async def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        await asyncio.to_thread(self.browser.execute_cdp_cmd, "Emulation.setDeviceMetricsOverride", metrics)

    async def run(self, script, *arguments):
        return await asyncio.to_thread(self.browser.execute_script, script, *arguments)

    async def all(self, selector, property="textContent"):
        """A property of each visible element."""
        return await self.run(SEEN, selector, property)

    async def text(self, selector):
        return " ".join(await self.all(selector))

    async def see(self, selector, expected="", property="textContent"):
        """Wait for a visible element that contains a text, for exactly a list, or for a function to accept the list."""
        deadline = asyncio.get_running_loop().time() + WAIT_S
        while True:
            found = await self.all(selector, property)
            if isinstance(expected, str):
                if any(expected in each for each in found):
                    return found
            elif expected(found) if callable(expected) else found == expected:
                return found
            assert asyncio.get_running_loop().time() < deadline, (selector, found, await self.text("header"))
            await asyncio.sleep(0.15)

    async def see_lanes(self, count, talk_s=1):
        """Wait until so many speakers have each talked for this long."""
        await self.see(".lane .time", lambda times: len(times) == count and min(times) >= clock(talk_s))

    async def see_names(self, *names):
        await self.see(".lane input", list(names), "value")

    async def click(self, selector):
        await self._on(selector, lambda element: element.click())

    async def answer(self, value):
        await self.click(f'#answers [value="{value}"]')

    async def click_at(self, selector, share):
        """Click so far along an element's width."""

        def click(element):
            pointer = ActionChains(self.browser, duration=0)
            pointer.move_to_element_with_offset(element, (share - 0.5) * element.size["width"], 0).click().perform()

        await self._on(selector, click)

    async def drag(self, first, last):
        """Select with the mouse, from the middle of one element to that of another."""

        def drag(element):
            end = self.browser.find_element("css selector", last)
            ActionChains(self.browser, duration=0).drag_and_drop(element, end).perform()

        await self._on(first, drag)

    async def painted(self, speaker):
        """The share of a lane's width that shows final speech."""
        return await self.run(PAINTED, lane(speaker, "canvas"))

    async def permit_microphone(self, setting):
        await asyncio.to_thread(self.browser.set_permissions, "microphone", setting)

    async def attach(self, recording):
        """WebDriver cannot work a file dialog, so it is kept shut and the file goes to its input."""
        await self.run("document.querySelector('#file').click = () => {}")
        await self.click("#attach")
        await asyncio.to_thread(lambda: self.browser.find_element("id", "file").send_keys(str(recording)))

    async def type(self, selector, *keys):
        await self._on(selector, lambda element: element.send_keys(*keys))

    async def press(self, *keys):
        """Keys for whatever has the focus."""
        await asyncio.to_thread(ActionChains(self.browser, duration=0).send_keys(*keys).perform)

    async def start(self):
        await self.click("#start")
        await self.see("#status", "Listening")

    async def stop(self):
        await self.click("#start")
        await self.see("#status", "Not listening")

    async def drop(self, *paths):
        """WebDriver cannot drag from the desktop, so the files come through an input and the event is made here."""
        await self.run("document.body.insertAdjacentHTML('beforeend', '<input id=spare type=file multiple>')")
        await self.type("#spare", "\n".join(map(str, paths)))
        await self.run(DROP)

    async def download(self, format, name):
        """The bytes of the file that the browser saves under `name`."""
        await self._on("#format", lambda element: Select(element).select_by_value(format))
        await self.click("#download")
        return await self.saved(name)

    async def saved(self, name):
        path = self.downloads / name
        await until(lambda: path.exists() and path.stat().st_size)
        data = path.read_bytes()
        path.unlink()
        return data

    async def _on(self, selector, act):
        await self.see(selector)

        def in_view():
            element = self.browser.find_element("css selector", selector)
            self.browser.execute_script("arguments[0].scrollIntoView({ block: 'nearest' })", element)
            act(element)

        await asyncio.to_thread(in_view)


def clock(seconds):
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


def lane(speaker, part="input"):
    return f'.lane[data-key="{speaker}"] {part}'


def word(paragraph, place):
    """Both count from 1."""
    return f"#transcript p:nth-child({paragraph}) .words span:nth-child({place})"


async def add_meeting(server, meeting, title="", started=""):
    reply = await server.request("POST", f"/v1/meetings?title={title}&started={started}", meeting.to_json())
    return reply.json()["id"]


async def stored_meeting(server, id):
    return Meeting.from_json((await server.get(f"/v1/meetings/{id}")).content)


class Network:
    """A port that leads to a server. It can `stall`, which closes nothing, or be `cut`, until it is mended."""

    def __init__(self, server):
        self._server, self._flowing, self._cut, self._writers = server, asyncio.Event(), False, []

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.mend()
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self._flowing.set()
        self.cut()

    def stall(self):
        self._flowing.clear()

    def cut(self):
        self._cut = True
        while self._writers:
            self._writers.pop().transport.abort()

    def mend(self):
        self._cut = False
        self._flowing.set()

    async def _connect(self, reader, writer):
        if self._cut:
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._server.port)
        self._writers += [writer, far_writer]
        with contextlib.suppress(asyncio.CancelledError):  # Otherwise asyncio would log it.
            await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))

    async def _carry(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                await self._flowing.wait()
                if writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()
