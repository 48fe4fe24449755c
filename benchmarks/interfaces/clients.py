"""What live clients of each kind cost one server process, by its own metrics."""

import asyncio
import base64
import contextlib
import io
import json
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import httpx
import soundfile
import soxr
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.audio import as_pcm
from benchmarks.interfaces.inputs import encode, mux
from benchmarks.load import server
from benchmarks.load_socket import Socket
from streamseg.apps.server.process.daemon import tune_process
from tests.support.broker import Broker

WARM_UP_S = 3.0
TWILIO_START = {"event": "start", "start": {"tracks": ["inbound"]}}


class Client(NamedTuple):
    path: str
    packet_s: float
    messages: Callable
    """It is given 16 kHz speech and the number of packets, and returns them."""
    streams: int = 100
    transcribes: bool = False
    mqtt: bool = False


def _cut(data, count):
    return [data[len(data) * n // count : len(data) * (n + 1) // count] for n in range(count)]


def _pcm(rate):
    return lambda audio, count: _cut(as_pcm(soxr.resample(audio, 16_000, rate)).tobytes(), count)


def _webm(audio, count):
    mux(file := io.BytesIO(), "webm", *encode(audio, "libopus", "mono"), len(audio) / 16_000, live="1")
    return _cut(file.getvalue(), count)


def _twilio(audio, count):
    soundfile.write(file := io.BytesIO(), soxr.resample(audio, 16_000, 8000), 8000, "ULAW", format="RAW")
    media = [
        {"track": "inbound", "chunk": str(n), "timestamp": str(20 * n), "payload": base64.b64encode(part).decode()}
        for n, part in enumerate(_cut(file.getvalue(), count))
    ]
    return [json.dumps({"event": "media", "media": each}) for each in media]


CLIENTS = {
    "16 kHz, 100 ms": Client("/v1/streams/{}?live=1", 0.1, _pcm(16_000)),
    "48 kHz, 20 ms": Client("/v1/streams/{}?live=1&rate=48000", 0.02, _pcm(48_000)),
    "Opus in WebM, 100 ms": Client("/v1/streams/{}?live=1&encoding=container", 0.1, _webm),
    "Twilio, 20 ms": Client("/v1/twilio?", 0.02, _twilio),
    "Deepgram, 20 ms": Client("/v1/listen?encoding=linear16&sample_rate=16000", 0.02, _pcm(16_000), 4, True),
    "16 kHz, 100 ms, with MQTT": Client("/v1/streams/{}?live=1", 0.1, _pcm(16_000), 1000, mqtt=True),
}


def measure(name, audio, seconds, most_streams):
    """The streams, the server's CPU milliseconds for a second of one, its mean lag, and what was lost."""
    client = CLIENTS[name]
    streams, total_s = min(client.streams, most_streams), round(WARM_UP_S + seconds + 1)
    messages = client.messages(audio[: total_s * 16_000], round(total_s / client.packet_s))
    flags = {"hop": 0.25} | ({"asr_model": os.environ["STREAMSEG_ASR_MODEL"]} if client.transcribes else {})
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(Broker(Path.cwd())) if client.mqtt else None
        flags |= {"mqtt": broker.url} if broker else {}
        _, url = stack.enter_context(server(flags, streams, 1, Path("serve.log").absolute()))
        tune_process()
        change, lost = uvloop.run(_play(client, streams, messages, url, seconds, broker))
    return (
        streams,
        1000 * change["process_cpu_seconds_total"] / (streams * change["seconds"]),
        1000 * change["streamseg_lag_seconds_sum"] / change["streamseg_lag_seconds_count"],
        ", ".join(f"{count:.0f} {kind}" for kind, count in (+lost).items()) or "nothing",
    )


async def _play(client, streams, messages, url, seconds, broker):
    async def play(number):
        await asyncio.sleep(WARM_UP_S / 2 * number / streams)
        sockets.append(socket := Socket(lambda _: None))
        await socket.open(url + client.path.format(f"client-{number}"))
        if isinstance(messages[0], str):
            start = TWILIO_START["start"] | {"callSid": f"client-{number}"}
            socket.send(json.dumps(TWILIO_START | {"start": start}))
        began = time.monotonic()
        for count, message in enumerate(messages):
            await asyncio.sleep(began + count * client.packet_s - time.monotonic())
            socket.send(message)

    async def metrics():
        families = text_string_to_metric_families((await http.get(f"http{url[2:]}/metrics")).text)
        values = {sample.name: sample.value for family in families for sample in family.samples}
        return Counter(values | {"seconds": time.monotonic()})

    sockets = []
    listening = broker.listen("streamseg/client-0/frames") if broker else contextlib.nullcontext()
    async with httpx.AsyncClient(trust_env=False, timeout=None) as http, listening as inbox:
        playing = asyncio.gather(*map(play, range(streams)))
        await asyncio.sleep(WARM_UP_S)
        before = await metrics()
        await asyncio.sleep(seconds)
        (change := await metrics()).subtract(before)
        lost = Counter(f"closed with {socket.closed.result()!r}" for socket in sockets if socket.closed.done())
        lost.update(gaps=change["streamseg_gaps_total"], events=change["streamseg_dropped_events_total"])
        if inbox:  # The first stream's provisional frames show whether the broker is being kept up to date.
            provisional = sum(not event["final"] for event in inbox.events("#"))
            lost["provisional frames"] = (WARM_UP_S + seconds - 1) // 0.25 - provisional
        await playing
    return change, lost
