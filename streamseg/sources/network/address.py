"""The URL of a source, and what may be shown of it."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from streamseg.errors import SettingsError
from streamseg.text import printable

SCHEMES = ("rtsp", "rtp", "http", "https", "tcp", "udp")
URL_REMEDY = "Check the URL and its credentials, and that it serves audio."
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


@dataclass(frozen=True, repr=False)
class Address:
    """`label` and `name` leave out the credentials, the query and the folders, where cameras put passwords too."""

    url: str
    scheme: str
    host: str
    port: int
    listen: bool
    label: str
    name: str
    is_file: bool


def parse_address(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme not in SCHEMES:
        raise SettingsError(f"URLs that start with {scheme[:20]}:// are not supported.", f"Use {', '.join(SCHEMES)}.")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or 0
        host.encode("idna")
        if not url.isprintable():
            raise ValueError
    except ValueError:
        raise SettingsError(
            f"The {scheme} URL is not valid.", "Check its host and port, and percent-encode any / ? # in a password."
        ) from None
    listen = scheme in ("udp", "rtp") or parse_qs(parts.query, keep_blank_values=True).get("listen", ["0"]) != ["0"]
    if listen and scheme in ("rtsp", "http", "https"):
        listen = False
    if (not host and not listen) or (not port and scheme in ("tcp", "udp", "rtp")):
        raise SettingsError(f"The {scheme} URL is not complete.", f"Give it as {scheme}://HOST:PORT.")

    label, name = f"{scheme}://{parts.netloc.rpartition('@')[2]}", f"{host or scheme}-{port}" if port else host
    file = PurePosixPath(unquote(parts.path))
    is_file = False
    if "@" in rest and "@" not in parts.netloc:  # What looks like the host may be the start of a password.
        label, name = f"the {scheme} source", scheme
    elif scheme in ("http", "https") and re.fullmatch(r"[^=&]+\.\w{2,4}", file.name):
        label, name = f"{label}/{'.../' if len(file.parts) > 2 else ''}{file.name}", file.stem
        is_file = True
    return Address(f"{scheme}://{rest}", scheme, host, port, listen, printable(label), name, is_file)
