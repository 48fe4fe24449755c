"""Who may use the server: the token, and the Host and Origin that keep foreign pages out."""

import hashlib
import hmac
import ipaddress
import logging
import re
import socket
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from streamseg import Settings, SettingsError

from .refusal import Refusal

NO_TOKEN = "The token is missing or wrong."
_LOOPBACK_ONLY = "Without a token only loopback is served.", "Set STREAMSEG_TOKEN, or no_token to let anyone in."
_VOICES_CLOSED = "Known voices need a token, as other machines may reach this server.", "Set STREAMSEG_TOKEN."
_QUERY = re.compile(r"[?&#;%].*", re.DOTALL)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """This checks one server's requests. Settings that would open it to anyone by accident raise `SettingsError`."""

    def __init__(self, settings: Settings) -> None:
        exposed = not is_loopback(settings.host)
        if exposed and not settings.token and not settings.no_token:
            raise SettingsError(
                f"Other machines can reach {settings.host!r}, so the server needs a token.",
                "Set STREAMSEG_TOKEN, or give --no-token to let anyone in.",
            )
        self._token = _digest(settings.token.encode(errors="surrogateescape")) if settings.token else None
        self.loopback_only = False
        """A host such as Ray chooses the listening address itself, so this has each request's address checked."""
        self.exposed = exposed
        """This is true if other machines may reach the server."""
        self.origins = [_origin(text) for text in settings.allow_origin]
        names = ["localhost", socket.gethostname(), settings.host, *settings.allow_host]
        names += [urlsplit(origin).netloc for origin in self.origins]
        self._hosts = {_host_name(name) for name in names if name}
        # A public server cannot know all its names. Its token is enough to stop DNS rebinding.
        self._any_host = "*" in self._hosts or (exposed and self._token is not None and not settings.allow_host)

    def check_request(self, scope: Scope) -> None:
        """Refuse, above all, what a page from elsewhere could make the user's browser send."""
        if self.loopback_only and not _came_by_loopback(scope):
            raise Refusal("host", *_LOOPBACK_ONLY)
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if not self._any_host and not self._is_ours(_host_name(host)):
            raise Refusal("host", f"The Host {host[:50]!r} is not allowed.", "Start the server with --allow-host.")
        if origin is None or "*" in self.origins or origin.lower() in self.origins:
            return
        if _without_default_port(origin.lower().partition("://")[2]) != _without_default_port(host.lower()):
            raise Refusal(
                "origin", f"The Origin {origin[:50]!r} is not allowed.", "Start the server with --allow-origin."
            )

    def check_voices(self, scope: Scope, *, from_peer: bool = False) -> None:
        """Call this once a request is admitted. A host of our app may listen where the settings do not say."""
        if self._token is None and (self.exposed or not (from_peer or _came_by_loopback(scope))):
            raise Refusal("voices", *_VOICES_CLOSED)

    def has_token(self, scope: Scope) -> bool:
        """Return whether the request carries the token, or needs none."""
        if self._token is None:
            return True
        offers = [offer.encode(errors="replace") for offer in token_subprotocols(scope)[1:]]
        for key, value in scope["headers"]:
            scheme, _, offer = value.partition(b" ")
            if key.lower() == b"authorization" and scheme.lower() in (b"bearer", b"token"):
                offers.append(offer.strip())
        for pair in scope["query_string"].split(b"&"):
            if pair.startswith(b"token="):
                # A plus is a space to those who encode their query, and itself to those who paste base64.
                offers += [unquote_to_bytes(pair[6:]), unquote_to_bytes(pair[6:].replace(b"+", b" "))]
        return any(self.is_token(offer) for offer in offers[:4])

    def is_token(self, offer: bytes) -> bool:
        """This takes constant time. Comparing digests hides the token's length too."""
        return self._token is None or hmac.compare_digest(_digest(offer), self._token)

    def _is_ours(self, name: str) -> bool:
        """An address, unlike a name, cannot be rebound by a stranger's DNS."""
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._hosts or name.endswith(".localhost")
        return True


def token_subprotocols(scope: Scope) -> list[str]:
    """Return `["token", TOKEN]` if a WebSocket offers it, as Deepgram's do in a browser, which sends no headers."""
    offered = [name.strip() for names in scope.get("subprotocols") or () for name in names.split(",")]
    return offered[:2] if offered[:1] in (["token"], ["bearer"]) else []


def hide_queries_in_logs() -> None:
    """Uvicorn logs each request's query, where tokens and resume keys travel, and its headers when debugging."""
    for name in ("uvicorn.access", "uvicorn.error"):
        logging.getLogger(name).addFilter(_without_query)


def _without_query(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            _QUERY.sub("", arg) if isinstance(arg, str) and arg.startswith("/") else arg for arg in record.args
        )
    return record.levelno >= logging.INFO


def _came_by_loopback(scope: Scope) -> bool:
    return is_loopback((scope.get("server") or [""])[0])


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _origin(text: str) -> str:
    """Return an allowed origin as a browser would write it."""
    origin = text.lower().rstrip("/")
    if origin not in ("*", "null") and not re.fullmatch(r"[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", origin):
        raise SettingsError(f"allow_origin has {text!r}.", "Give a scheme and a host, such as https://app.example.com.")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _without_default_port(host: str) -> str:
    return host.removesuffix(":443").removesuffix(":80")


def _host_name(host: str) -> str:
    """Return `host` without its port, brackets or final dot."""
    return re.sub(r":\d*$", "", host.lower()).strip("[]").removesuffix(".")
