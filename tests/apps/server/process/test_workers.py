"""`--workers`: whichever process a connection lands on, the server behaves as one."""

import itertools
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from streamseg.apps.server.streams.connection import MAX_MESSAGE_BYTES
from streamseg.voices.file import Model, VoiceFile
from tests.support.model_files import SAFETENSORS
from tests.support.server import daemon, of_type, pcm, silence, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
FLAGS = "--workers", "2", "--embedder", "none", "--hop", "0.5"
TRIES = 16
"""The kernel picks a worker for each connection. So many of them reach both."""


@pytest.mark.slow
async def test_two_workers_keep_the_contract(tmp_path):
    names = [f"s{number}" for number in range(TRIES)]
    limits = "--max-streams", str(TRIES + 1), "--max-subscribers", "2"
    async with daemon(tmp_path, *FLAGS, *limits) as server:
        watcher, one = await server.connect("/v1/events"), await server.connect("/v1/events?stream=room")
        producers = [await server.connect(f"/v1/streams/{name}") for name in names]
        client = await server.connect("/v1/streams/room")
        for producer in producers:
            await producer.read("stream_started")
        key = (await client.read())["resume"]

        states = (await server.get("/v1/streams")).json()
        assert sorted(state["stream"] for state in states) == sorted([*names, "room"])
        assert len({state["node"] for state in states}) == 2
        for name in names:
            assert "in use" in (await server.refusal(f"/v1/streams/{name}"))[1]
        for path in itertools.islice(itertools.cycle(["/v1/streams/more", "/v1/events"]), TRIES):
            assert (await server.refusal(path))[0] == 1013
        assert await server.metric("streamseg_streams") == TRIES + 1
        assert await server.metric("streamseg_subscribers") == 2
        assert await server.metric('streamseg_refusals_total{cause="name"}') == TRIES

        for name in names:  # Each is answered by the worker that has the stream.
            await watcher.send({"type": "name", "stream": name, "speaker": "S7", "name": "Ada"})
            assert f"{name} has no speaker" in (await watcher.read("warning"))["message"]

        seen = client.events
        for _ in range(TRIES):
            await client.send(silence(0.6))
            await client.read("frames", lambda event: not event["final"])
            client.drop()
            client = await server.connect(f"/v1/streams/room?resume={key}&after={seen[-1]['seq']}")
            client.events = seen
            await client.read("gap")
        await client.send(pcm(11, 13))
        await client.read("turn_started")

        for worker in psutil.Process(server.process.pid).children():  # A terminal that is closed does this.
            worker.send_signal(signal.SIGHUP)
        server.process.send_signal(signal.SIGHUP)
        assert await server.process.wait() == 0
        await client.rest()
        assert (seen[-1]["reason"], client.closed_with[0], len(of_type(seen, "gap"))) == ("shutdown", 1000, TRIES)
        for kind in ("stream_started", "stream_ended"):
            assert sorted(event["stream"] for event in of_type(await watcher.rest(), kind)) == sorted([*names, "room"])
        assert of_type(await one.rest(), "gap", "turn_ended") == of_type(seen, "gap", "turn_ended")
    assert "Stream room ended" in server.log()
    assert "Traceback" not in server.log()
    assert key not in server.log()


@pytest.mark.slow
async def test_under_auto_all_workers_take_one_embedder_and_its_notices_come_once(models, tmp_path):
    (folder := tmp_path / "models").mkdir()
    (folder / SAFETENSORS.name).symlink_to(models / SAFETENSORS.name)
    VoiceFile(tmp_path / "voices").save(Model("campplus", "abc"), "Ann", [0.0] * 191 + [1.0], 5.0)
    environment = {"STREAMSEG_MODELS": str(folder), "STREAMSEG_VOICES": str(tmp_path / "voices")}
    async with daemon(tmp_path, "--workers", "2", **environment) as server:
        clients = [await server.connect(f"/v1/streams/s{number}") for number in range(TRIES)]
        assert {(await client.read())["embedder"] for client in clients} == {"builtin"}
        assert len({state["node"] for state in (await server.get("/v1/streams")).json()}) == 2
        idle = {
            "overloaded": False,
            "at_capacity": False,
            "streams_behind": 0,
            "captions_late": 0,
            "archive_full": False,
        }
        assert (await server.get("/healthz")).json() == {
            "status": "ok",
            "embedder": "builtin",
            "transcribes": False,
        } | idle
        await clients[0].play(pcm(11, 13))
        assert list((await clients[0].finish())[-1]["talk_time"]) == ["S1"]
    assert [server.log().count(notice) for notice in ("Using the built-in embedder", "without names")] == [1, 1]


@pytest.mark.slow
async def test_a_message_that_is_too_big_ends_a_resumed_stream_on_any_worker(tmp_path):
    async with daemon(tmp_path, *FLAGS) as server:
        for _ in range(TRIES):
            key = (await (await server.connect("/v1/streams/room")).read())["resume"]
            client = await server.connect(f"/v1/streams/room?resume={key}&after=0")
            await client.send(bytes(MAX_MESSAGE_BYTES + 1))
            assert ((await client.rest())[-1].get("reason"), client.closed_with[0]) == ("error", 1008)


@pytest.mark.parametrize("victim", ["worker", "parent"])
@pytest.mark.slow
async def test_when_one_process_is_killed_the_others_end_their_streams_and_go(tmp_path, victim):
    async with daemon(tmp_path, *FLAGS) as server:
        parent = psutil.Process(server.process.pid)
        workers = [child for child in parent.children() if "spawn_main" in " ".join(child.cmdline())]
        clients = [await server.connect(f"/v1/streams/s{number}") for number in range(TRIES)]
        for client in clients:
            await client.read("stream_started")
        folder = Path(next(filter(None, (each.laddr for each in workers[0].net_connections("unix"))))).parent
        assert folder.name.startswith("streamseg-")
        (workers[0] if victim == "worker" else parent).kill()
        lasts = {(await client.rest())[-1]["type"] for client in clients}
        assert await server.process.wait() == (1 if victim == "worker" else -signal.SIGKILL)
        await until(lambda: not any(psutil.pid_exists(w.pid) and w.status() != psutil.STATUS_ZOMBIE for w in workers))
    assert victim == "parent" or not folder.exists()
    shutil.rmtree(folder, ignore_errors=True)
    assert lasts == ({"stream_started", "stream_ended"} if victim == "worker" else {"stream_ended"})
    assert "Traceback" not in server.log()
