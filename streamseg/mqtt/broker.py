"""The MQTT broker that the settings name, and one connection to it."""

import asyncio
import contextlib
import os
import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import cast
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from streamseg.errors import BrokerError, SettingsError
from streamseg.mqtt.outbox import Message
from streamseg.retry import retry_delays
from streamseg.settings import Settings
from streamseg.text import printable

CONNECT_TIMEOUT_S = 5.0
ANSWER_TIMEOUT_S = 10.0
FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 1.0
"""It is short, so that a watcher is back before a publisher sends its backlog."""
KEEPALIVE_S = 10
INBOX_MESSAGES = 10_000

_PORTS = {"mqtt": 1883, "mqtts": 8883}


class BrokerRefused(BrokerError):
    """The broker is there, but trying again will not help until somebody changes a setting."""


class Broker:
    """A broker's address and credentials. An unusable URL or certificate is a SettingsError. `label` has no secret."""

    def __init__(self, settings: Settings) -> None:
        if not settings.mqtt:
            raise SettingsError("No broker is set.", "Give --mqtt mqtt://HOST.")
        try:
            url = urlsplit(settings.mqtt)
            self._host, port = url.hostname or "", url.port
            if url.scheme not in _PORTS or not self._host.encode("idna") or port == 0 or not self._host.isprintable():
                raise ValueError
            if url.path.strip("/") or url.query or url.fragment:
                raise ValueError
        except ValueError:
            raise SettingsError(
                "mqtt is not a broker's URL.",
                "Give mqtt://HOST[:PORT], or mqtts:// for TLS. Credentials go before the "
                "host, as USER:PASSWORD@ with any / ? # percent-encoded; topics are set by mqtt_prefix.",
            ) from None
        self._port = port or _PORTS[url.scheme]
        self._username = unquote(url.username) if url.username else settings.mqtt_username
        self._password = unquote(url.password) if url.password else settings.mqtt_password
        if self._password and not self._username:
            raise SettingsError("The broker has a password but no user.", "Set mqtt_username.")
        if url.scheme == "mqtt" and (settings.mqtt_ca or settings.mqtt_cert or settings.mqtt_key):
            raise SettingsError("Certificates are set, but an mqtt:// URL does not use TLS.", "Write mqtts://.")
        self._tls = _tls_context(settings) if url.scheme == "mqtts" else None
        # Every connection has this id, so the broker drops a stale one, and sends its will, before the next.
        self._identifier = f"streamseg{os.urandom(6).hex()}"
        self.label = printable(f"{url.scheme}://{url.netloc.rpartition('@')[2]}")

    def retry_delays(self) -> Iterator[float]:
        return retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S)

    @contextlib.asynccontextmanager
    async def connect(self, will: Message | None = None, wake: asyncio.Event | None = None) -> AsyncIterator["Link"]:
        """Connect, or raise BrokerError, also from inside the block. Unless the block ends normally, the will is sent.

        Setting `wake` makes `Link.until` check its condition again.
        """
        client = Client(CallbackAPIVersion.VERSION2, self._identifier, reconnect_on_failure=False)
        client.connect_timeout = CONNECT_TIMEOUT_S
        client.max_inflight_messages = 0  # It needs no limit, because `Link.send` waits for each round.
        client.username_pw_set(self._username, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        if will:
            client.will_set(*will)
        link = Link(client, wake or asyncio.Event())
        try:
            self._check_answer(await link.open(self._host, self._port))
            yield link
            await link.disconnect()
        except OSError as error:
            raise self._explain(error) from None
        finally:
            link.close()

    def _check_answer(self, code: ReasonCode | None) -> None:
        if code is None and self._tls:  # TLS 1.3 checks a client's certificate after the handshake.
            raise BrokerRefused(
                f"The broker {self.label} refuses our certificate, or wants one.", "Check mqtt_cert and mqtt_key."
            )
        if code is None:
            raise ConnectionResetError
        if code == "Server unavailable":
            raise OSError("it says that it is unavailable")
        if code in ("Bad user name or password", "Not authorized"):
            raise BrokerRefused(f"The broker {self.label} refuses our credentials.", "Check the user and the password.")
        if code.is_failure:
            raise BrokerRefused(f"The broker {self.label} refuses us: {code}. It must accept MQTT 3.1.1.")

    def _explain(self, error: OSError) -> BrokerError:
        if isinstance(error, ssl.SSLCertVerificationError):
            reason = error.verify_message.rstrip(".")
            return BrokerRefused(
                f"The certificate of {self.label} is not trusted: {reason}.", "Check the host and mqtt_ca."
            )
        if isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ConnectionResetError):
            return BrokerError(
                f"The broker {self.label} hangs up at once.", "Check whether that port uses TLS (mqtts://)."
            )
        if isinstance(error, ssl.SSLError):
            return BrokerRefused(
                f"TLS with {self.label} fails: {error.reason}.", "Check the port, mqtt_cert and mqtt_key."
            )
        reason = error.strerror or str(error)
        return BrokerError(f"No connection to the broker {self.label}: {reason}.", "Check that it runs there.")


class Link:
    """One connection, with asyncio as paho's "external event loop". A lost connection raises OSError."""

    def __init__(self, client: Client, wake: asyncio.Event) -> None:
        self.inbox: deque[MQTTMessage] = deque()
        """This holds what the broker has sent. Beyond `INBOX_MESSAGES`, new messages are dropped."""
        self._client, self._wake = client, wake
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._writing = False  # It is set while the loop watches for room to write.
        self._codes: list[ReasonCode] = []  # They are the broker's answer to the last CONNECT or SUBSCRIBE.
        client.on_connect = lambda _client, _data, _flags, code, _properties: self._codes.append(code)
        client.on_subscribe = lambda _client, _data, _id, codes, _properties: self._codes.extend(codes)
        client.on_message = lambda _client, _data, message: None if self.is_full else self.inbox.append(message)
        client.on_socket_register_write = lambda *_: None  # With any callback here, paho leaves writing to us.
        client.on_socket_close = lambda *_: self.close()

    @property
    def is_full(self) -> bool:
        return len(self.inbox) >= INBOX_MESSAGES

    async def open(self, host: str, port: int) -> ReasonCode | None:
        """Connect, and return the broker's answer, or None if it hangs up without one.

        The thread only makes the socket. Nothing is sent or watched until it is done, so it cannot race with the loop.
        """
        connecting = self._loop.run_in_executor(None, self._client.connect, host, port, KEEPALIVE_S)
        try:
            await asyncio.shield(connecting)
        except asyncio.CancelledError:
            connecting.add_done_callback(lambda _: late.close() if (late := self._client.socket()) else None)
            raise
        self._socket = cast(socket.socket, self._client.socket())
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._loop.add_reader(self._socket, self._step, self._client.loop_read)
        self._keep_alive()
        await self.until(lambda: self._codes or not self._socket, CONNECT_TIMEOUT_S)
        return self._codes[0] if self._codes else None

    async def send(self, messages: Sequence[Message]) -> None:
        """Publish in order, with one wait for all: a broker acknowledges in order. If any has QoS 1, the last must."""
        *_, last = [self._client.publish(*message) for message in messages]
        await self.until(lambda: not last.rc and last.is_published(), ANSWER_TIMEOUT_S)
        await asyncio.sleep(0)  # QoS 0 needs no wait, and a long backlog of it must not hold up the streams.

    async def subscribe(self, *topics: str) -> bool:
        """Subscribe, and return whether the broker allows all the topics."""
        self._codes.clear()
        self._client.subscribe([(topic, 0) for topic in topics])
        await self.until(lambda: self._codes, CONNECT_TIMEOUT_S)
        return not any(code.is_failure for code in self._codes)

    async def disconnect(self) -> None:
        self._client.disconnect()
        await self.until(lambda: not self._socket, CONNECT_TIMEOUT_S)

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> None:
        """Write what is queued, and wait for `condition`, which is checked after each read and write."""
        if self._socket and self._client.want_write():
            self._step(self._client.loop_write)
        try:
            async with asyncio.timeout(timeout_s):
                while not condition():
                    if not self._socket:
                        raise OSError("the connection closed")
                    self._wake.clear()
                    await self._wake.wait()
        except TimeoutError:
            raise OSError(f"no answer for {timeout_s:g} s") from None

    def close(self) -> None:
        """Close without telling the broker, which then sends the will."""
        if self._socket:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()
            self._socket = None
            self._wake.set()

    def _keep_alive(self) -> None:
        if self._socket:
            self._step(self._client.loop_misc)
            self._loop.call_later(1, self._keep_alive)

    def _step(self, work: Callable[[], object]) -> None:
        try:
            work()
            # The loop cannot see bytes that TLS has decrypted already.
            while isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
                self._client.loop_read()
        except Exception:  # A malformed packet can make paho raise anything.
            self.close()
        if self._socket and self._writing != self._client.want_write():
            self._writing = not self._writing
            if self._writing:
                self._loop.add_writer(self._socket, self._step, self._client.loop_write)
            else:
                self._loop.remove_writer(self._socket)
        self._wake.set()


def _tls_context(settings: Settings) -> ssl.SSLContext:
    if settings.mqtt_key and not settings.mqtt_cert:
        raise SettingsError("mqtt_key is set without mqtt_cert.", "Set both.")
    ca, cert, key = (
        os.path.expanduser(p) if p else None for p in (settings.mqtt_ca, settings.mqtt_cert, settings.mqtt_key)
    )
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise SettingsError(f"mqtt_ca {ca!r} cannot be loaded: {error.strerror}.", "Give a PEM file.") from None
    if ca:  # Python 3.13 would refuse an authority without a key usage, which is how Mosquitto's manual makes one.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")  # Without a password, OpenSSL would prompt for one.
    except OSError as error:
        raise SettingsError(
            f"mqtt_cert {cert!r} or its key cannot be loaded: {error.strerror}.", "Give PEM files without a passphrase."
        ) from None
    return context
