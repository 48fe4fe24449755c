"""Decodes an HLS playlist. Every segment comes out as audio, or as a warning and a loss of its length."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from streamseg.audio.items import Item, Loss
from streamseg.errors import SourceError
from streamseg.sources.containers.decode import decode
from streamseg.sources.containers.timestamps import MIN_GAP_S
from streamseg.sources.network.hls_loader import Gap, LoadedSegment, SegmentLoader
from streamseg.sources.network.http_client import HttpClient
from streamseg.sources.network.playlists import MediaPlaylist
from streamseg.sources.reader import Reader
from streamseg.sources.reconnect import Attempt
from streamseg.sources.request import Request
from streamseg.timebase import SAMPLE_RATE, seconds


class HlsPlayer:
    """It outlasts connections. After an outage it goes on from the next segment, so only what is gone is lost."""

    def __init__(self, client: HttpClient, request: Request) -> None:
        self._worker, self._request = client.worker, replace(request, format=None)
        self._loader = SegmentLoader(client, request.label)
        self._position = 0  # This counts the samples of audio and of loss so far.
        self._gap: Gap | None = None  # It is not reported yet, as the next segment may add to it.
        self._is_resuming = False
        self._duration: float | None = None

    def items(self, url: str, playlist: MediaPlaylist, attempt: Attempt) -> Iterator[Item]:
        """Yield the audio of one connection. Raises OSError when a broadcast fails or stops growing."""
        attempt.keeps_time = self._is_resuming = self._position > 0
        if playlist.ended and not self._is_resuming:
            self._duration = sum(segment.seconds for segment in playlist.segments)
        entries = self._loader.load(url, playlist, attempt)
        entry = next(entries, None)
        while entry:
            if isinstance(entry, LoadedSegment):
                run = _SegmentRun(entry, entries)
                yield from self._decode(run)
                entry = run.after or next(entries, None)
            else:
                self._widen_gap(entry)
                if entry.is_latest and self._position:  # Report it now, so that turns end and the clock runs on.
                    yield from self._report_gap()
                entry = next(entries, None)
        if not self._position:
            raise OSError(self._gap.reason if self._gap else "its playlist is empty")
        yield from self._report_gap()
        if self._loader.failures:
            yield self._request.truncated()

    def _decode(self, run: "_SegmentRun") -> Iterator[Item]:
        reader, samples, is_whole = Reader(partial(next, iter(run), b"")), 0, False
        try:
            for item in decode(self._worker, reader, self._request):
                self._worker.duration = self._duration
                if isinstance(item, np.ndarray):
                    if self._gap and not self._position and item.ndim > 1:
                        yield np.zeros_like(item[:1])  # A stream takes its number of channels from its first item.
                    yield from self._report_gap()
                count = len(item) if isinstance(item, np.ndarray) else item.samples if isinstance(item, Loss) else 0
                samples, self._position = samples + count, self._position + count
                yield item
            is_whole = run.is_read
        except SourceError:
            reader.raise_error()
            if not self._position:
                raise
        if not is_whole and (lacking_s := run.seconds - seconds(samples)) > MIN_GAP_S:
            self._widen_gap(Gap(lacking_s, "a segment cannot be decoded"))

    def _widen_gap(self, gap: Gap) -> None:
        self._gap = self._gap._replace(seconds=self._gap.seconds + gap.seconds) if self._gap else gap

    def _report_gap(self) -> Iterator[Item]:
        gap, self._gap = self._gap, None
        samples = round(gap.seconds * SAMPLE_RATE) if gap else 0
        if self._is_resuming:  # The outage has had its warning.
            self._is_resuming = False
            yield Loss(samples, "source_lost")
        elif gap and samples:
            yield self._request.missing(f"{gap.seconds:.1f} s of audio at {seconds(self._position):.1f} s", gap.reason)
            yield Loss(samples, "missing")
        self._position += samples


class _SegmentRun:
    """The segments that one decoder can take, as one run of bytes."""

    def __init__(self, first: LoadedSegment, rest: Iterator[LoadedSegment | Gap]) -> None:
        self.seconds = first.segment.seconds
        """This is the length of the segments that have been handed out."""
        self.is_read = False
        self.after: LoadedSegment | Gap | None = None
        self._first, self._rest = first, rest

    def __iter__(self) -> Iterator[bytes]:
        yield self._first.header + self._first.data
        for entry in self._rest:
            if isinstance(entry, Gap) or entry.segment.is_discontinuity or entry.header != self._first.header:
                self.after = entry
                break
            self.seconds += entry.segment.seconds
            yield entry.data
        self.is_read = True
