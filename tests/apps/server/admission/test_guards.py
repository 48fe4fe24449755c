"""Tokens, foreign pages and limits."""

import logging
import ssl

import pytest
import trustme

from streamseg import Settings, SettingsError
from streamseg.apps.server import create_app
from streamseg.apps.server.admission.guards import Guard
from streamseg.apps.server.admission.refusal import Refusal
from streamseg.apps.server.streams.connection import MAX_MESSAGE_BYTES
from tests.support.server import of_type, serving, silence, until

TOKEN = "s3cret+/é="


async def test_every_route_but_health_and_the_page_needs_the_token():
    header = {"Authorization": f"Bearer {TOKEN}".encode()}
    async with serving(token=TOKEN) as server:
        for path in ("/healthz", "/", "/page/main.js"):
            assert (await server.get(path)).status_code == 200
        for path in ("/v1/streams", "/metrics"):
            for query in ("", "?token=", f"?token={TOKEN[:-1]}", f"?token={TOKEN}x", "?token=%ff"):
                response = await server.get(path + query)
                assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
            assert (await server.get(path, **header)).status_code == 200
            for token in (TOKEN, "s3cret%2B%2F%C3%A9%3D"):
                assert (await server.get(f"{path}?token={token}")).status_code == 200
        for path in ("/v1/streams/room", "/v1/events", "/v1/events?token=guess"):
            code, reason = await server.refusal(path)
            assert (code, "token" in reason) == (1008, True)
        events = await server.stream("room", silence(1), "token=s3cret%2B%2F%C3%A9%3D")
        assert events[-1]["duration"] == 1


async def test_secrets_stay_out_of_logs_at_every_level(caplog):
    async with serving(token="hunter2") as server:
        for name in ("uvicorn.error", "uvicorn.access", "streamseg"):
            caplog.set_level(logging.DEBUG, name)
        client = await server.connect("/v1/streams/room", additional_headers={"Authorization": "Bearer hunter2"})
        key = (await client.read())["resume"]
        await (await server.connect(f"/v1/streams/room?token=hunter2&resume={key}")).finish()
        for typo in ("/v1/streams/a&token=hunter2?", "/v1/streams/a?rate=1?token=hunter2&", "/v1/x%3Ftoken=hunter2?"):
            await server.refusal(f"{typo}token=hunter2")
    logged = "\n".join(r.getMessage() for r in caplog.records if r.name.startswith(("uvicorn", "streamseg")))
    assert "/v1/streams/room" in logged
    assert "rate is" in logged
    assert "hunter2" not in logged
    assert key not in logged


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.test"])
def test_beyond_loopback_it_needs_a_token_or_the_opt_out(host):
    for token in (None, ""):
        with pytest.raises(SettingsError, match=r"STREAMSEG_TOKEN.*--no-token"):
            create_app(Settings(host=host, token=token))
    create_app(Settings(host=host, token="x"))
    create_app(Settings(host=host, no_token=True))


@pytest.mark.parametrize(
    ("settings", "host", "origin", "cause"),
    [
        ({}, "localhost:8765", "http://localhost:8765", None),
        ({}, "[::1]:8765", "http://[::1]:8765", None),
        ({}, "127.0.0.1:8765", None, None),
        ({}, "localhost:8765", "http://localhost:3000", "origin"),
        ({}, "localhost:8765", "http://localhost:8765.evil.test", "origin"),
        ({}, "localhost:8765", "null", "origin"),
        ({}, "evil.test:8765", "http://evil.test:8765", "host"),
        ({}, "127.0.0.1.evil.test", None, "host"),
        ({"token": "x"}, "evil.test", None, "host"),
        ({"host": "0.0.0.0", "no_token": True}, "evil.test", "http://evil.test", "host"),
        ({"host": "0.0.0.0", "token": "x"}, "gpu.example.test", "https://gpu.example.test", None),
        ({"host": "0.0.0.0", "token": "x"}, "gpu.example.test", "https://evil.test", "origin"),
        ({"host": "0.0.0.0", "token": "x", "allow_host": ("a.test",)}, "b.test", None, "host"),
        ({"allow_host": ("Proxy.test",)}, "proxy.test:443", "https://proxy.test", None),
        ({"allow_origin": ("https://App.test:443/",)}, "localhost", "https://app.test", None),
        ({"allow_origin": ("https://app.test",)}, "localhost", "http://app.test", "origin"),
        ({"allow_origin": ("*",)}, "localhost", "http://any.test", None),
    ],
)
def test_host_and_origin(settings, host, origin, cause):
    headers = [(b"host", host.encode()), *([(b"origin", origin.encode())] if origin else [])]
    try:
        Guard(Settings(**settings)).check_request({"headers": headers})
    except Refusal as refusal:
        assert refusal.cause == cause
    else:
        assert cause is None


async def test_a_foreign_page_is_refused_and_an_allowed_one_may_read():
    async with serving(allow_origin=["https://app.test"]) as server:
        for path in ("/v1/streams/room", "/v1/events", "/v1/twilio"):
            code, reason = await server.refusal(path, origin="https://evil.test")
            assert (code, "--allow-origin" in reason) == (1008, True)
        for headers in ({"Origin": "https://evil.test"}, {"Host": "evil.test"}):
            response = await server.get("/v1/streams", **headers)
            assert (response.status_code, "access-control-allow-origin" in response.headers) == (403, False)
        response = await server.get("/v1/streams", Origin="https://app.test")
        assert response.headers["access-control-allow-origin"] == "https://app.test"
        await (await server.connect("/v1/streams/room", origin="https://app.test")).read("stream_started")


async def test_bad_values_are_refused_by_name(server):
    causes = {
        "a?encoding=mp3": "encoding",
        "a?rate=0": "rate",
        "a?rate=16k": "rate is '16k'. Give a whole number.",
        "a?rate=16000.5": "whole number",
        "a?hop=0,5": "hop is '0,5'. Give a number.",
        "a?hop=null": "Give a number",
        f"a?rate={'9' * 500}": "rate",
        "a?channels=-1": "channels",
        "a?channels=2&channel=3": "channel",
        "a?hop=nan": "hop",
        "a?hop=0": "hop",
        "a?latency=inf": "latency",
        "a?hop=2&latency=1": "needs at least",
        "a?max_speakers=0": "max_speakers",
        "a?live=perhaps": "live is 'perhaps'. Give 1 or 0.",
        f"a?encoding={'%F0%9F%8E%A4' * 100}": "encoding",
        f"a?note={'x' * 17_000}": "too long",
        "status": "reserved",
        "": "1 to 64",
        "a/b": "1 to 64",
        "a%1B": "1 to 64",
        "a%0A": "1 to 64",
        "a%0Ab": "1 to 64",
        "x" * 200: "1 to 64",
    }
    for path, word in causes.items():
        code, reason = await server.refusal(f"/v1/streams/{path}")
        assert (code, word in reason) == (1008, True), (path, reason)
    assert "1 to 64" in (await server.refusal("/v1/events?stream=%23"))[1]
    for path in ("/v2", "/v2%0Ab"):
        assert "no such route" in (await server.refusal(path))[1]
    assert len(server.service.streams) == 0


async def test_a_full_server_says_so_and_a_dropped_stream_gives_way():
    async with serving(max_streams=2, max_subscribers=1) as server:
        watcher = await server.watch()
        first, second = [await server.connect(f"/v1/streams/{name}") for name in "ab"]
        await second.read("stream_started")
        for path, limit in (("/v1/streams/c", "max_streams is 2"), ("/v1/events", "max_subscribers is 1")):
            code, reason = await server.refusal(path)
            assert (code, limit in reason) == (1013, True)
        first.drop()
        await until(lambda: server.service.streams.away)
        assert (await server.stream("c", silence(1)))[-1]["duration"] == 1
        assert (await watcher.read("stream_ended"))["stream"] == "a"
        assert (await second.finish())[-1]["reason"] == "end"
        assert await server.metric('streamseg_refusals_total{cause="full"}') == 2


async def test_an_oversized_message_ends_its_stream_properly(server):
    client = await server.connect("/v1/streams/room?encoding=f32le&rate=48000&channels=8")
    await client.send(bytes(MAX_MESSAGE_BYTES), bytes(MAX_MESSAGE_BYTES + 1))
    end = (await client.rest())[-1]
    assert (end["reason"], end["duration"]) == ("error", pytest.approx(MAX_MESSAGE_BYTES / 32 / 48000, abs=1e-3))
    code, reason = client.closed_with
    assert (code, str(MAX_MESSAGE_BYTES) in reason) == (1008, True)


@pytest.mark.parametrize("query", ["", "encoding=container"])
async def test_an_idle_producer_is_ended_but_a_quiet_subscriber_stays(query):
    async with serving(idle_timeout=0.2) as server:
        watcher = await server.watch()
        client = await server.connect(f"/v1/streams/room?{query}")
        assert (await client.rest())[-1]["reason"] == "idle"
        code, reason = client.closed_with
        assert (code, "idle_timeout" in reason) == (1008, True)
        await watcher.read("stream_ended")


async def test_a_producer_that_is_held_back_is_not_idle(stalled):
    async with serving(idle_timeout=1) as server:
        client = await server.connect("/v1/streams/room")
        with stalled():
            await client.send(silence(30), b"")
            await until(lambda: server.service.streams["room"].stream.lag)
            await (await server.connect("/v1/streams/idle")).read()
            await until(lambda: server.service.streams["idle"].ended)  # The timeout has passed for both.
        events = await client.rest()
    assert (events[-1]["reason"], events[-1]["duration"], of_type(events, "warning")) == ("end", 30, [])


async def test_tls(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    authority.configure_trust(context := ssl.create_default_context())
    files = {"tls_cert": str(tmp_path / "cert.pem"), "tls_key": str(tmp_path / "key.pem")}
    async with serving(**files) as server:
        client = await server.connect("/v1/streams/room", ssl=context)
        await client.send(silence(1))
        assert (await client.finish())[-1]["duration"] == 1
    for broken in ({"tls_key": None}, {"tls_cert": None}, {"tls_cert": str(tmp_path / "missing.pem")}):
        with pytest.raises(SettingsError, match=r"tls.cert"):
            await serving(**files | broken).__aenter__()
