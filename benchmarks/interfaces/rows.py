"""Each command, route and Python call that takes a recording or a meeting, as a row of the table.

A row's `start` is a context manager. It gives the function that does the work on one `Input`.
"""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import httpx
import soundfile
from websockets.asyncio.client import connect

import streamseg
from benchmarks.load import server
from tests.support import STREAMSEG

CHUNK_SAMPLES = 1600


class Row(NamedTuple):
    start: Callable
    every_format: bool = True
    """This is false for a row that reads samples or a meeting rather than a media file."""
    transcribes: bool = False
    too_short: bool = False
    """This says whether the row rightly refuses the shortest inputs."""
    starts_each_time: bool = False


class Refused(Exception):
    pass


def command(arguments, **traits):
    """`arguments` may name the fields of an `Input`, as `{0.talk}`."""

    def work(given):
        words = [word.format(given) for word in arguments.split()]
        done = subprocess.run([*STREAMSEG, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            raise Refused(done.stderr[-300:])

    return call(work, starts_each_time=True, **traits)


def route(work, **traits):
    """`work(http, given)` is timed against a server of its own."""

    @contextlib.contextmanager
    def start():
        flags = {"asr_model": os.environ["STREAMSEG_ASR_MODEL"]} if traits.get("transcribes") else {}
        with server(flags, 1, 1, Path("serve.log").absolute()) as (_, url):
            hooks = {"response": [_check]}
            with httpx.Client(base_url=f"http{url[2:]}", timeout=None, trust_env=False, event_hooks=hooks) as http:
                yield lambda given: work(http, given)

    return Row(start, **traits)


def upload(method, path, field, **traits):
    return route(lambda http, given: http.request(method, path, content=getattr(given, field).read_bytes()), **traits)


def call(work, **traits):
    return Row(lambda: contextlib.nullcontext(work), **traits)


def _check(response):
    if response.is_error:
        raise Refused(response.read().decode()[:300])


def _transcription_form(http, given):
    form = {"response_format": "diarized_json"}
    http.post("/v1/audio/transcriptions", data=form, files={"file": given.talk.read_bytes()})


def _use_archive(http, given):
    path = f"/v1/meetings/{http.post('/v1/meetings', content=given.meeting.read_bytes()).json()['id']}"
    http.get("/v1/meetings?q=word1")
    http.patch(path, json={"edits": [{"op": "rename", "speaker": "S1", "name": "Ada"}]})
    http.get(f"{path}?format=vtt")
    http.delete(path)


def _chunks(given):
    samples = soundfile.read(given.talk, dtype="int16")[0]
    return (samples[at : at + CHUNK_SAMPLES] for at in range(0, len(samples), CHUNK_SAMPLES))


def _send_samples(http, given):
    async def send(socket):
        for chunk in _chunks(given):
            await socket.send(chunk.tobytes())
        await socket.send(b"")

    async def converse():
        url = f"ws://{http.base_url.netloc.decode()}/v1/streams/timed"
        async with connect(url, ping_interval=None, proxy=None) as socket, asyncio.TaskGroup() as tasks:
            tasks.create_task(send(socket))
            async for _ in socket:
                pass

    asyncio.run(converse())


def _feed_diarizer(given):
    with streamseg.Diarizer(rate=16000) as diarizer:
        for chunk in _chunks(given):
            diarizer.feed(chunk)
        diarizer.finish()


@contextlib.contextmanager
def _listening_engine():
    async def listen(given):
        async for _ in engine.listen(given.talk):
            pass

    with asyncio.Runner() as runner:
        engine = runner.run(streamseg.Engine().__aenter__())
        yield lambda given: runner.run(listen(given))
        runner.run(engine.__aexit__())


def _convert_meeting(given):
    streamseg.Meeting.load(given.meeting).save("meeting.vtt")


ROWS = {
    "`diarize --transcribe`": command("diarize {0.talk} --transcribe", transcribes=True),
    "`captions`": command("captions {0.talk}", transcribes=True),
    "`POST /v1/listen`": upload("POST", "/v1/listen?diarize=true", "talk", transcribes=True),
    "`POST /v1/audio/transcriptions`": route(_transcription_form, transcribes=True),
    "`run`": command("run {0.talk}"),
    "`captions --words`": command("captions {0.talk} --words {0.words}"),
    "`diarize`": command("diarize {0.talk}"),
    "`enroll`": command("enroll Ada {0.solo}", too_short=True),
    "`identify`": command("identify {0.solo}", too_short=True),
    "`export`": command("export {0.meeting} --format html", every_format=False),
    "`WS /v1/streams`": route(_send_samples, every_format=False),
    "`POST /v1/diarize`": upload("POST", "/v1/diarize", "talk"),
    "`PUT /v1/voices`": upload("PUT", "/v1/voices/Ada", "solo", too_short=True),
    "`POST /v1/identify`": upload("POST", "/v1/identify", "solo", too_short=True),
    "`POST /v1/export`": upload("POST", "/v1/export?format=html", "meeting", every_format=False),
    "`/v1/meetings`: add, search, edit, read, delete": route(_use_archive, every_format=False),
    "`Engine.listen()`": Row(_listening_engine),
    "`Diarizer.feed()`": call(_feed_diarizer, every_format=False),
    "`diarize()`": call(lambda given: streamseg.diarize(given.talk)),
    "`identify()`": call(lambda given: streamseg.identify(given.solo), too_short=True),
    "`embed()`": call(lambda given: streamseg.embed(given.solo), too_short=True),
    "`Meeting.load()`, `save()`": call(_convert_meeting, every_format=False),
}
