"""Listens for RTP, at a URL or where a session description (SDP) says."""

import contextlib
import ipaddress
import re
import socket
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from pathlib import Path

from streamseg.audio.items import Item
from streamseg.audio.pcm import AudioFormat
from streamseg.errors import SettingsError
from streamseg.sources.containers.decode import decode
from streamseg.sources.network import rtsp, sockets
from streamseg.sources.network.address import Address, parse_address
from streamseg.sources.network.rtp import Depacketizer, JitterBuffer, Packet
from streamseg.sources.network.rtp_payloads import COMFORT_NOISE, MPEG_TS, STATIC_PAYLOADS, Payload, static_payloads
from streamseg.sources.reader import Reader, receive
from streamseg.sources.reconnect import Attempt, ConnectionLost
from streamseg.sources.request import Request
from streamseg.sources.worker import POLL_S, Worker

PAUSE_TIMEOUT_S = 60.0
"""A sender that is known to pause during silence counts as lost after this long."""
_SDP_BYTES = 16384
_ENCODINGS = {"mulaw": "pcm_mulaw", "alaw": "pcm_alaw", "s16le": "pcm_s16be"}
_CODECS = {"pcmu": "pcm_mulaw", "pcma": "pcm_alaw", "l16": "pcm_s16be", "l24": "pcm_s24be", "opus": "opus"}
_AAC_EXTRAS = ("maxdisplacement", "ctsdeltalength", "dtsdeltalength", "auxiliarydatasizelength")


def connect_rtp(address: Address, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Item]:
    format, dynamic = request.format, None
    if format and format.encoding in _ENCODINGS:
        dynamic = Payload(_ENCODINGS[format.encoding], format.rate, format.channels)
    return _listen(address, static_payloads(dynamic), dynamic, request, worker, attempt)


def connect_sdp(path: Path, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Item]:
    try:
        with path.open("rb") as file:
            description = file.read(_SDP_BYTES)
    except OSError as error:
        raise ConnectionLost(request.label, error, "Check the path.") from None
    if session := _session(description.decode(errors="replace")):
        return _listen(replace(session[0], label=request.label), session[1], None, request, worker, attempt)
    return rtsp.receive_rtp(description, request, worker, attempt)


def _session(description: str) -> tuple[Address, dict[int, Payload]] | None:
    """Return where the audio comes and what its types hold, unless it is of a kind that is left to FFmpeg."""
    head, *sections = re.split(r"^m=", description, flags=re.MULTILINE)
    audio = next((section for section in sections if section.startswith("audio ")), "")
    media = re.match(r"audio (\d{1,5}) RTP/AVPF?((?: \d{1,3})+)", audio)
    place = re.search(r"^c=IN IP[46] ([^\s/]+)", audio + "\n" + head, re.MULTILINE)
    if not media or not place or "a=source-filter" in description:
        return None
    maps = re.findall(r"^a=rtpmap:(\d{1,3}) ([\w.-]+)/(\d{1,7})(?:/(\d{1,3}))?", audio, re.MULTILINE)
    named = {int(type): (name.lower(), int(clock), int(channels or 1)) for type, name, clock, channels in maps}
    payloads = dict(STATIC_PAYLOADS)
    try:
        for type in map(int, media[2].split()):
            name, clock, channels = named.get(type, ("", 0, 0))
            config = _aac_config(audio, type) if name == "mpeg4-generic" else b""
            if config or name in _CODECS:
                AudioFormat(rate=clock, channels=channels)
                payloads[type] = Payload(_CODECS.get(name, "aac"), clock, channels, config)
            elif name == "cn":
                payloads[type] = COMFORT_NOISE
            elif type not in payloads and name != "telephone-event":
                return None
        ip = ipaddress.ip_address(place[1])
        host = str(ip) if ip.is_multicast else "::" if ip.version == 6 else "0.0.0.0"
        return parse_address(f"rtp://{f'[{host}]' if ip.version == 6 else host}:{media[1]}"), payloads
    except (ValueError, SettingsError):
        return None


def _aac_config(section: str, type: int) -> bytes:
    """Return the decoder's set-up, if frames are packed in the usual way: AAC-hbr, in order, with nothing but their
    sizes.
    """
    line = re.search(rf"^a=fmtp:{type} (.*)", section, re.MULTILINE)
    facts = dict(re.findall(r"(\w+)=([\w-]+)", line[1].lower() if line else ""))
    is_plain = facts.get("mode") == "aac-hbr" and facts.keys().isdisjoint(_AAC_EXTRAS)
    return bytes.fromhex(facts.get("config", "")) if is_plain else b""


def _listen(
    address: Address,
    payloads: Mapping[int, Payload],
    dynamic: Payload | None,
    request: Request,
    worker: Worker,
    attempt: Attempt,
) -> Iterator[Item]:
    request.require_track(1)
    jitter_buffer, depacketizer, received_at = (
        JitterBuffer(address.label),
        Depacketizer(request, payloads, dynamic),
        None,
    )

    def packets(listener: socket.socket) -> Iterator[tuple[Packet, int | None] | None]:
        """Yield packets in order, and None now and then. Raises TimeoutError when the sender has stopped."""
        sent_at = 0.0
        while True:
            with contextlib.suppress(TimeoutError):
                jitter_buffer.add(receive(worker, listener.fileno(), POLL_S), time.monotonic())
            for packet, lost in jitter_buffer.take(now := time.monotonic()):
                sent_at = now
                yield packet, lost
            limit_s = PAUSE_TIMEOUT_S if depacketizer.pauses else sockets.DATAGRAM_TIMEOUT_S
            if received_at is not None and now - sent_at > limit_s:
                raise TimeoutError(f"nothing came for {limit_s:g} s")
            yield None

    def transport_stream(first: Packet, rest: Iterator[tuple[Packet, int | None] | None]) -> Iterator[bytes]:
        nonlocal received_at
        for packet in takewhile(lambda each: each.type == MPEG_TS, chain([first], (each[0] for each in rest if each))):
            attempt.received()
            received_at = packet.arrived
            yield from filter(None, [packet.data])

    try:
        with sockets.await_datagram(address, worker) as listener:
            for found in (due := packets(listener)):
                if found and found[0].type == MPEG_TS:
                    reader = Reader(partial(next, transport_stream(found[0], due), b""))
                    for item in decode(worker, reader, replace(request, format=None), datagrams=True):
                        yield from (item, *jitter_buffer.take_notices())
                    continue
                items = depacketizer.add(*found) if found else depacketizer.fill(time.monotonic())
                if found:
                    packet, lost = found
                    if lost is None and packet.follows(attempt.last_packet):  # What seemed an outage was a pause.
                        depacketizer.pauses = True
                    attempt.last_packet = packet.sender, packet.number
                if items or depacketizer.received_at not in (None, received_at):
                    attempt.received()
                    received_at = depacketizer.received_at
                yield from (*items, *(jitter_buffer.take_notices() if items else ()))
    except OSError as error:
        yield from depacketizer.flush()
        raise ConnectionLost(address.label, error, sockets.LISTEN_REMEDY) from None
