"""HTTP and RTSP, which FFmpeg speaks. Neither can lead it to a local file."""

import io
import tempfile
from collections.abc import Generator, Iterator

import av
from av.container import InputContainer

from streamseg.errors import SettingsError
from streamseg.sources import hls, media
from streamseg.sources.address import Address, parse_address
from streamseg.sources.base import Piece
from streamseg.sources.decode import TAG_BYTES, decode
from streamseg.sources.playlists import Progress
from streamseg.sources.reader import FileReader
from streamseg.sources.reconnect import Attempt, Dropped
from streamseg.sources.request import Request
from streamseg.sources.sockets import DATAGRAM_TIMEOUT_S, LISTEN_REMEDY
from streamseg.sources.web import Web, authorities
from streamseg.sources.worker import Worker

HTTP_TIMEOUT_S = 15.0
RTSP_TIMEOUT_S = 5.0
MAX_NESTED_PLAYLISTS = 4

_HTTP_PROTOCOLS = "http,https,tcp,tls,httpproxy"
_DEMUXERS = ",".join(av.formats_available - {"hls", "dash", "concat", "imf"})
"""Those left out make requests of their own, and check no certificate for them."""
_SIZE_MARGINS = {"wav": 1.0, "aiff": 1.0, "mov": 1.05}
_NOT_MEDIA = ("Invalid data found when processing input", "Invalid argument", "End of file")
_URL_REMEDY = "Check the URL and its credentials, and that it serves audio."


def connect_http(
    address: Address, request: Request, live: bool, progress: Progress, worker: Worker, attempt: Attempt, depth: int = 0
) -> Iterator[Piece]:
    """Ends with a recording, and fails with a stream so that it is opened again."""
    try:
        container = _open_http(address, request)
    except OSError as error:
        if str(error) not in _NOT_MEDIA or depth == MAX_NESTED_PLAYLISTS:
            trust = " Its certificate must be trusted (SSL_CERT_FILE)." if address.scheme == "https" else ""
            raise Dropped(address.label, error, _URL_REMEDY + trust) from None
    else:
        yield from _play_http(container, address, request, live, worker, attempt)
        return
    web = Web(worker, HTTP_TIMEOUT_S)
    try:
        playlist = hls.load_playlist(web, address.url)
        if not playlist.links:
            follower = hls.Follower(address.url, web, progress, worker, attempt)
            yield from follower.pieces(playlist, request, HTTP_TIMEOUT_S)
        for number, link in enumerate(playlist.links):
            if (place := (address.url, number, link)) not in progress.links_done:
                if not link.lower().startswith(("http://", "https://")):
                    raise OSError("it names something other than an HTTP URL")
                yield from connect_http(parse_address(link), request, live, progress, worker, attempt, depth + 1)
                progress.links_done.add(place)
                progress.next_segment = progress.last_segment = None
    except (OSError, SettingsError) as error:
        raise Dropped(address.label, error, _URL_REMEDY) from None


def _play_http(
    container: InputContainer, address: Address, request: Request, live: bool, worker: Worker, attempt: Attempt
) -> Iterator[Piece]:
    is_mp4, is_endless = "mp4" in container.format.name, any(key.startswith("icy-") for key in container.metadata)
    has_length = not is_endless and (container.size or 0) > 0
    is_stream = is_endless or live or attempt.follows_loss
    if has_length and _may_be_appended(container):
        container.close()
        yield from _download(address, request, worker)
        return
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


def _may_be_appended(container: InputContainer) -> bool:
    """Whether a file is larger than the sound that its header states, where FFmpeg would stop."""
    kind, (stream, *others) = container.format.name.split(",")[0], [*container.streams] or [None]
    if kind in ("caf", "w64"):  # FFmpeg reckons their length from their size
        return True
    if kind not in _SIZE_MARGINS or others or not isinstance(stream, av.AudioStream) or not stream.codec_context:
        return False
    stated_bytes = (stream.codec_context.bit_rate or 0) / 8 * (container.duration or 0) / av.time_base
    return stated_bytes > 0 and (container.size or 0) > _SIZE_MARGINS[kind] * stated_bytes + TAG_BYTES


def _open_http(address: Address, request: Request) -> InputContainer:
    # `reconnect` resumes a download that breaks off, where the server serves ranges.
    options = {**media.QUICK_START, "reconnect": "1", "reconnect_delay_max": "7", "tls_verify": "1"}
    options |= {"ca_file": authorities(), "format_whitelist": _DEMUXERS}
    demuxer = None
    if request.format is not None:
        demuxer = request.format.encoding
        options |= {"sample_rate": str(request.format.rate), "ch_layout": f"{request.format.channels}C"}
    return media.open_input(address.url, _HTTP_PROTOCOLS, options, demuxer, HTTP_TIMEOUT_S)


def _download(address: Address, request: Request, worker: Worker) -> Iterator[Piece]:
    """A recording that cannot be read front to back, by way of a temporary file."""
    with tempfile.TemporaryFile() as file:
        try:
            file.writelines(Web(worker, HTTP_TIMEOUT_S).chunks(address.url))
            file.flush()
        except OSError:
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


def receive_rtp(description: bytes, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Piece]:
    """RTP of a kind that only FFmpeg can take apart, such as AMR."""
    worker.set_open()
    while True:  # until the sender starts
        worker.raise_if_stopped()
        try:
            container = media.open_input(
                io.BytesIO(description), "rtp,udp", media.QUICK_START, "sdp", DATAGRAM_TIMEOUT_S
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
) -> Generator[Piece, None, media.Recording]:
    with container:
        attempt.received()
        recording = media.Recording(container, request, datagrams=datagrams)
        worker.duration = recording.duration
        try:
            yield from recording.pieces(worker)
        finally:
            attempt.last_at = recording.last_packet_at
    return recording
