"""A real local Ray with two CPU replicas, put through its paces.

Ray asks cloud metadata addresses about its machine as it starts. So this runs only as the first process of network and
PID namespaces of its own, which it checks before it imports Ray: nothing can be reached, and nothing outlives it.
"""

import asyncio
import fcntl
import os
import signal
import socket
import struct
import sys
import tempfile
from pathlib import Path
from unittest import mock

import soundfile

from streamseg.apps.cli.demo import CLIP
from streamseg.apps.ray import plan
from tests.support import free_port
from tests.support.broker import Broker
from tests.support.server import Server, content, of_type, silence

TOKEN = "t0ken-of-the-cluster"
WAIT_S = 180
QUICK_SCALING = {"metrics_interval_s": 0.5, "look_back_period_s": 2, "upscale_delay_s": 0}
"""By default Ray would average the streams over half a minute before each step."""
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def require_isolation():
    interfaces = [name for _, name in socket.if_nameindex()]
    if os.getpid() != 1 or interfaces != ["lo"]:
        sys.exit(f"Not starting Ray: this is process {os.getpid()}, with the interfaces {interfaces}.")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def replicas(state="RUNNING"):
    """Replica id -> process id."""
    from ray.serve.context import _get_global_client

    application = _get_global_client().get_serve_details()["applications"].get("default", {"deployments": {}})
    found = [replica for deployment in application["deployments"].values() for replica in deployment["replicas"]]
    return {replica["replica_id"]: replica.get("pid") for replica in found if replica["state"] == state}


async def until(condition):
    async with asyncio.timeout(WAIT_S):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.5)


class Cluster:
    def __init__(self, server, broker_url, inbox):
        self.server, self.broker_url, self.inbox = server, broker_url, inbox
        self.words = soundfile.read(CLIP, dtype="int16", start=3 * 16000, frames=4 * 16000)[0].tobytes()

    async def deploy(self, **changes):
        from ray import serve

        from streamseg.apps.ray import deployment

        def quicker_options(*arguments):
            options = plan.deployment_options(*arguments)
            options["autoscaling_config"] |= QUICK_SCALING
            return options

        args = {"token": TOKEN, "mqtt": self.broker_url, "node": "rack", "embedder": "none", "idle_timeout": "3600"}
        args |= {"device": "cpu", "max_replicas": "2", "target_streams": "2", "drain_timeout": "10"}
        args["max_lag"] = "60"  # A busy machine must neither skip audio nor refuse streams.
        with mock.patch.object(deployment, "deployment_options", quicker_options):
            application = deployment.build(args | changes)
        await asyncio.to_thread(serve.run, application)

    async def open(self, name):
        """A started stream, and its replica as MQTT tells it."""
        client = await self.server.connect(f"/v1/streams/{name}?token={TOKEN}")
        run = (await client.read("stream_started"))["run"]
        states = await self.inbox.until(lambda: [s for s in self.inbox.events("streamseg/+/state") if s["run"] == run])
        client.name, client.replica = name, states[0]["node"].rpartition("-")[2]
        return client

    async def the_guards_hold(self):
        assert (await self.server.get("/healthz")).status_code == 200
        assert (await self.server.get("/")).status_code == 200
        assert (await self.server.get("/v1/streams")).status_code == 401
        assert (await self.server.get(f"/v1/streams?token={TOKEN}")).json() == []
        assert (await self.server.get(f"/v1/streams?token={TOKEN}", Host="other.example")).status_code == 403
        code, reason = await self.server.refusal("/v1/streams/a")
        assert code == 1008 and "token" in reason
        code, reason = await self.server.refusal(f"/v1/streams/a?token={TOKEN}", origin="https://other.example")
        assert code == 1008 and "Origin" in reason

    async def open_streams_bring_a_second_replica(self):
        assert len(replicas()) == 1
        self.early = [await self.open(f"early{number}") for number in range(4)]
        await until(lambda: len(replicas()) == 2)

    async def streams_spread_over_both(self):
        self.clients = list(self.early)
        while len({client.replica for client in self.clients}) < 2 or len(self.clients) < 8:
            assert len(self.clients) < 20
            self.clients.append(await self.open(f"late{len(self.clients)}"))
        assert {client.replica for client in self.clients} == set(replicas())

    async def a_killed_replica_closes_its_clients_and_the_others_lose_nothing(self):
        survivor = self.early[0]
        victim = next(client for client in self.clients if client.replica != survivor.replica)
        half = len(self.words) // 2
        for client in (survivor, victim):
            await client.play(self.words[:half])
            await client.read("turn_started")
        os.kill(replicas()[victim.replica], signal.SIGKILL)
        for client in self.clients:
            if client.replica == victim.replica:
                assert not of_type(await client.rest(), "stream_ended")
                assert client.closed_with[0] != 1000, client.closed_with

        again = await self.open(victim.name)
        await again.play(self.words)
        await survivor.play(self.words[half:])
        undisturbed = await again.finish()
        assert len(of_type(undisturbed, "turn_ended")) >= 2
        assert content(await survivor.finish()) == content(undisturbed)
        for client in self.clients:
            if client.replica == survivor.replica and client is not survivor:
                assert (await client.finish())[-1]["reason"] == "end"

    async def a_replica_that_is_replaced_is_drained(self):
        client = await self.open("long")
        await client.play(silence(1))
        with mock.patch.object(plan, "DOWNSCALE_DELAY_S", 4):  # The next step needs this.
            updating = asyncio.create_task(self.deploy(latency=2))
            await until(lambda: client.replica in replicas("STOPPING"))
        await client.play(self.words[:32000])
        await self._ends_properly(client, 2)
        await updating

    async def scaling_down_drains_one_replica_and_spares_the_other(self):
        self.early = [await self.open(f"busy{number}") for number in range(6)]
        await until(lambda: len(replicas()) == 2)
        await self.streams_spread_over_both()
        kept = {client.replica: client for client in self.clients}
        for client in self.clients:
            await client.play(silence(1))
            if client not in kept.values():
                await client.finish()
        await until(lambda: set(replicas("STOPPING")) & set(kept))
        (staying,) = map(kept.pop, replicas())
        (leaving,) = kept.values()
        await leaving.play(self.words[:32000])
        await self._ends_properly(leaving, 2)
        assert (await staying.finish())[-1]["reason"] == "end"

    async def deleting_the_application_ends_its_streams(self):
        from ray import serve

        client = await self.open("last")
        await client.play(silence(1))
        await client.read("frames")
        await asyncio.to_thread(serve.delete, "default")
        await self._ends_properly(client, 1)

    async def _ends_properly(self, client, duration_s):
        ended = (await client.rest())[-1]
        assert (ended["type"], ended["reason"], ended["duration"]) == ("stream_ended", "shutdown", duration_s)
        await self.inbox.until(lambda: b"offline" in self.inbox.payloads(f"streamseg/status/rack-{client.replica}"))


async def exercise(port, broker):
    async with broker.listen("streamseg/#") as inbox:
        cluster = Cluster(Server(port), broker.url, inbox)
        await cluster.deploy()
        for step in (
            cluster.the_guards_hold,
            cluster.open_streams_bring_a_second_replica,
            cluster.streams_spread_over_both,
            cluster.a_killed_replica_closes_its_clients_and_the_others_lose_nothing,
            cluster.a_replica_that_is_replaced_is_drained,
            cluster.scaling_down_drains_one_replica_and_spares_the_other,
            cluster.deleting_the_application_ends_its_streams,
        ):
            await step()
            print("passed:", step.__name__, flush=True)


def main():
    require_isolation()
    if sys.argv[1:] == ["--check"]:
        return
    # Ray's socket paths must be short, which pytest's folders are not.
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        Broker(Path(folder)) as broker,
    ):
        os.environ.update(HOME=folder, RAY_USAGE_STATS_ENABLED="0")  # Ray writes a key under HOME
        os.environ["RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S"] = "20"  # A busy machine starts the proxy slowly.
        for reporter in "REPLICA", "HANDLE":
            os.environ[f"RAY_SERVE_{reporter}_AUTOSCALING_METRIC_PUSH_INTERVAL_S"] = "0.5"
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  # or the tests that run beside it starve its workers
        import ray
        from ray import serve

        ray.init(
            "local", num_cpus=4, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=folder
        )
        try:
            port = free_port()
            serve.start(http_options={"host": "127.0.0.1", "port": port})
            asyncio.run(exercise(port, broker))
            logs = [path for path in Path(folder, "session_latest/logs").rglob("*") if path.is_file()]
            assert logs and not [path.name for path in logs if TOKEN.encode() in path.read_bytes()]
            print("passed: the_token_is_in_no_log", flush=True)
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main()
