"""The listening socket, and the checks to make before the models are loaded."""

import socket
import ssl
import sys

from streamseg import Settings, SettingsError

from ..admission.guards import Guard

BACKLOG = 4096
SEGMENT_BYTES = 1460
RECEIVE_BUFFER_BYTES = 64 << 10


def check_listening(settings: Settings) -> None:
    Guard(settings)
    if not settings.tls_cert:
        if settings.tls_key:
            raise SettingsError("tls_key is set without tls_cert.", "Give both.")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise SettingsError(
            f"Cannot use the certificate {settings.tls_cert} with the key {settings.tls_key or 'in it'}: "
            f"{error.strerror}.",
            "Give --tls-cert and --tls-key as PEM files that match, without a password.",
        ) from None


def bind(host: str, port: int, *, shared: bool = False) -> socket.socket:
    """Return a socket that does not listen yet. Linux spreads a port's connections over its `shared` sockets."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        if sys.platform != "win32":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        _keep_queues_short(listener)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise SettingsError(
            f"Cannot listen on {host!r}, port {port}: {error}.", "Choose another --host or --port."
        ) from None
    return listener


def _keep_queues_short(listener: socket.socket) -> None:
    """A client that is held back sends its pings behind its audio, and hangs up if they take too long.

    Left alone, the two kernels queue two minutes of audio; these sizes make it a third. The sender's queue grows with
    the segment, which is 64 KB on loopback.
    """
    if sys.platform == "linux":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES)
