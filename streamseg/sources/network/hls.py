"""Decodes an HLS playlist. Every segment comes out as audio, or as a warning and a loss of its length."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from streamseg.audio.items import Loss, Piece
from streamseg.errors import SourceError
from streamseg.sources.containers.decode import decode
from streamseg.sources.containers.timestamps import MIN_HOLE_S
from streamseg.sources.network.hls_loader import Hole, Loaded, Loader
from streamseg.sources.network.http_client import Web
from streamseg.sources.network.playlists import MediaPlaylist
from streamseg.sources.reader import Reader
from streamseg.sources.reconnect import Attempt
from streamseg.sources.request import Request
from streamseg.timebase import SAMPLE_RATE, seconds


class Follower:
    """Outlasts connections: after an outage it goes on from the next segment, so only what is gone counts as lost."""

    def __init__(self, web: Web, request: Request) -> None:
        self._worker, self._request = web.worker, replace(request, format=None)
        self._loader = Loader(web, request.label)
        self._position = 0  # samples of audio and loss so far
        self._hole: Hole | None = None  # not reported yet, as the next segment may add to it
        self._is_resuming = False
        self._duration: float | None = None

    def pieces(self, url: str, playlist: MediaPlaylist, attempt: Attempt) -> Iterator[Piece]:
        """One connection. Raises OSError when a broadcast fails or stops growing."""
        attempt.keeps_time = self._is_resuming = self._position > 0
        if playlist.ended and not self._is_resuming:
            self._duration = sum(segment.seconds for segment in playlist.segments)
        items = self._loader.load(url, playlist, attempt)
        item = next(items, None)
        while item:
            if isinstance(item, Loaded):
                stretch = _Stretch(item, items)
                yield from self._decode(stretch)
                item = stretch.after or next(items, None)
            else:
                self._widen_hole(item)
                if item.is_latest and self._position:  # so that turns end now, and the clock runs on
                    yield from self._report_hole()
                item = next(items, None)
        if not self._position:
            raise OSError(self._hole.reason if self._hole else "its playlist is empty")
        yield from self._report_hole()
        if self._loader.failures:
            yield self._request.truncated()

    def _decode(self, stretch: "_Stretch") -> Iterator[Piece]:
        reader, samples, is_whole = Reader(partial(next, iter(stretch), b"")), 0, False
        try:
            for piece in decode(self._worker, reader, self._request):
                self._worker.duration = self._duration
                if isinstance(piece, np.ndarray):
                    if self._hole and not self._position and piece.ndim > 1:
                        yield np.zeros_like(piece[:1])  # a stream takes its number of channels from its first piece
                    yield from self._report_hole()
                count = len(piece) if isinstance(piece, np.ndarray) else piece.samples if isinstance(piece, Loss) else 0
                samples, self._position = samples + count, self._position + count
                yield piece
            is_whole = stretch.is_read
        except SourceError:
            reader.raise_error()
            if not self._position:
                raise
        if not is_whole and (lacking_s := stretch.seconds - seconds(samples)) > MIN_HOLE_S:
            self._widen_hole(Hole(lacking_s, "a segment cannot be decoded"))

    def _widen_hole(self, hole: Hole) -> None:
        self._hole = self._hole._replace(seconds=self._hole.seconds + hole.seconds) if self._hole else hole

    def _report_hole(self) -> Iterator[Piece]:
        hole, self._hole = self._hole, None
        samples = round(hole.seconds * SAMPLE_RATE) if hole else 0
        if self._is_resuming:  # the outage has had its warning
            self._is_resuming = False
            yield Loss(samples, "source_lost")
        elif hole and samples:
            yield self._request.missing(
                f"{hole.seconds:.1f} s of audio at {seconds(self._position):.1f} s", hole.reason
            )
            yield Loss(samples, "missing")
        self._position += samples


class _Stretch:
    """The segments that one decoder can take, as one run of bytes."""

    def __init__(self, first: Loaded, rest: Iterator[Loaded | Hole]) -> None:
        self.seconds = first.segment.seconds
        """The length of those that were handed out."""
        self.is_read = False
        self.after: Loaded | Hole | None = None
        self._first, self._rest = first, rest

    def __iter__(self) -> Iterator[bytes]:
        yield self._first.header + self._first.data
        for item in self._rest:
            if isinstance(item, Hole) or item.segment.starts_anew or item.header != self._first.header:
                self.after = item
                break
            self.seconds += item.segment.seconds
            yield item.data
        self.is_read = True
