"""The MQTT broker that the settings name, and one connection to it. Only this file imports aiomqtt."""

import asyncio
import contextlib
import logging
import math
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import aiomqtt

from streamseg.errors import BrokerError, SettingsError
from streamseg.retry import retry_delays
from streamseg.settings import Settings
from streamseg.sinks.errors import BrokerRefused
from streamseg.sinks.outbox import Message
from streamseg.text import printable

CONNECT_TIMEOUT_S = 5.0
ANSWER_TIMEOUT_S = 10.0
FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 1.0
"""Short, so that a watcher is back before a publisher sends its backlog."""
KEEPALIVE_S = 10
INBOX_MESSAGES = 10_000

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_BAD_CREDENTIALS = (134, 135)
_TRY_LATER = 136
_client_log = logging.getLogger("streamseg.mqtt.client")
_client_log.setLevel(logging.CRITICAL)  # it would repeat each failure, once a second, without saying of what


class Broker:
    """Raises SettingsError for a URL or a certificate file that is not usable. `label` holds no secret."""

    def __init__(self, settings: Settings) -> None:
        if not settings.mqtt:
            raise SettingsError("No broker is set. Give --mqtt mqtt://HOST.")
        try:
            url = urlsplit(settings.mqtt)
            self._host, port = url.hostname or "", url.port
            if url.scheme not in _PORTS or not self._host.encode("idna") or port == 0 or not self._host.isprintable():
                raise ValueError
            if url.path.strip("/") or url.query or url.fragment:
                raise ValueError
        except ValueError:
            raise SettingsError(
                "mqtt is not a broker's URL. Give mqtt://HOST[:PORT], or mqtts:// for TLS. Credentials go before the "
                "host, as USER:PASSWORD@ with any / ? # percent-encoded; topics are set by mqtt_prefix."
            ) from None
        self._port = port or _PORTS[url.scheme]
        self._username = unquote(url.username) if url.username else settings.mqtt_username
        self._password = unquote(url.password) if url.password else settings.mqtt_password
        if self._password and not self._username:
            raise SettingsError("The broker has a password but no user. Set mqtt_username.")
        if url.scheme == "mqtt" and (settings.mqtt_ca or settings.mqtt_cert or settings.mqtt_key):
            raise SettingsError("Certificates are set, but an mqtt:// URL does not use TLS. Write mqtts://.")
        self._tls = _tls_context(settings) if url.scheme == "mqtts" else None
        # The same for every connection, so that the broker drops a stale one, and sends its will, before the next.
        self._identifier = f"streamseg{os.urandom(6).hex()}"
        self.label = printable(f"{url.scheme}://{url.netloc.rpartition('@')[2]}")

    def retry_delays(self) -> Iterator[float]:
        return retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S)

    @contextlib.asynccontextmanager
    async def connect(self, will: Message | None = None) -> AsyncIterator["Link"]:
        """Raises BrokerError, also from inside the block. Unless the block ends normally, the will is sent."""
        client = _Client(
            self._host,
            self._port,
            username=self._username,
            password=self._password,
            identifier=self._identifier,
            tls_context=self._tls,
            will=None if will is None else aiomqtt.Will(*will),
            keepalive=KEEPALIVE_S,
            timeout=CONNECT_TIMEOUT_S,
            max_inflight_messages=0,
            max_queued_incoming_messages=INBOX_MESSAGES,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            logger=_client_log,
        )
        try:
            await client.__aenter__()
            yield Link(client, self.label)
            await client.__aexit__(None, None, None)
        except aiomqtt.MqttError as error:
            raise self._explain(error) from None
        finally:
            client.abandon()

    def _explain(self, error: aiomqtt.MqttError) -> BrokerError:
        cause = error.__context__
        if isinstance(error, aiomqtt.exceptions.MqttConnectError) and error.rc != _TRY_LATER:
            if error.rc in _BAD_CREDENTIALS:
                return BrokerRefused(
                    f"The broker {self.label} refuses our credentials. Check the user and the password."
                )
            return BrokerRefused(f"The broker {self.label} refuses us: {error}. It must accept MQTT 3.1.1.")
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = cause.verify_message.rstrip(".")
            return BrokerRefused(
                f"The certificate of {self.label} is not trusted: {reason}. Check the host and mqtt_ca."
            )
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
            return BrokerRefused(
                f"TLS with {self.label} fails: {cause.reason}. Check the port, mqtt_cert and mqtt_key."
            )
        if isinstance(error, _HungUp) and self._tls:  # TLS 1.3 judges a client after the handshake
            return BrokerRefused(
                f"The broker {self.label} refuses our certificate, or wants one. Check mqtt_cert and mqtt_key."
            )
        if isinstance(error, _HungUp) or isinstance(cause, ssl.SSLError | ConnectionResetError):
            return BrokerError(
                f"The broker {self.label} hangs up at once. Check whether that port uses TLS (mqtts://)."
            )
        reason = getattr(cause, "strerror", None) or str(error)
        return BrokerError(f"No connection to the broker {self.label}: {reason}. Check that it runs there.")


class Link:
    """An open connection."""

    def __init__(self, client: "_Client", label: str) -> None:
        self._client, self._label = client, label

    async def send(self, messages: Sequence[Message]) -> None:
        """Publish in order, with one wait for all: a broker acknowledges in order. If any has QoS 1, the last must."""
        for message in messages[:-1]:
            self._client.publish_nowait(message)
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                await self._client.publish(*messages[-1], timeout=math.inf)
        except TimeoutError:
            raise aiomqtt.MqttError(f"no answer for {ANSWER_TIMEOUT_S:g} s") from None

    async def subscribe(self, *topics: str) -> bool:
        """Whether the broker allows all of them."""
        codes = await self._client.subscribe([(topic, 0) for topic in topics])
        return not any(getattr(code, "is_failure", False) for code in codes)

    async def receive(self) -> tuple[str, bytes]:
        """The next message's topic and payload. Fails as soon as the connection does."""
        try:
            message = await anext(self._client.messages)
        except aiomqtt.MqttError:
            raise aiomqtt.MqttError("the connection closed") from None
        return message.topic.value, message.payload

    @property
    def is_full(self) -> bool:
        """Whether messages are being dropped, as INBOX_MESSAGES wait to be received."""
        return len(self._client.messages) >= INBOX_MESSAGES


class _HungUp(aiomqtt.MqttError):
    pass


class _Client(aiomqtt.Client):
    """All that reaches into aiomqtt 2, for what it does not offer."""

    _abandoned = False

    def publish_nowait(self, message: Message) -> None:
        """A task per message would cost more than the publishing."""
        self._client.publish(*message)

    def abandon(self) -> None:
        """Close without a goodbye, in whatever state. A connection still being made is closed when it is."""
        self._abandoned = True
        for future in (self._connected, self._disconnected):
            future.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._client._sock_close()

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        if self._abandoned:
            raise ConnectionAbortedError
        super()._on_socket_open(client, userdata, sock)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        def register() -> None:
            if sock.fileno() >= 0:  # it may have closed since
                self._loop.add_writer(sock.fileno(), client.loop_write)

        self._loop.call_soon_threadsafe(register)

    def _on_disconnect(self, *arguments: Any, **keywords: Any) -> None:
        if not self._connected.done():  # or it would wait out its timeout
            self._connected.set_exception(_HungUp())
        elif not self._connected.cancelled():
            super()._on_disconnect(*arguments, **keywords)


def _tls_context(settings: Settings) -> ssl.SSLContext:
    if settings.mqtt_key and not settings.mqtt_cert:
        raise SettingsError("mqtt_key is set without mqtt_cert. Set both.")
    ca, cert, key = (
        os.path.expanduser(p) if p else None for p in (settings.mqtt_ca, settings.mqtt_cert, settings.mqtt_key)
    )
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise SettingsError(f"mqtt_ca {ca!r} cannot be loaded: {error.strerror}. Give a PEM file.") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")  # or OpenSSL would prompt for one
    except OSError as error:
        raise SettingsError(
            f"mqtt_cert {cert!r} or its key cannot be loaded: {error.strerror}. Give PEM files without a passphrase."
        ) from None
    return context
