"""HTTP, RTSP and RTP, which FFmpeg speaks. None of them can lead it to a local file."""

import http.client
import io
import ipaddress
import ssl
import tempfile
import urllib.request
from collections.abc import Generator, Iterator
from pathlib import Path

import certifi
from av.container import InputContainer

from streamseg.errors import SourceError
from streamseg.sources import media
from streamseg.sources.address import Address
from streamseg.sources.base import Piece
from streamseg.sources.decode import decode
from streamseg.sources.reader import READ_BYTES, FileReader, receive
from streamseg.sources.reconnect import Attempt, Dropped
from streamseg.sources.repeats import Repeats
from streamseg.sources.request import Request
from streamseg.sources.sockets import DATAGRAM_TIMEOUT_S, LISTEN_REMEDY, await_datagram
from streamseg.sources.worker import Worker

HTTP_TIMEOUT_S = 15.0
RTSP_TIMEOUT_S = 5.0

_HTTP_PROTOCOLS = "http,https,tcp,tls,crypto,httpproxy"
_URL_REMEDY = "Check the URL and its credentials, and that it serves audio."
_RTP_STATIC_TYPES = range(35)
_RTP_WITHOUT_SPEECH = (13, 72, 73, 74, 75, 76)  # comfort noise, and RTCP on the same port
_RTP_ENCODINGS = {"mulaw": "PCMU", "alaw": "PCMA", "s16le": "L16"}
_SDP_BYTES = 16384


def connect_http(
    address: Address, request: Request, live: bool, repeats: Repeats, worker: Worker, attempt: Attempt
) -> Iterator[Piece]:
    """Ends with a recording, and fails with a stream so that it is opened again."""
    container = _open_http(address, request)
    if container.format.name == "hls" and (attempt.follows_loss or not container.duration):
        yield from _follow_broadcast(container, address, request, repeats, worker, attempt)
        return
    is_mp4, is_endless = "mp4" in container.format.name, any(key.startswith("icy-") for key in container.metadata)
    has_length = not is_endless and (container.size or 0) > 0
    is_stream = is_endless or live or attempt.follows_loss
    recording = yield from _play(container, request, worker, attempt)
    if is_mp4 and has_length and not recording.decoded_s:  # its index comes last, and the server serves no ranges
        yield from _download(address, request, worker)
        return
    if not recording.decoded_s:
        raise Dropped(address.label, recording.failure or "it holds none", _URL_REMEDY)
    if not has_length:
        # Then only its pace tells a recording from a stream whose sender has stopped.
        if is_stream or recording.waited_s > recording.decoded_s / 4:
            raise Dropped(address.label, "the stream stopped", _URL_REMEDY)
        recording.failure = None  # FFmpeg takes the end of any such answer for a failure
    if recording.is_cut:
        yield request.truncated()


def _follow_broadcast(
    container: InputContainer, address: Address, request: Request, repeats: Repeats, worker: Worker, attempt: Attempt
) -> Iterator[Piece]:
    """A live playlist. FFmpeg stops alike at its end and at a failure, but one that has ended states its length."""
    if not container.duration:
        repeats.rejoin()
        recording = yield from _play(container, request, worker, attempt, repeats=repeats)
        if recording.failure:
            raise Dropped(address.label, recording.failure, _URL_REMEDY)
        container = _open_http(address, request)
    with container:
        if not container.duration:
            raise Dropped(address.label, "the stream stopped", _URL_REMEDY)


def _open_http(address: Address, request: Request) -> InputContainer:
    # `reconnect` resumes a download that breaks off, where the server serves ranges.
    options = {**media.QUICK_START, "reconnect": "1", "reconnect_delay_max": "7", "tls_verify": "1"}
    options["ca_file"] = ssl.get_default_verify_paths().cafile or certifi.where()
    demuxer = None
    if request.format is not None:
        demuxer = request.format.encoding
        options |= {"sample_rate": str(request.format.rate), "ch_layout": f"{request.format.channels}C"}
    try:
        return media.open_input(address.url, _HTTP_PROTOCOLS, options, demuxer, HTTP_TIMEOUT_S)
    except OSError as error:
        trust = " Its certificate must be trusted (SSL_CERT_FILE)." if address.scheme == "https" else ""
        raise Dropped(address.label, error, _URL_REMEDY + trust) from None


def _download(address: Address, request: Request, worker: Worker) -> Iterator[Piece]:
    """A recording that cannot be read front to back, by way of a temporary file."""
    with tempfile.TemporaryFile() as file:
        try:
            with urllib.request.urlopen(address.url, timeout=HTTP_TIMEOUT_S) as answer:
                while data := answer.read(READ_BYTES):
                    worker.raise_if_stopped()
                    file.write(data)
            file.flush()
        except (OSError, ValueError, http.client.HTTPException):  # their messages may quote the URL
            raise Dropped(address.label, "it can be read only whole", "Download it, and give the file.") from None
        yield from decode(worker, FileReader(worker, file.fileno()), request)


def connect_rtsp(address: Address, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Piece]:
    options = {**media.QUICK_START, "rtsp_flags": "prefer_tcp", "allowed_media_types": "audio"}
    try:
        container = media.open_input(address.url, "rtp,udp,tcp", options, "rtsp", RTSP_TIMEOUT_S)
    except OSError as error:
        raise Dropped(address.label, error, _URL_REMEDY) from None
    recording = yield from _play(container, request, worker, attempt, datagrams=True)
    raise Dropped(address.label, recording.failure or "the stream ended", _URL_REMEDY)


def connect_rtp(address: Address, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Piece]:
    """Learns the payload type from the first packet, and describes the stream to FFmpeg."""
    try:
        with await_datagram(address, worker) as listener:
            host = listener.getsockname()[0]
            while len(packet := receive(worker, listener.fileno())) > 1 and packet[1] & 127 in _RTP_WITHOUT_SPEECH:
                pass
    except OSError as error:
        raise Dropped(address.label, error, LISTEN_REMEDY) from None
    if len(packet) < 12 or packet[0] >> 6 != 2:
        raise SourceError(f"What arrives at {address.label} is not RTP. For plain datagrams, use udp://.")
    payload_type, ip = packet[1] & 127, ipaddress.ip_address(host)
    lines = ["v=0", f"c=IN IP{ip.version} {host}", f"m=audio {address.port} RTP/AVP {payload_type}"]
    if payload_type not in _RTP_STATIC_TYPES:
        format = request.format
        if format is None or format.encoding not in _RTP_ENCODINGS:
            raise SourceError(
                f"{address.label} receives RTP of payload type {payload_type}, which does not say what it holds. "
                "Give the sender's .sdp file as the source, or --encoding (mulaw, alaw, or s16le for L16) and --rate."
            )
        lines.append(f"a=rtpmap:{payload_type} {_RTP_ENCODINGS[format.encoding]}/{format.rate}/{format.channels}")
    options = {} if ip.is_multicast else {"localaddr": host}
    yield from _receive_rtp("\n".join([*lines, ""]).encode(), options, request, worker, attempt)


def connect_sdp(path: Path, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Piece]:
    """RTP as a sender's session description has it."""
    try:
        with path.open("rb") as file:
            description = file.read(_SDP_BYTES)
    except OSError as error:
        raise Dropped(request.label, error, "Check the path.") from None
    yield from _receive_rtp(description, {}, request, worker, attempt)


def _receive_rtp(
    description: bytes, options: dict[str, str], request: Request, worker: Worker, attempt: Attempt
) -> Iterator[Piece]:
    worker.set_open()
    while True:  # until the sender starts
        worker.raise_if_stopped()
        try:
            container = media.open_input(
                io.BytesIO(description), "rtp,udp", media.QUICK_START | options, "sdp", DATAGRAM_TIMEOUT_S
            )
        except TimeoutError:
            continue
        except OSError as error:
            raise Dropped(
                request.label, error, "Check the RTP stream's description, and that its ports are free."
            ) from None
        recording = yield from _play(container, request, worker, attempt, datagrams=True)
        if recording.decoded_s:
            raise Dropped(request.label, recording.failure or "the stream ended", LISTEN_REMEDY)
        worker.sleep(0.05)


def _play(
    container: InputContainer,
    request: Request,
    worker: Worker,
    attempt: Attempt,
    *,
    datagrams: bool = False,
    repeats: Repeats | None = None,
) -> Generator[Piece, None, media.Recording]:
    with container:
        attempt.received()
        recording = media.Recording(container, request, datagrams=datagrams, repeats=repeats)
        worker.duration = recording.duration
        try:
            yield from recording.pieces(worker)
        finally:
            attempt.last_at = recording.last_packet_at
    return recording
