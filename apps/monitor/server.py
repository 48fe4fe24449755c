"""The streams of a running `streamseg serve`, over `/v1/events`."""

import asyncio
import contextlib
import json
import ssl
from collections.abc import AsyncIterator
from urllib.parse import parse_qsl, urlencode, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.frames import CloseCode

import streamseg

from .feed import Feed

FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 2.0
TIMEOUT_S = 5.0
"""This is the time allowed for a handshake or for a ping's answer, and the time between pings."""
_REFUSAL_WAIT_S = 0.3
_ANSWER_WAIT_S = 30.0
_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}


class _Unreachable(streamseg.StreamsegError):
    """The server could not be reached. Unlike a refusal, this is worth another try."""


class ServerFeed(Feed):
    """Connects on entering, so that a wrong address or token is an error at once. Later it reconnects for ever."""

    saves_voices = True

    def __init__(self, url: str, settings: streamseg.Settings, stream: str | None = None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"//{url}")
            place = parts.netloc if parts.scheme or parts.port else f"{parts.netloc}:{settings.port}"
            usable = parts.hostname and parts.port != 0 and "@" not in place and parts.scheme in ("", *_SCHEMES)
        except ValueError:
            usable = False
        if not usable:
            shown = streamseg.redact(url if "://" in url else f"http://{url}")
            raise streamseg.SettingsError(f"--server is {shown!r}.", "Give a URL such as http://127.0.0.1:8765.")
        query = dict(parse_qsl(parts.query.replace("+", "%2B")))
        if stream:
            query["stream"] = stream
        self._headers = {}
        if token := query.pop("token", None) or settings.token:
            if token.isascii() and token.isprintable():
                self._headers["Authorization"] = f"Bearer {token}"
            else:
                query["token"] = token
        path = parts.path.rstrip("/").removesuffix("/v1/events")
        self.origin = f"{parts.scheme or 'http'}://{place}{path}"
        self._url = f"{_SCHEMES.get(parts.scheme, 'ws')}://{place}{path}/v1/events"
        self._url += f"?{urlencode(query, errors='surrogateescape')}" if query else ""
        self._socket: ClientConnection | None = None
        self._saving: dict[tuple[str, str], asyncio.Future[None]] = {}
        """The `remember` messages that await their answers, by stream and name."""

    async def __aenter__(self) -> "ServerFeed":
        self._socket = await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._socket is not None:
            await self._socket.close()

    async def events(self) -> AsyncIterator[streamseg.Event]:
        while self._socket is not None:
            with contextlib.suppress(ConnectionClosed):
                async for message in self._socket:
                    if event := _decode(message):
                        self._take_answer(event)
                        yield event
            self._socket = None
            yield streamseg.StreamWarning(code="disconnected", message=f"Trying {self.origin} again.")
            delays = streamseg.retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S)
            while self._socket is None:
                await asyncio.sleep(next(delays))
                with contextlib.suppress(_Unreachable):
                    self._socket = await self._connect()
            yield streamseg.StreamWarning(code="connected", message="Connected again.")

    async def rename(self, stream: str, speaker: str, name: str) -> bool:
        """The server answers among the events, with `speaker_named` or with a warning."""
        await self._send("name", stream=stream, speaker=speaker, name=name)
        return True

    async def merge(self, stream: str, speaker: str, into: str) -> None:
        await self._send("merge", stream=stream, speaker=speaker, into=into)

    async def save_voice(self, stream: str, speaker: str, name: str) -> None:
        answer = self._saving[stream, name] = asyncio.get_running_loop().create_future()
        try:
            await self._send("remember", stream=stream, speaker=speaker, name=name)
            await asyncio.wait_for(answer, _ANSWER_WAIT_S)
        except TimeoutError:
            raise streamseg.VoiceError("The server has not said that it saved the voice.", "Try again.") from None
        finally:
            self._saving.pop((stream, name), None)

    def _take_answer(self, event: streamseg.Event) -> None:
        """The server names the speaker once the voice is stored, or else warns of the message."""
        for (stream, name), answer in self._saving.items():
            match event:
                case streamseg.SpeakerNamed() if (event.stream, event.name) == (stream, name) and not answer.done():
                    answer.set_result(None)
                case streamseg.StreamWarning(code="bad_message") if not answer.done():
                    answer.set_exception(streamseg.VoiceError(event.message))

    async def _send(self, type: str, **fields: str) -> None:
        with contextlib.suppress(ConnectionClosed):
            if self._socket is not None:
                return await self._socket.send(json.dumps({"type": type, **fields}))
        raise streamseg.StreamsegError(
            "Nothing was changed, because the connection is lost.", "Try again when it is back."
        )

    async def _connect(self) -> ClientConnection:
        try:
            socket = await connect(
                self._url,
                additional_headers=self._headers,
                proxy=None,
                compression=None,
                open_timeout=TIMEOUT_S,
                ping_interval=TIMEOUT_S,
                ping_timeout=TIMEOUT_S,
                close_timeout=1,
            )
        except (OSError, EOFError, ValueError, WebSocketException) as error:
            remedy = "Is `streamseg serve` running there?"
            if isinstance(error, ssl.SSLCertVerificationError):
                remedy = "Set SSL_CERT_FILE to the certificate that signed the server's."
            cause = streamseg.redact(str(error)) or "no answer"
            raise _Unreachable(f"Cannot connect to {self.origin}: {cause}. {remedy}") from None
        try:  # The server refuses by accepting and then closing with a reason.
            await asyncio.wait_for(socket.wait_closed(), _REFUSAL_WAIT_S)
        except TimeoutError:
            return socket
        reason = streamseg.printable(socket.close_reason or "it gave no reason.")
        if socket.close_code != CloseCode.POLICY_VIOLATION:
            raise _Unreachable(f"{self.origin} closed the connection: {reason}")
        hint = " The monitor sends STREAMSEG_TOKEN." if "token" in reason else ""
        raise streamseg.StreamsegError(f"{self.origin} refused the monitor: {reason}{hint}")


def _decode(message: str | bytes) -> streamseg.Event | None:
    try:
        return streamseg.decode_event(message)
    except streamseg.StreamsegError as error:
        return streamseg.StreamWarning(code="bad_event", message=str(error))
