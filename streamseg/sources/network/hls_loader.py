"""Loads the segments of an HLS playlist as they are published, and decides what a failure to get one means."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from streamseg.sources.network import playlists
from streamseg.sources.network.hls_cursor import Cursor, Due
from streamseg.sources.network.hls_segments import SegmentFetcher, seconds_between
from streamseg.sources.network.http_client import RETRY_DELAYS_S, HttpClient, NotFound, Refused
from streamseg.sources.network.playlists import MediaPlaylist, Segment
from streamseg.sources.reconnect import Attempt, Fatal

MAX_FAILURES = 5
"""When the server fails on this many segments of a recording in a row, the rest is given up."""
_LEAST_RELOAD_S = 0.1
_MOST_CORRECTION = 4
"""Timestamps that differ from the estimate of a gap by more than this factor are on another time base."""


class LoadedSegment(NamedTuple):
    """A segment, with the bytes of its initialization section and its own."""

    segment: Segment
    header: bytes
    data: bytes


class Gap(NamedTuple):
    """A gap is audio that cannot be fetched.

    Neighbouring gaps add up. After one that `is_latest`, nothing is published yet.
    """

    seconds: float
    reason: str
    is_latest: bool = False


class SegmentLoader:
    def __init__(self, client: HttpClient, label: str) -> None:
        self.failures = 0
        """This says how many segments of a recording in a row the server has failed on."""
        self._client, self._label = client, label
        self._cursor, self._fetcher = Cursor(), SegmentFetcher(client)
        self._last: LoadedSegment | Gap | None = None
        self._has_audio = self._is_recording = False
        self._failure = ""
        # This holds the number of a live segment that fails, and the time of its first failure.
        self._failing: tuple[int, float] | None = None

    def load(self, url: str, playlist: MediaPlaylist, attempt: Attempt) -> Iterator[LoadedSegment | Gap]:
        """Yield the segments of one connection, which begins with `playlist`.

        Raises OSError when a broadcast fails or stops growing.
        """
        client, is_new = self._client, True
        self._fetcher, self._is_recording = SegmentFetcher(client), playlist.ended and not self._has_audio
        loaded_at = grown_at = time.monotonic()
        while True:
            before = self._cursor.last
            due = self._cursor.due(playlist, loaded_at, self._fetch_again, is_new_connection=is_new)
            for entry in self._load_due(due, playlist):
                attempt.received()
                self._last, self._has_audio = entry, self._has_audio or isinstance(entry, LoadedSegment)
                yield entry
                grown_at = time.monotonic()
            if playlist.ended:
                return
            if isinstance(self._last, Gap):
                if not self._has_audio and not any(segment.is_gap for segment in playlist.segments):
                    raise OSError(self._last.reason)
                client.worker.set_open()
                yield Gap(0, self._last.reason, is_latest=True)
            if time.monotonic() - grown_at > (limit_s := max(client.timeout_s, 3 * playlist.target_s)):
                raise TimeoutError(f"nothing came for {limit_s:g} s")
            has_grown = self._cursor.last != before
            wait_s = min(playlist.segments[-1].seconds, playlist.target_s) if has_grown else playlist.target_s / 2
            client.worker.sleep(loaded_at + max(wait_s, _LEAST_RELOAD_S) - time.monotonic())
            loaded_at, is_new = time.monotonic(), False
            if not isinstance(found := playlists.parse(*client.get(url, playlists.MAX_PLAYLIST_BYTES)), MediaPlaylist):
                raise OSError("its playlist no longer lists segments")
            playlist = found

    def _load_due(self, due: Due, playlist: MediaPlaylist) -> Iterator[LoadedSegment | Gap]:
        earlier, skipped = self._last, Gap(due.skipped_s, "the playlist no longer lists it")
        if skipped.seconds:
            yield skipped
        for segment in due.segments:
            try:
                loaded = LoadedSegment(segment, *self._fetch(segment, playlist))
            except NotFound as error:
                if segment is due.segments[-1] and self._has_audio and not (playlist.ended or segment.is_gap):
                    return  # A cache may not have the newest yet.
                self._cursor.advance(segment, None)
                yield Gap(segment.seconds, str(error))
                continue
            if skipped.seconds and segment is due.segments[0] and isinstance(earlier, LoadedSegment):
                timed_s = seconds_between(earlier.header + earlier.data, loaded.header + loaded.data) or 0
                if not segment.is_discontinuity and 1 / _MOST_CORRECTION < timed_s / skipped.seconds < _MOST_CORRECTION:
                    yield skipped._replace(seconds=timed_s - skipped.seconds)
            self._cursor.advance(segment, loaded.data)
            yield loaded

    def _fetch(self, segment: Segment, playlist: MediaPlaylist) -> tuple[bytes, bytes]:
        """Fetch a segment, and raise `NotFound` if it is given up."""
        return self._fetch_recorded(segment) if self._is_recording else self._fetch_live(segment, playlist.segments[-1])

    def _fetch_recorded(self, segment: Segment) -> tuple[bytes, bytes]:
        delays = [] if self.failures else list(RETRY_DELAYS_S)
        while self.failures < MAX_FAILURES:
            try:
                fetched, self.failures = self._fetcher.fetch(segment), 0
                return fetched
            except NotFound:
                raise
            except Refused as error:
                raise Fatal.refused(self._label, error) if self._has_audio else error from None
            except OSError as error:
                if not delays:
                    self.failures, self._failure = self.failures + 1, str(error)
                    break
                self._client.worker.sleep(delays.pop(0))
        raise NotFound(self._failure)

    def _fetch_live(self, segment: Segment, newest: Segment) -> tuple[bytes, bytes]:
        """A failure ends the connection. The next begins at the first URL, which may give new cookies or tokens."""
        try:
            return self._fetcher.fetch(segment)
        except NotFound:
            raise
        except OSError as error:
            if self._failing is None or self._failing[0] != segment.number:
                self._failing = segment.number, time.monotonic()
            elif isinstance(error, Refused):
                raise Fatal.refused(self._label, error) from None
            elif time.monotonic() - self._failing[1] > self._client.timeout_s and newest.resource != segment.resource:
                self._fetcher.fetch(newest)  # If the server gives this, it is not down.
                raise NotFound(str(error)) from None
            raise

    def _fetch_again(self, segment: Segment) -> bytes | None:
        try:
            return self._fetcher.fetch(segment)[1]
        except (NotFound, Refused):
            return None
