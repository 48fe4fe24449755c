"""`streamseg serve` as a supervisor and a broker see it."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from tests.support import ROOT, STREAMSEG, free_port
from tests.support.broker import Broker
from tests.support.server import daemon, of_type, pcm, serving, silence, until

FAULTY = """
import sys, streamseg
from streamseg.apps.cli.main import main
from streamseg.backends.cpu.backend import CpuBackend

def score(self, writes, windows):
    if any(window.end > 40_000 for window in windows):
        raise streamseg.DeviceError("The card has fallen off the bus.")
    return healthy(self, writes, windows)

healthy, CpuBackend.score = CpuBackend.score, score
sys.exit(main())
"""


async def test_sigterm_ends_every_stream_for_every_reader(tmp_path):
    with Broker(tmp_path) as broker:
        flags = "--embedder", "none", "--hop", "0.5", "--mqtt", broker.url, "--node", "gpu1"
        async with broker.listen() as inbox, daemon(tmp_path, *flags, STREAMSEG_TOKEN="hunter2") as server:
            watcher = await server.watch("token=hunter2")
            talking, away = [await server.connect(f"/v1/streams/{name}?token=hunter2") for name in ("talking", "away")]
            call = await server.connect("/v1/twilio?token=hunter2")
            await call.send({"event": "start", "start": {"callSid": "CA1"}})
            key = (await away.read())["resume"]
            away.drop()
            await talking.play(pcm(11, 13))
            await talking.read("turn_started")
            assert (await server.get("/v1/streams?token=hunter2")).status_code == 200
            with socket.create_connection(("127.0.0.1", server.port)) as stalled:
                stalled.sendall(b"GET /healthz HTTP/1.1\r\n")
                server.process.send_signal(signal.SIGTERM)
                assert await server.process.wait() == 0
            events = await talking.rest()
            await inbox.until(lambda: inbox.payloads("streamseg/status/gpu1")[-1:] == [b"offline"])
            for seen in (await watcher.rest(), inbox.events("streamseg/+/events")):
                ends = {end["stream"]: end["reason"] for end in of_type(seen, "stream_ended")}
                assert ends == dict.fromkeys(["talking", "away", "CA1-inbound"], "shutdown")
                assert key not in json.dumps(seen)
    assert (events[-1]["duration"], talking.closed_with[0], watcher.closed_with[0]) == (2, 1000, 1001)
    assert len(of_type(events, "turn_ended")) == len(of_type(events, "turn_started"))
    for secret in ("hunter2", key, "Traceback"):
        assert secret not in server.log()


async def test_after_a_device_fault_health_fails_and_the_process_exits_with_1(models, tmp_path):
    async def health():
        statuses = set()
        with contextlib.suppress(httpx.TransportError):
            async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as http:
                while True:
                    response = await http.get(f"http://127.0.0.1:{server.port}/healthz")
                    statuses.add((response.status_code, response.json()["status"]))
                    await asyncio.sleep(0.02)
        return statuses

    async with daemon(tmp_path, "--embedder", "none", command=[sys.executable, "-c", FAULTY]) as server:
        client = await server.connect("/v1/streams/room?hop=0.5")
        checks = asyncio.create_task(health())
        await client.play(pcm(11, 13))
        await client.read("turn_started")
        await client.send(pcm(13, 14))
        events = await client.rest()
        assert await checks == {(200, "ok"), (503, "failed")}
        assert await server.process.wait() == 1
    assert [event["type"] for event in events[-3:]] == ["warning", "turn_ended", "stream_ended"]
    assert (events[-1]["reason"], client.closed_with[0]) == ("error", 1011)
    assert "fallen off the bus" in server.log()
    assert "Traceback" not in server.log()


@pytest.mark.parametrize(("asked", "embedder"), [("auto", "campplus"), ("builtin", "builtin"), ("none", "none")])
async def test_health_and_each_stream_name_the_embedder(models, asked, embedder):
    async with serving(embedder=asked) as server:
        idle = {
            "overloaded": False,
            "at_capacity": False,
            "streams_behind": 0,
            "captions_late": 0,
            "archive_full": False,
        }
        assert (await server.get("/healthz")).json() == {
            "status": "ok",
            "embedder": embedder,
            "transcribes": False,
        } | idle
        assert (await server.stream("room", b""))[0]["embedder"] == embedder


def test_under_the_systemd_unit_every_cache_is_in_the_folder_that_can_be_written():
    unit = (ROOT / "docs/streamseg.service").read_text()
    given = dict(pair.split("=") for line in re.findall(r"(?m)^Environment=(.*)", unit) for pair in line.split())
    program = """
from huggingface_hub.constants import HF_HUB_CACHE, HF_XET_CACHE
from streamseg import jit
from streamseg.models.catalogue import cache_folder
print(HF_HUB_CACHE, HF_XET_CACHE, jit.cache_folder(cache_folder()), cache_folder())
"""
    folders = subprocess.run([sys.executable, "-c", program], env=given, capture_output=True, text=True).stdout.split()
    writable = "/var/cache/" + re.search(r"(?m)^CacheDirectory=(.*)", unit)[1] + "/"
    assert [folder[: len(writable)] for folder in folders] == [writable] * 4


def test_a_port_in_use_is_bad_usage(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*STREAMSEG, "serve", "--port", str(taken.getsockname()[1])]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n"), "--port" in result.stderr) == (2, 1, True)


async def test_a_broker_restart_loses_no_turn_and_holds_up_no_stream(tmp_path):
    audio = pcm(6.5, 10.5)  # This comes first, because failing while the broker is down would log undelivered events.
    with Broker(tmp_path, persistent=True) as broker:
        async with serving(mqtt=broker.url, hop=0.5) as server:
            async with broker.listen("streamseg/#", session="reader") as before:
                client = await server.connect("/v1/streams/room")
                await before.until(lambda: before.events("streamseg/room/events"))
            await asyncio.to_thread(broker.stop)
            await client.play(audio)
            events = await client.finish()
            await asyncio.to_thread(broker.start)
            async with broker.listen("streamseg/#", session="reader") as after:
                await after.until(lambda: of_type(after.events("streamseg/room/events"), "stream_ended"))
    turns = "turn_started", "turn_ended"
    assert of_type(after.events("streamseg/room/events"), *turns) == of_type(events, *turns) != []


async def test_a_configured_source_is_awaited_and_reconnected_in_one_run(models, caplog):
    port, connections = free_port(), asyncio.Queue()
    table = {"name": "lobby", "source": f"tcp://127.0.0.1:{port}", "encoding": "s16le", "hop": 0.5}
    async with serving(sources=[table]) as server:
        watcher = await server.watch("stream=lobby")
        assert "in use" in (await server.refusal("/v1/streams/lobby"))[1]
        await until(lambda: server.service.streams["lobby"].stream.state.seq > 0)  # It has warned that it is down.
        async with await asyncio.start_server(lambda _, writer: connections.put_nowait(writer), "127.0.0.1", port):
            for audio in (pcm(11, 13), pcm(13, 14) + silence(0.5)):
                with contextlib.closing(await connections.get()) as writer:
                    writer.write(audio)
                    await watcher.read("turn_started")
    (gap,) = of_type(watcher.events, "gap")
    assert (gap["start"], gap["reason"]) == (pytest.approx(2, abs=0.02), "source_lost")
    assert gap["end"] > 2.05
    assert "Source lobby: No audio" in caplog.text
    assert "Source lobby: Lost" in caplog.text
    assert len({event["run"] for event in watcher.events}) == 1


async def test_the_client_in_the_manual_prints_turns(server, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/routes.md").read_text(), re.DOTALL)
    (tmp_path / "talk.raw").write_bytes(pcm(11, 12))
    arguments = code, f"ws://127.0.0.1:{server.port}", tmp_path / "talk.raw"
    client = await asyncio.create_subprocess_exec(
        sys.executable, "-c", *arguments, stdout=subprocess.PIPE, env=os.environ | {"no_proxy": "127.0.0.1"}
    )
    output, _ = await client.communicate()
    assert (client.returncode, output.split()[0]) == (0, b"S1")
