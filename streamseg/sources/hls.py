"""Follows an HLS playlist. The requests are ours, because FFmpeg would not check the segments' certificates."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import av

from streamseg.sources import media
from streamseg.sources.base import Loss, Notice, Piece
from streamseg.sources.decode import decode
from streamseg.sources.playlists import Playlist, Progress, Resource, Segment, parse_playlist
from streamseg.sources.reader import Reader
from streamseg.sources.reconnect import Attempt
from streamseg.sources.request import Request
from streamseg.sources.web import Missing, Web
from streamseg.sources.worker import Worker
from streamseg.timebase import SAMPLE_RATE

MAX_PLAYLIST_BYTES = 8 << 20
MAX_SEGMENT_BYTES = 256 << 20
LIVE_SEGMENTS = 3
"""A broadcast is joined this many segments before its newest."""
RETRY_DELAYS_S = (0.5, 2.0, 4.0)
"""Before a segment of a recording is asked for again. A broadcast is reopened as a whole instead."""


def load_playlist(web: Web, url: str) -> Playlist:
    data = web.get(url, MAX_PLAYLIST_BYTES)
    try:
        return parse_playlist(data, web.url)
    except ValueError as error:
        raise OSError(str(error) if str(error).startswith("it is ") else "its playlist is not valid") from None


class Follower:
    """One connection to a playlist of segments. Raises OSError when it fails, or is silent for `timeout_s`."""

    def __init__(self, url: str, web: Web, progress: Progress, worker: Worker, attempt: Attempt) -> None:
        self._url, self._web, self._progress, self._worker, self._attempt = url, web, progress, worker, attempt
        self._key: tuple[str, bytes] = ("", b"")
        self._is_recording = self._has_begun = False
        self._failure: OSError | None = None

    def pieces(self, playlist: Playlist, request: Request, timeout_s: float) -> Iterator[Piece]:
        self._is_recording = playlist.ended and not self._attempt.follows_loss
        duration = sum(segment.seconds for segment in playlist.segments) if self._is_recording else None
        segments = self._segments(playlist, timeout_s)
        ahead = next(segments, None)

        def stretch(first: Segment, data: bytes) -> Iterator[bytes]:
            """The segments that one decoder can take, as one run of bytes."""
            nonlocal ahead
            ahead = None
            yield self._fetch(first.header) + data if first.header else data
            while (ahead := next(segments, None)) and ahead[1]:
                if ahead[0].starts_anew or ahead[0].header != first.header:
                    return
                yield ahead[1]

        while ahead:
            segment, data = ahead
            if not data:
                yield Loss(round(segment.seconds * SAMPLE_RATE), "missing")
                ahead = next(segments, None)
                continue
            reader = Reader(partial(next, stretch(segment, data), b""))
            for piece in decode(self._worker, reader, replace(request, format=None)):
                self._worker.duration = duration
                yield piece
        if self._failure:
            yield Notice("truncated", f"{request.label} is cut short: {self._failure}. What came before was read.")

    def _segments(self, playlist: Playlist, timeout_s: float) -> Iterator[tuple[Segment, bytes]]:
        """Each segment as it is published, with its bytes. Those that are gone have none."""
        progress, grown_at = self._progress, time.monotonic()
        segments = playlist.numbered_as(progress.last_segment)
        if segments and not 0 <= (progress.next_segment or -1) <= segments[-1].number + 1:
            # The first connection, or the broadcast has started anew.
            progress.next_segment = segments[0 if playlist.ended else -LIVE_SEGMENTS :][0].number
        while True:
            for segment in segments:
                if (skipped := segment.number - (progress.next_segment or 0)) < 0:
                    continue
                if skipped and self._has_begun:
                    yield segment._replace(seconds=min(skipped * playlist.target_s, 86_400)), b""
                try:
                    data = self._fetch_segment(segment)
                except OSError as error:
                    if not (self._is_recording and self._has_begun):
                        raise
                    self._failure = error
                    return
                self._attempt.received()
                progress.next_segment, progress.last_segment, self._has_begun = segment.number + 1, segment, True
                yield segment, data
                grown_at = time.monotonic()
            if playlist.ended:
                return
            if time.monotonic() - grown_at > (limit_s := max(timeout_s, 3 * playlist.target_s)):
                raise TimeoutError(f"nothing came for {limit_s:g} s")
            self._worker.sleep(playlist.target_s / 2)
            playlist = load_playlist(self._web, self._url)
            segments = playlist.numbered_as(progress.last_segment)

    def _fetch_segment(self, segment: Segment) -> bytes:
        delays = list(RETRY_DELAYS_S) if self._is_recording and self._has_begun else []
        while True:
            try:
                return self._fetch(segment.resource)
            except Missing:
                if self._has_begun or self._attempt.follows_loss:
                    return b""
                raise
            except OSError:
                if not delays:
                    raise
                self._worker.sleep(delays.pop(0))

    def _fetch(self, resource: Resource) -> bytes:
        data = self._web.get(resource.url, MAX_SEGMENT_BYTES, resource.part)
        if resource.key is None:
            return data
        if self._key[0] != resource.key:
            self._key = resource.key, self._web.get(resource.key, MAX_PLAYLIST_BYTES)
        return _decrypted(data, self._key[1].hex(), resource.iv)


def _decrypted(data: bytes, key: str, iv: str) -> bytes:
    """By way of FFmpeg's AES, as Python has none. The `data` demuxer passes bytes on as they are."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        with media.open_input(f"crypto:file:{file.name}", "crypto,file", {"key": key, "iv": iv}, "data") as container:
            try:
                return b"".join(map(bytes, container.demux()))
            except av.FFmpegError:
                raise OSError("a segment cannot be decrypted") from None
