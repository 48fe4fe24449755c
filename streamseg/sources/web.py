"""Requests that we make ourselves: over HTTP or HTTPS only, and each with its certificate checked."""

import http.client
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from urllib.parse import quote, unquote, urlsplit

import certifi

from streamseg.sources.reader import READ_BYTES
from streamseg.sources.worker import Worker

_IN_A_URL = "%/:?#[]@!$&'()*+,;="


def authorities() -> str:
    """The file of trusted certificates."""
    return ssl.get_default_verify_paths().cafile or certifi.where()


class Missing(OSError):
    """The server answers that it will not give this."""


class Web:
    """Keeps cookies and credentials between requests. Failures are OSError, with a reason that quotes no URL."""

    def __init__(self, worker: Worker, timeout_s: float) -> None:
        self._worker, self._timeout_s = worker, timeout_s
        self._passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        tls = ssl.create_default_context(cafile=authorities())
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as for FFmpeg's requests, and before Python 3.13
        self._opener = urllib.request.OpenerDirector()  # the default one also opens files and FTP
        self._opener.addheaders = [("User-Agent", "streamseg")]
        for handler in (
            urllib.request.ProxyHandler(),
            urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(context=tls),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPBasicAuthHandler(self._passwords),
            urllib.request.HTTPDigestAuthHandler(self._passwords),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)
        self.url = ""
        """Where the last answer came from, after any redirects."""

    def get(self, url: str, most_bytes: int, part: range | None = None) -> bytes:
        """The whole answer, or the bytes in `part`."""
        data = bytearray()
        for chunk in self.chunks(url, part):
            data += chunk
            if len(data) > most_bytes:
                raise OSError(f"an answer is over {most_bytes >> 20} MiB")
        return bytes(data)

    def chunks(self, url: str, part: range | None = None) -> Iterator[bytes]:
        headers = {} if part is None else {"Range": f"bytes={part.start}-{part.stop - 1}"}
        try:
            request = urllib.request.Request(self._without_credentials(url), headers=headers)
            with self._opener.open(request, timeout=self._timeout_s) as answer:
                self.url, at = answer.url, part.start if part and answer.status == 206 else 0
                while data := answer.read1(READ_BYTES):
                    self._worker.raise_if_stopped()
                    yield data if part is None else data[max(part.start - at, 0) : part.stop - at]
                    at += len(data)
                    if part is not None and at >= part.stop:
                        return
                if answer.length:
                    raise OSError("an answer broke off")
        except urllib.error.HTTPError as error:
            error.close()
            raise (Missing if error.code < 500 else OSError)(f"the server answered {error.code}") from None
        except urllib.error.URLError as error:
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                cause = error.reason.verify_message.rstrip(".")
                raise OSError(f"a certificate is not trusted (SSL_CERT_FILE): {cause}") from None
            raise OSError(getattr(error.reason, "strerror", None) or "no connection") from None
        except (ValueError, http.client.HTTPException):
            raise OSError("a URL or an answer is not valid HTTP") from None

    def _without_credentials(self, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise Missing("it names something other than an HTTP URL")
        place = parts.netloc.rpartition("@")[2]
        if parts.username is not None:
            site = f"{parts.scheme}://{place}"
            self._passwords.add_password(None, site, unquote(parts.username), unquote(parts.password or ""))
        path, query = (quote(each, _IN_A_URL) for each in (parts.path, parts.query))
        return parts._replace(netloc=place, path=path, query=query).geturl()
