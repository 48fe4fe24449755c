"""The one HTTP client of sources. It speaks only HTTP and HTTPS, and checks the certificate of every request."""

import contextlib
import logging
import re
import ssl
import threading
from collections.abc import Iterator
from typing import Any

import certifi
import httpx

from streamseg.sources.worker import THREAD_NAME, Worker

RETRY_DELAYS_S = (0.5, 2.0, 4.0)
"""These are the waits before a request is made again."""
MAX_RETRY_AFTER_S = 60.0
MAX_REDIRECTS = 10

_MISSING = (404, 410, 416)
_BUSY = (408, 429)
_COMPRESSION = re.compile(r"gzip|deflate|br|zstd", re.IGNORECASE)

# These log whole URLs and cookies. What they say of the application's own requests is left alone.
for _name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks"):
    logging.getLogger(_name).addFilter(lambda _: threading.current_thread().name != THREAD_NAME)


def tls_context() -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=ssl.get_default_verify_paths().cafile or certifi.where())
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # From Python 3.13, strict checking refuses many private authorities.
    return tls


class NotFound(OSError):
    """The server does not have this."""


class Refused(OSError):
    """This cannot be had, and asking again in the same way will not help."""


class HttpClient:
    """It keeps cookies and credentials between requests. Failures are OSError, with a reason that quotes no URL."""

    def __init__(self, worker: Worker, timeout_s: float) -> None:
        self.worker, self.timeout_s = worker, timeout_s
        self._credentials: dict[tuple[str, str, int | None], tuple[str, str]] = {}
        # Only the servers that have asked for a login have one.
        self._logins: dict[tuple[str, str, int | None], httpx.Auth] = {}
        try:
            self._client = httpx.Client(verify=tls_context(), timeout=timeout_s, headers={"User-Agent": "streamseg"})
        except (ImportError, ValueError, httpx.InvalidURL):
            raise Refused("the proxy in http_proxy, https_proxy, all_proxy or no_proxy cannot be used") from None

    def close(self) -> None:
        self._client.close()

    def open(self, url: str, byte_range: str | None = None) -> httpx.Response:
        """Return a successful response, whose body is still to be read. A server that is busy is asked again."""
        headers = {"Accept-Encoding": "identity" if byte_range else "gzip"}
        headers |= {"Range": f"bytes={byte_range}"} if byte_range else {}
        delays = list(RETRY_DELAYS_S)
        while True:
            with self._as_os_error():
                response = self._follow_redirects(httpx.URL(url), headers)
            if response.is_success:
                return response
            response.close()
            status, asked = response.status_code, response.headers.get("Retry-After", "")
            if not delays or not (status in _BUSY or (status == 503 and asked)):
                kind = NotFound if status in _MISSING else OSError if status in _BUSY or status >= 500 else Refused
                raise kind(f"the server answered {status}")
            self.worker.sleep(max(delays.pop(0), min(float(asked) if asked.isdecimal() else 0, MAX_RETRY_AFTER_S)))

    def chunks(self, response: httpx.Response) -> Iterator[bytes]:
        """Yield the body as it arrives, decompressed."""
        with contextlib.closing(response), self._as_os_error():
            if compression(response) not in ([], ["gzip"], ["deflate"]):  # Other kinds can expand without a bound.
                raise Refused("it is compressed in a way other than gzip")
            for chunk in response.iter_bytes():
                self.worker.raise_if_stopped()
                yield chunk

    def get(self, url: str, most_bytes: int, part: range | None = None) -> tuple[bytes, str]:
        """Return the whole body or the bytes in `part`, and the URL that gave them after any redirects."""
        data = bytearray()
        with contextlib.closing(self.open(url, f"{part.start}-{part.stop - 1}" if part else None)) as response:
            at = first_byte(response)
            for chunk in self.chunks(response):
                data += chunk[max(part.start - at, 0) : part.stop - at] if part else chunk
                at += len(chunk)
                if len(data) > most_bytes:
                    raise too_large(most_bytes)
                if part and at >= part.stop and response.status_code != 206:  # The server serves no ranges.
                    break
        return bytes(data), str(response.url)

    def _follow_redirects(self, url: httpx.URL, headers: dict[str, str]) -> httpx.Response:
        """Each step is a request of its own, so that it carries the credentials of its own server and no others."""
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send(url, headers)
            if response.next_request is None:
                return response
            response.close()
            url = response.next_request.url
        raise Refused(f"it is redirected over {MAX_REDIRECTS} times")

    def _send(self, url: httpx.URL, headers: dict[str, str]) -> httpx.Response:
        if url.scheme not in ("http", "https"):
            raise Refused("it names something other than an HTTP URL")
        origin = url.scheme, url.host, url.port
        if url.userinfo:
            for scheme in (url.scheme, "https"):
                self._credentials[scheme, url.host, url.port] = url.username, url.password

        def send() -> httpx.Response:
            request = self._client.build_request(
                "GET", url.copy_with(userinfo=b""), headers=headers, extensions={"trace": _accept_shoutcast}
            )
            return self._client.send(request, stream=True, auth=self._logins.get(origin))

        response = send()
        if response.status_code != 401 or origin not in self._credentials:
            return response
        response.close()
        challenges = response.headers.get_list("WWW-Authenticate")
        is_digest = any(challenge.lower().startswith("digest ") for challenge in challenges)
        self._logins[origin] = (httpx.DigestAuth if is_digest else httpx.BasicAuth)(*self._credentials[origin])
        return send()

    @contextlib.contextmanager
    def _as_os_error(self) -> Iterator[None]:
        try:
            yield
        except httpx.TimeoutException:
            raise TimeoutError(f"nothing came for {self.timeout_s:g} s") from None
        except httpx.TransportError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, OSError):
                cause = cause.__cause__ or cause.__context__
            if isinstance(cause, ssl.SSLCertVerificationError):
                reason = cause.verify_message.rstrip(".")
                raise Refused(f"a certificate is not trusted (SSL_CERT_FILE): {reason}") from None
            raise OSError(getattr(cause, "strerror", None) or "the answer broke off, or is not valid HTTP") from None
        # Digest authentication raises the last two.
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, NotImplementedError):
            raise OSError("a URL or an answer is not valid HTTP") from None


def compression(response: httpx.Response) -> list[str]:
    return _COMPRESSION.findall(response.headers.get("Content-Encoding", "").lower())


def first_byte(response: httpx.Response) -> int:
    """Return where in the file the body begins."""
    found = re.match(r"bytes[ =](\d{1,18})-", response.headers.get("Content-Range", ""))
    return int(found[1]) if found and response.status_code == 206 else 0


def too_large(most_bytes: int) -> Refused:
    return Refused(f"an answer is over {most_bytes >> 20} MiB")


def _accept_shoutcast(event: str, facts: dict[str, Any]) -> None:
    """SHOUTcast 1 begins its response with `ICY 200 OK`, which httpx refuses. This makes it HTTP/1.0."""
    if event == "connection.connect_tcp.complete":
        connection = facts["return_value"]

        def first_read(*arguments: Any, **options: Any) -> bytes:
            del connection.read
            return re.sub(rb"\AICY ", b"HTTP/1.0 ", connection.read(*arguments, **options))

        connection.read = first_read
