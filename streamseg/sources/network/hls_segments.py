"""Fetches and decrypts HLS segments, and reads their timestamps."""

import io
import re
import tempfile
import urllib.request

import av

from streamseg.sources.containers import media
from streamseg.sources.network.http_client import HttpClient, NotFound, Refused
from streamseg.sources.network.playlists import MAX_PLAYLIST_BYTES, Resource, Segment

MAX_SEGMENT_BYTES = 256 << 20
_KEY_BYTES = 16
_ID3_HEADER_BYTES = 10
_USUAL_START = re.compile(rb"G.{187}G|\xff[\xe0-\xff]|\x0b\x77|\0...[a-z]{4}", re.DOTALL)
"""A segment usually starts with MPEG-TS, packed audio (a frame of AAC, MP3 or AC-3), or an MP4 box."""


class SegmentFetcher:
    """It keeps the last key and the last initialization section, which as a rule serve many segments."""

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._key = "", b""
        self._header: tuple[Resource | None, bytes] = None, b""

    def fetch(self, segment: Segment) -> tuple[bytes, bytes]:
        """Return its initialization section, which may be empty, and its own bytes."""
        if segment.is_gap:
            raise NotFound("the playlist marks a gap")
        if segment.header != self._header[0]:
            self._header = segment.header, self._fetch(segment.header) if segment.header else b""
        data = _without_tags(self._fetch(segment.resource))
        if not _USUAL_START.match(data) and not _span(self._header[1] + data):
            raise NotFound("a segment holds no audio that can be decoded")
        return self._header[1], data

    def _fetch(self, resource: Resource) -> bytes:
        data = self._client.get(resource.url, MAX_SEGMENT_BYTES, resource.part)[0]
        if resource.key is None or not data:
            return data
        if self._key[0] != resource.key:
            self._key = resource.key, self._fetch_key(resource.key)
        return _decrypted(data, self._key[1], resource.iv)

    def _fetch_key(self, url: str) -> bytes:
        try:
            is_inline = url.lower().startswith("data:")
            key = _inline(url) if is_inline else self._client.get(url, MAX_PLAYLIST_BYTES)[0]
        except ValueError:
            key = b""
        if len(key) != _KEY_BYTES:
            raise Refused(f"its key is not {_KEY_BYTES} bytes long")
        return key


def _without_tags(data: bytes) -> bytes:
    """Packed audio begins each segment with ID3 tags, which the MP3 decoder would take for damage."""
    while data.startswith(b"ID3") and len(data) >= _ID3_HEADER_BYTES:
        size = sum((byte & 127) << 7 * place for place, byte in enumerate(reversed(data[6:10])))
        has_footer = data[5] & 16 > 0
        data = data[size + _ID3_HEADER_BYTES * (1 + has_footer) :]
    return data


def _inline(url: str) -> bytes:
    return bytes(urllib.request.DataHandler().data_open(urllib.request.Request(url)).read())


def _decrypted(data: bytes, key: bytes, iv: int) -> bytes:
    """Decrypt with FFmpeg's AES, as Python has none. The `data` demuxer passes bytes on as they are."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        options = {"key": key.hex(), "iv": f"{iv:032x}"}
        with media.open_input(f"crypto:file:{file.name}", "crypto,file", options, "data") as container:
            try:
                return b"".join(map(bytes, container.demux()))
            except av.FFmpegError:
                raise NotFound("a segment cannot be decrypted") from None


def seconds_between(earlier: bytes, later: bytes) -> float | None:
    """Return the time from the end of one segment's audio to the start of another's, if both have timestamps."""
    first, second = _span(earlier), _span(later)
    return second[0] - first[1] if first and second else None


def _span(data: bytes) -> tuple[float, float] | None:
    """Return the timestamps of the start and the end of its audio, or None if it holds none."""
    try:
        with media.open_input(io.BytesIO(data), "none", {}) as container:
            stream = container.streams.audio[0]
            ticks = [(each.pts or 0, each.duration or 0) for each in container.demux(stream) if each.size]
            tick_s = float(stream.time_base or 0)
        return ticks[0][0] * tick_s, sum(ticks[-1]) * tick_s
    except (OSError, IndexError, av.FFmpegError):
        return None
