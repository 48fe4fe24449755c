"""RTSP, and the kinds of RTP that are left to FFmpeg. Neither can lead it to a local file."""

import io
from collections.abc import Generator, Iterator

from av.container import InputContainer

from streamseg.audio.items import Item
from streamseg.sources.containers import media
from streamseg.sources.network.address import URL_REMEDY, Address
from streamseg.sources.network.sockets import DATAGRAM_TIMEOUT_S, LISTEN_REMEDY
from streamseg.sources.reconnect import Attempt, ConnectionLost
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker

RTSP_TIMEOUT_S = 5.0


def connect_rtsp(address: Address, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Item]:
    options = {**media.QUICK_START, "rtsp_flags": "prefer_tcp", "allowed_media_types": "audio"}
    try:
        container = media.open_input(address.url, "rtp,udp,tcp", options, "rtsp", RTSP_TIMEOUT_S)
    except OSError as error:
        raise ConnectionLost(address.label, error, URL_REMEDY) from None
    recording = yield from _play(container, request, worker, attempt)
    raise ConnectionLost(address.label, recording.failure or "the stream ended", URL_REMEDY)


def receive_rtp(description: bytes, request: Request, worker: Worker, attempt: Attempt) -> Iterator[Item]:
    """Receive RTP of a kind that only FFmpeg can take apart, such as AMR."""
    worker.set_open()
    while True:  # Try until the sender starts.
        worker.raise_if_stopped()
        try:
            container = media.open_input(
                io.BytesIO(description), "rtp,udp", media.QUICK_START, "sdp", DATAGRAM_TIMEOUT_S
            )
        except TimeoutError:
            continue
        except OSError as error:
            raise ConnectionLost(
                request.label, error, "Check the RTP stream's description, and that its ports are free."
            ) from None
        recording = yield from _play(container, request, worker, attempt)
        if recording.decoded_s:
            raise ConnectionLost(request.label, recording.failure or "the stream ended", LISTEN_REMEDY)
        worker.sleep(0.05)


def _play(
    container: InputContainer, request: Request, worker: Worker, attempt: Attempt
) -> Generator[Item, None, media.TrackDecoder]:
    with container:
        attempt.received()
        recording = media.TrackDecoder(container, request, datagrams=True)
        worker.duration = recording.duration
        try:
            yield from recording.items(worker)
        finally:
            attempt.last_at = recording.last_packet_at
    return recording
