"""A replica and its plan, without Ray: uvicorn stands in for the proxy, and the test for the controller."""

import asyncio
import contextlib

import httpx
import pytest
import uvicorn

from streamseg import DeviceError, SettingsError, load_settings
from streamseg.apps.ray import proxied
from streamseg.apps.ray import replica as replicas
from streamseg.apps.ray.plan import deployment_options, plan
from streamseg.apps.ray.replica import DeploymentStatus, Replica
from tests.support import free_port
from tests.support.scripted_pipeline import ScriptedBackend, script_every_engine
from tests.support.server import Server, silence, until


class Controller:
    status, asked = DeploymentStatus.STEADY, 0

    def __call__(self):
        self.asked += 1
        return self.status

    async def has_been_asked_again(self):
        before = self.asked
        await until(lambda: self.asked > before + 2)


@contextlib.asynccontextmanager
async def running(monkeypatch, drain_timeout_s=3600):
    script_every_engine(monkeypatch)
    monkeypatch.setattr(replicas, "HEALTH_PERIOD_S", 0.02)
    controller, server = Controller(), Server(free_port())
    replica = Replica(load_settings(embedder="none"), "abc", drain_timeout_s, controller)
    proxy = uvicorn.Server(uvicorn.Config(replica.app, port=server.port, ws="websockets-sansio", log_config=None))
    serving = asyncio.create_task(proxy.serve())
    try:
        await until(lambda: proxy.started)
        replica.check_health()
        yield replica, controller, server
    finally:
        server.drop_clients()
        proxy.should_exit = True
        await serving


def test_a_share_of_a_card_is_asked_of_ray_and_scaled_by_streams():
    settings, scaling = plan(
        {"device": "auto", "gpus": "0.25", "hop": "0.25", "max_replicas": 12, "drain_timeout": 600}
    )
    options = deployment_options(settings, scaling)
    assert (settings.device, settings.hop, options["ray_actor_options"]["num_gpus"]) == ("cuda", 0.25, 0.25)
    assert options["autoscaling_config"].items() >= {"target_ongoing_requests": 25, "max_replicas": 12}.items()
    assert options["max_ongoing_requests"] > settings.max_streams
    assert options["graceful_shutdown_timeout_s"] > 600
    assert (plan({"device": "cuda"})[1].gpus, plan({"device": "cpu"})[1].gpus) == (1, 0)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"sources": [{"name": "hall", "source": "mic"}]}, "every replica would open"),
        ({"audiosocket_port": 0}, "no plain TCP"),
        ({"tls_cert": "cert.pem"}, "http_options"),
        ({"workers": 2}, "one process"),
        ({"device": "cuda:1"}, "Ray gives each replica its card"),
        ({"device": "cpu", "gpus": 1}, "Leave one of them out"),
        ({"gpus": "2"}, "gpus"),
        ({"min_replicas": 9}, "max_replicas"),
        ({"latncy": 1}, "latency"),
    ],
)
def test_what_cannot_work_on_ray_is_refused_before_deploying(args, message):
    with pytest.raises(SettingsError, match=message):
        plan(args)


@pytest.mark.parametrize(
    ("address", "settings", "status"),
    [
        ("127.0.0.1", {}, 200),
        ("192.0.2.1", {}, 403),
        ("192.0.2.1", {"no_token": True}, 200),
        ("192.0.2.1", {"token": "x"}, 200),
    ],
)
async def test_beyond_loopback_it_needs_a_token_or_the_opt_out(address, settings, status):
    app = Replica(load_settings(**settings), "abc", 0, Controller()).app
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as in_process:  # No socket is opened.
        assert (await in_process.get(f"http://{address}/")).status_code == status


@pytest.mark.parametrize(("settings", "status"), [({}, 200), ({"no_token": True}, 403), ({"token": "x"}, 200)])
async def test_known_voices_are_closed_while_anyone_is_let_in(settings, status):
    app = Replica(load_settings(**settings), "abc", 0, Controller()).app
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as in_process:
        assert (await in_process.get("http://127.0.0.1/v1/voices?token=x")).status_code == status


async def test_streams_run_on_while_the_controller_is_away_and_while_the_replica_drains(monkeypatch):
    async with running(monkeypatch) as (_, controller, server):
        subscriber, client = await server.watch(), await server.connect("/v1/streams/room")
        assert (await server.get("/v1/streams")).json()[0]["node"].endswith("-abc")
        await controller.has_been_asked_again()
        controller.status = DeploymentStatus.SOME_STOPPING
        await controller.has_been_asked_again()
        await client.play(silence(1))
        assert (await client.finish())[-1]["reason"] == "end"
        assert (await subscriber.rest())[-1]["type"] == "stream_ended"  # A subscriber does not keep it alive.


@pytest.mark.parametrize(
    ("status", "timeout_s"), [(DeploymentStatus.SOME_STOPPING, 0.2), (DeploymentStatus.DELETED, 3600)]
)
async def test_streams_that_outlast_the_replica_are_ended_properly(monkeypatch, status, timeout_s):
    async with running(monkeypatch, timeout_s) as (_, controller, server):
        client = await server.connect("/v1/streams/room")
        await client.read("stream_started")
        controller.status = status
        assert (await client.rest())[-1]["reason"] == "shutdown"


async def test_a_device_fault_fails_the_health_check_and_lets_every_client_go(monkeypatch):
    def fail(*_):
        raise DeviceError("The card is gone.")

    async with running(monkeypatch) as (replica, _, server):
        monkeypatch.setattr(ScriptedBackend, "score", fail)
        subscriber = await server.watch()
        client = await server.connect("/v1/streams/room")
        await client.send(silence(1))
        assert (await client.rest())[-1]["reason"] == "error"
        await subscriber.rest()
        with pytest.raises(DeviceError, match="card is gone"):
            replica.check_health()


async def test_a_sender_that_is_too_far_ahead_is_closed_with_the_reason(monkeypatch):
    monkeypatch.setattr(proxied, "MAX_WAITING_BYTES", 100_000)
    async with running(monkeypatch) as (_, _, server):
        client = await server.connect("/v1/streams/room")
        for second in range(8):  # This is more than the limit in all, but never at once.
            await client.send(silence(1))
            await client.read("frames", lambda event, second=second: event["end"] > second + 0.6)
        await client.send(silence(4))
        await client.rest()
        assert client.closed_with[0] == 1008 and "Pace it" in client.closed_with[1]


async def test_a_client_that_never_answers_is_sent_only_so_much(monkeypatch):
    monkeypatch.setattr(proxied, "MAX_UNANSWERED_BYTES", 20_000)
    async with running(monkeypatch) as (replica, _, server):
        subscriber, producer = await server.watch(), await server.connect("/v1/streams/room")
        for second in range(20):
            await producer.send("{}", silence(1))
            await producer.read("frames", lambda event, second=second: event["end"] > second + 0.6)
        assert len(await subscriber.rest()) < 100 < len(await producer.finish())
        assert (subscriber.closed_with[0], producer.closed_with[0]) == (1013, 1000)
        await until(lambda: replica.app.state.service.subscribers == 0)
