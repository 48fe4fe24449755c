"""URLs, credentials, TLS, and connections that break at a bad moment."""

import asyncio
import contextlib
import gc
import socket
import ssl
import subprocess
import threading

import pytest
import trustme

from streamseg import BrokerError, MqttSink, Settings, SettingsError
from streamseg.mqtt import broker as connection
from streamseg.mqtt.outbox import Message
from tests.support import free_port, program
from tests.support.broker import Broker


@pytest.mark.parametrize(
    "settings",
    [
        {"mqtt": None},
        {"mqtt": "localhost"},
        {"mqtt": "http://localhost"},
        {"mqtt": "mqtt://"},
        {"mqtt": "mqtt://localhost:70000"},
        {"mqtt": "mqtt://localhost/topic"},
        {"mqtt": "mqtt://a..b"},
        {"mqtt": "mqtt://me:hunter/2@localhost"},
        {"mqtt": "mqtt://me:1#hunter@localhost"},
        {"mqtt": "mqtt://localhost", "mqtt_password": "hunter2"},
        {"mqtt": "mqtt://localhost", "mqtt_ca": __file__},
        {"mqtt": "mqtts://localhost", "mqtt_ca": "missing.pem"},
        {"mqtt": "mqtts://localhost", "mqtt_ca": __file__},
        {"mqtt": "mqtts://localhost", "mqtt_cert": __file__},
        {"mqtt": "mqtts://localhost", "mqtt_key": __file__},
    ],
)
async def test_bad_settings_are_refused_before_connecting(settings):
    with pytest.raises(SettingsError) as failure:
        await MqttSink.check(Settings(**settings))
    assert "hunter" not in str(failure.value)


async def test_check_tells_a_broker_from_none(broker):
    assert await MqttSink.check(Settings(mqtt=broker.url)) == broker.url
    with pytest.raises(BrokerError, match="Connection refused"):
        await MqttSink.check(Settings(mqtt=f"mqtt://127.0.0.1:{free_port()}"))


async def test_credentials_come_from_the_url_or_the_settings(tmp_path, engine_for, caplog):
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", tmp_path / "users", "me", "p@ss/word"], check=True)
    with Broker(tmp_path, f"password_file {tmp_path}/users") as broker:
        place = f"127.0.0.1:{broker.port}"
        assert await MqttSink.check(Settings(mqtt=f"mqtt://me:p%40ss%2Fword@{place}")) == broker.url
        assert await MqttSink.check(Settings(mqtt=broker.url, mqtt_username="me", mqtt_password="p@ss/word"))
        engine = await engine_for(f"mqtt://me:hunter2@{place}")
        with pytest.raises(BrokerError, match="credentials") as failure:
            await MqttSink(engine).__aenter__()
        with pytest.raises(BrokerError, match="credentials"):
            await anext(MqttSink.watch(engine.settings))
    assert "hunter2" not in f"{failure.value}{caplog.text}"


async def test_tls_checks_both_sides(tmp_path, engine_for):
    authority = trustme.CA()
    ca, server, client, stranger = (str(tmp_path / f"{name}.pem") for name in ("ca", "server", "client", "stranger"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(server)
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(client)
    trustme.CA().issue_cert("client").private_key_and_cert_chain_pem.write_to_path(stranger)
    config = f"allow_anonymous true\ncafile {ca}\ncertfile {server}\nkeyfile {server}\nrequire_certificate true"
    with Broker(tmp_path, config) as broker:
        url = f"mqtts://localhost:{broker.port}"
        async with MqttSink(engine := await engine_for(url, mqtt_ca=ca, mqtt_cert=client), wait=True):
            engine.open("room").end()  # Leaving would raise if this were not published.
        for settings, message in [
            ({"mqtt": url, "mqtt_cert": client}, "not trusted"),
            ({"mqtt": url.replace("localhost", "127.0.0.1"), "mqtt_ca": ca, "mqtt_cert": client}, "mismatch"),
            ({"mqtt": url, "mqtt_ca": ca}, "mqtt_cert"),
            ({"mqtt": url, "mqtt_ca": ca, "mqtt_cert": stranger}, "mqtt_cert"),
            ({"mqtt": broker.url}, "mqtts://"),
        ]:
            with pytest.raises(BrokerError, match=message):
                await MqttSink.check(Settings(**settings))
        with pytest.raises(BrokerError, match="mqtt_cert"):
            await MqttSink(await engine_for(url, mqtt_ca=ca)).__aenter__()


async def test_more_than_a_socket_holds_is_sent_whole(broker):
    payload = bytes(range(256)) * 60_000
    async with connection.Broker(Settings(mqtt=broker.url)).connect() as link:
        assert await link.subscribe("large")
        await link.send([Message("large", payload)])
        await link.until(lambda: link.inbox)
    assert [message.payload for message in link.inbox] == [payload]


def connack(code):
    return bytes([0x20, 2, 0, code])


@contextlib.asynccontextmanager
async def fake_broker(answer):
    """The URL of a server that runs `answer(reader, writer)` for each client, and then hangs up."""

    async def serve(reader, writer):
        with contextlib.closing(writer):
            await answer(reader, writer)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (connack(0), "the connection closed"),
        (connack(0) + b"\x90\x01\x00", "the connection closed"),  # This SUBACK is too short.
        (connack(3), "unavailable"),
        (b"", "hangs up at once"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "hangs up at once"),
    ],
)
async def test_a_broker_that_goes_down_during_the_handshake_is_one_warning(engine_for, caplog, reply, cause):
    """A restart can fall between the broker's answer and our first message."""
    tries = asyncio.Queue()

    async def answer(reader, writer):
        await reader.read(1000)
        writer.write(reply)
        tries.put_nowait(None)

    async with fake_broker(answer) as url, MqttSink(await engine_for(url)):
        for _ in range(3):
            await tries.get()
    gc.collect()
    assert [(record.levelname, cause in record.getMessage()) for record in caplog.records] == [("WARNING", True)]


async def test_a_quiet_connection_is_pinged_and_given_up_when_nothing_answers(monkeypatch):
    monkeypatch.setattr(connection, "KEEPALIVE_S", 1)
    received = asyncio.Queue()

    async def answer(reader, writer):
        await reader.read(1000)
        writer.write(connack(0))
        received.put_nowait(await reader.read())

    async with fake_broker(answer) as url:
        with pytest.raises(BrokerError, match="the connection closed"):
            async with connection.Broker(Settings(mqtt=url)).connect() as link:
                await link.until(lambda: link.inbox)
        assert await received.get() == b"\xc0\x00"


async def test_a_connection_that_is_made_after_a_cancellation_is_closed_unused(monkeypatch):
    started, cancelled, received = threading.Event(), threading.Event(), asyncio.Queue()
    create_connection = socket.create_connection

    def slowly(*arguments, **options):
        started.set()
        cancelled.wait(60)
        return create_connection(*arguments, **options)

    async def answer(reader, _):
        received.put_nowait(await reader.read())

    monkeypatch.setattr(socket, "create_connection", slowly)
    async with fake_broker(answer) as url:
        check = asyncio.create_task(MqttSink.check(Settings(mqtt=url)))
        await asyncio.to_thread(started.wait, 60)
        check.cancel()
        await asyncio.wait([check])
        cancelled.set()
        assert await received.get() == b""


async def test_certificates_by_mosquittos_recipe_are_accepted_where_python_is_strict(tmp_path, monkeypatch):
    def strict(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # This is the default from Python 3.13.
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    for step in (
        "req -new -x509 -nodes -extensions v3_ca -keyout ca.key -out ca.crt -subj /CN=authority",
        "req -new -nodes -keyout server.key -out server.csr -subj /CN=localhost",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ):
        subprocess.run([program("openssl"), *step.split()], cwd=tmp_path, check=True, capture_output=True)
    with Broker(
        tmp_path, f"allow_anonymous true\ncertfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key"
    ) as broker:
        url = f"mqtts://localhost:{broker.port}"
        assert await MqttSink.check(Settings(mqtt=url, mqtt_ca=str(tmp_path / "ca.crt"))) == url
