"""Plain TCP and UDP. The sockets are ours, so that headerless audio needs no FFmpeg and a wait can be ended."""

import contextlib
import ipaddress
import logging
import socket
from collections.abc import Iterator

from streamseg.audio.items import Item
from streamseg.sources.containers.decode import decode
from streamseg.sources.network.address import Address
from streamseg.sources.reader import Reader, receive, wait_readable
from streamseg.sources.reconnect import Attempt, ConnectionLost
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker

TCP_TIMEOUT_S = 10.0
DATAGRAM_TIMEOUT_S = 2.0
"""Silence for this long is an outage."""
LISTEN_REMEDY = "Give an address of this machine, and a port that is free."

_log = logging.getLogger("streamseg.sources")


def connect_tcp(address: Address, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Item]:
    remedy = LISTEN_REMEDY if address.listen else "Start the sender first, or add ?listen to let it connect to you."
    try:
        with _accept(address, worker) if address.listen else _dial(address) as connection:
            worker.set_open()

            def fetch() -> bytes:
                if not (data := receive(worker, connection.fileno(), TCP_TIMEOUT_S)):
                    raise ConnectionError("the sender closed the connection")
                attempt.received()
                return data

            yield from decode(worker, Reader(fetch), request)
    except OSError as error:
        raise ConnectionLost(address.label, error, remedy) from None


def connect_udp(address: Address, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Item]:
    try:
        with await_datagram(address, worker) as listener:

            def fetch() -> bytes:
                while not (data := receive(worker, listener.fileno(), DATAGRAM_TIMEOUT_S)):
                    pass  # An empty datagram is not an end.
                attempt.received()
                return data

            yield from decode(worker, Reader(fetch), request, datagrams=True)
    except OSError as error:
        raise ConnectionLost(address.label, error, LISTEN_REMEDY) from None


@contextlib.contextmanager
def await_datagram(address: Address, worker: Worker) -> Iterator[socket.socket]:
    """Yield a socket at `address`, once a datagram has come to it, however long that takes."""
    family, place = _resolve(address)
    host = ipaddress.ip_address(place[0])
    with socket.socket(family, socket.SOCK_DGRAM) as listener:
        with contextlib.suppress(OSError):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 21)
        if host.is_multicast:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if host.version == 4:
                listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, host.packed + bytes(4))
            else:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, host.packed + bytes(4))
        listener.bind(place)
        worker.set_open()
        _log.info("Waiting for audio at %s", address.label)
        wait_readable(worker, listener.fileno())
        yield listener


def _dial(address: Address) -> socket.socket:
    connection = socket.create_connection((address.host, address.port), TCP_TIMEOUT_S)
    connection.settimeout(None)
    return connection


def _accept(address: Address, worker: Worker) -> socket.socket:
    """Return the first client that sends something. A health check that only connects is not a sender."""
    family, place = _resolve(address)
    with socket.create_server(place, family=family) as listener:
        worker.set_open()
        _log.info("Waiting for a sender at %s", address.label)
        while True:
            wait_readable(worker, listener.fileno())
            with contextlib.suppress(ConnectionError, TimeoutError), listener.accept()[0] as connection:
                wait_readable(worker, connection.fileno(), TCP_TIMEOUT_S)
                if connection.recv(1, socket.MSG_PEEK):
                    return connection.dup()


def _resolve(address: Address) -> tuple[socket.AddressFamily, tuple[str, int]]:
    found = socket.getaddrinfo(address.host or "0.0.0.0", address.port, type=socket.SOCK_STREAM)
    family, _, _, _, place = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, (str(place[0]), address.port)
