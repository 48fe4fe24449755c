"""A real server on loopback, in this process or in one of its own, and a client for it."""

import asyncio
import contextlib
import io
import json
import os
import re
import subprocess

import httpx
import numpy as np
import soundfile
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from streamseg import load_settings
from streamseg.apps.server.process.daemon import listening
from tests.support import STREAMSEG, program, speech
from tests.support.scripted_pipeline import voices

WAIT_S = 120


def pcm(start_s=6.5, end_s=10.5):
    """Speech as s16le at 16 kHz."""
    return _s16le(speech(start_s=start_s, end_s=end_s))


def tones(*turns):
    """The scripted pipeline's `voices`, as s16le at 16 kHz."""
    return _s16le(voices(*turns))


def flac(*turns):
    soundfile.write(file := io.BytesIO(), voices(*turns), 16000, format="FLAC")
    return file.getvalue()


def _s16le(audio):
    return np.round(audio * 32767).astype("<i2").tobytes()


def silence(seconds):
    """Costs the networks nothing."""
    return bytes(2 * round(seconds * 16000))


def transcode(audio, *options):
    source = ["-f", "s16le", "-ar", "16000", "-i", "-"]
    command = [program("ffmpeg"), "-v", "error", *source, *options, "-"]
    return subprocess.run(command, input=audio, capture_output=True, check=True).stdout


def of_type(events, *types):
    return [event for event in events if event["type"] in types]


def content(events):
    """Events without what differs between two runs on the same audio."""
    return [{k: v for k, v in event.items() if k not in ("stream", "run", "time", "resume")} for event in events]


async def until(condition):
    async with asyncio.timeout(WAIT_S):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result


class Client:
    """A WebSocket that keeps the events that it has read."""

    def __init__(self, socket):
        self.socket = socket
        self.events = []

    @property
    def closed_with(self):
        return self.socket.close_code, self.socket.close_reason

    async def send(self, *messages):
        for message in messages:
            await self.socket.send(json.dumps(message) if isinstance(message, dict) else message)

    async def play(self, audio, size=3200):
        await self.send(*(audio[start : start + size] for start in range(0, len(audio), size)))

    async def read(self, type=None, where=lambda event: True):
        """Read up to the next event of this type, and return it."""
        async with asyncio.timeout(WAIT_S):
            while True:
                self.events.append(event := json.loads(await self.socket.recv()))
                if type in (None, event["type"]) and where(event):
                    return event

    async def rest(self):
        """Read until the server closes, and return all events."""
        with contextlib.suppress(ConnectionClosed):
            await self.read(where=lambda event: False)
        return self.events

    async def finish(self):
        await self.send(b"")
        return await self.rest()

    def drop(self):
        self.socket.transport.abort()


class Server:
    def __init__(self, port, service=None):
        self.port, self.service = port, service
        self.clients = []

    async def connect(self, path, **options):
        url = f"{'wss' if 'ssl' in options else 'ws'}://127.0.0.1:{self.port}{path}"
        options = {"proxy": None, "ping_interval": None, "open_timeout": WAIT_S, "max_queue": None, **options}
        self.clients.append(client := Client(await connect(url, **options)))
        return client

    async def stream(self, name, audio, query="", size=3200):
        """All events of a stream that sends `audio` and ends."""
        client = await self.connect(f"/v1/streams/{name}?{query}")
        await client.play(audio, size)
        return await client.finish()

    async def refusal(self, path, **options):
        """The close code and reason that a client gets instead of any event."""
        client = await self.connect(path, **options)
        assert await client.rest() == []
        return client.closed_with

    async def watch(self, query=""):
        """A subscriber that is sure to be subscribed: the server has answered a message of its."""
        client = await self.connect(f"/v1/events?{query}")
        await client.send({"type": "hello"})
        client.events.remove(await client.read("warning", lambda event: event["code"] == "bad_message"))
        return client

    async def get(self, path, **headers):
        return await self.request("GET", path, **headers)

    async def request(self, method, path, body=None, **headers):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=WAIT_S) as http:
            return await http.request(method, f"http://127.0.0.1:{self.port}{path}", content=body, headers=headers)

    async def metric(self, name):
        match = re.search(rf"^{re.escape(name)} (\S+)$", (await self.get("/metrics")).text, re.MULTILINE)
        return match and float(match[1])

    def drop_clients(self):
        for client in self.clients:
            client.drop()


@contextlib.asynccontextmanager
async def serving(**settings):
    """A server on this loop, without voiceprints unless they are asked for."""
    async with listening(load_settings(**{"port": 0, "embedder": "none", **settings})) as service:
        server = Server(service.settings.port, service)
        try:
            yield server
        finally:
            server.drop_clients()


@contextlib.asynccontextmanager
async def daemon(folder, *flags, command=STREAMSEG, **environment):
    """`streamseg serve` in a process, as `server.process`. `server.log()` is what it has written."""
    path = folder / "serve.log"
    with path.open("wb") as log:
        process = await asyncio.create_subprocess_exec(
            *command, "serve", "--port", "0", *flags, stdout=log, stderr=log, cwd=folder, env=os.environ | environment
        )
    server = Server(None)
    try:
        await until(lambda: process.returncode is not None or "Serving on" in path.read_text())
        assert process.returncode is None, path.read_text()
        server.port = int(re.search(r"Serving on \S+:(\d+)", path.read_text())[1])
        server.process, server.log = process, path.read_text
        yield server
    finally:
        server.drop_clients()
        if process.returncode is None:
            process.kill()
        await process.wait()
