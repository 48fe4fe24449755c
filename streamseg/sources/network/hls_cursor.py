"""Keeps the place in an HLS playlist across reloads and outages, and works out how much audio passed unread.

This does no I/O, and the caller brings the time.
"""

import itertools
import statistics
import zlib
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from streamseg.sources.network.playlists import MAX_SEGMENT_S, MediaPlaylist, Resource, Segment

LIVE_SEGMENTS = 3
"""A broadcast is joined this many segments before its end."""
_CLOCK_SLACK_S = 60.0
"""A jump in the numbering that is this much longer than the time that has passed is a new broadcast."""

Fetch: TypeAlias = Callable[[Segment], bytes | None]


class Due(NamedTuple):
    """The segments to read next, and about how much audio before them is no longer listed."""

    segments: list[Segment]
    skipped_s: float = 0.0


class Cursor:
    def __init__(self) -> None:
        self.last: Segment | None = None
        """This is the last segment that was read or given up."""
        # Each entry is a segment's number and its checksum.
        self._checksums: deque[tuple[int, int]] = deque(maxlen=LIVE_SEGMENTS)
        self._listed: list[Segment] = []
        self._listed_at = 0.0

    def advance(self, segment: Segment, data: bytes | None) -> None:
        self.last = segment
        if data is not None:
            self._checksums.append((segment.number, zlib.crc32(data)))

    def due(self, playlist: MediaPlaylist, now: float, fetch: Fetch, *, is_new_connection: bool) -> Due:
        """`fetch` gets a segment that was read before, where only its bytes can show that a broadcast is a new one."""
        last, segments = self.last, self._renumbered(playlist.segments)
        if not segments:
            return Due([])
        if last is None:
            return self._jump(Due(segments if playlist.ended else segments[-LIVE_SEGMENTS:]), segments, now)
        unread = [each for each in self._listed if each.number > last.number]
        passed_s = now - self._listed_at + _length(unread)  # This much has been broadcast since the end of `last`.
        if segments[-1].number < last.number:  # This is a new broadcast, or a cache's old copy.
            may_wait = not (is_new_connection or playlist.ended) and segments[-1].number >= self._listed[0].number
            if (is_same := self._is_same(segments, fetch)) or (is_same is None and may_wait):
                return Due([])
        elif segments[0].number > last.number + 1:
            if (skipped_s := _skipped_s(last, unread, segments)) <= min(passed_s + _CLOCK_SLACK_S, MAX_SEGMENT_S):
                return self._jump(Due(segments, skipped_s), segments, now)
        elif not (is_new_connection and segments[0].number <= 1 and self._is_same(segments, fetch) is False):
            if segments[-1].number != self._listed[-1].number:
                self._listed, self._listed_at = segments, now
            return Due([each for each in segments if each.number > last.number])
        return self._jump(_restarted(segments, passed_s), segments, now)

    def _jump(self, due: Due, listed: list[Segment], now: float) -> Due:
        """Move to just before the first segment that is due, so that a failure to get it counts nothing twice."""
        first = due.segments[0]
        url, part = first.resource[:2]
        before = Resource(url, part and range(part.start - len(part), part.start))
        date = first.date and first.date - first.seconds
        self.last = Segment(first.number - 1, first.seconds, before, date=date)
        self._listed, self._listed_at = listed, now
        self._checksums.clear()
        return due

    def _is_same(self, segments: list[Segment], fetch: Fetch) -> bool | None:
        """Return whether they are of the broadcast that was read, or None where that cannot be told."""
        checksums = dict(self._checksums)
        known = next((each for each in reversed(segments) if each.number in checksums), None)
        return zlib.crc32(data) == checksums[known.number] if known and (data := fetch(known)) else None

    def _renumbered(self, segments: list[Segment]) -> list[Segment]:
        """Renumber the segments so that a byte range keeps its number.

        In FFmpeg's `single_file` playlists, the first is always 0.
        """
        if not (segments and self.last and (part := self.last.resource.part)):
            return segments
        last, first = self.last, segments[0]
        shift = next((last.number - each.number for each in segments if each.resource[:2] == last.resource[:2]), 0)
        if first.resource.url == last.resource.url and (later := first.resource.part) and later.start >= part.stop:
            guess = last.number + 1 + -(-(later.start - part.stop) // len(part))
            shift = guess - first.number if first.number <= last.number else 0
        return [each._replace(number=each.number + shift) for each in segments]


def _length(segments: list[Segment]) -> float:
    return sum(each.seconds for each in segments)


def _skipped_s(last: Segment, unread: list[Segment], segments: list[Segment]) -> float:
    """Estimate the time that was skipped by the playlists' dates, or else by the listed lengths, with the usual length
    for segments never listed.
    """
    first = segments[0]
    if last.date is not None and first.date is not None and (dated_s := first.date - last.date - last.seconds) > 0:
        return dated_s
    known = [each for each in unread if each.number < first.number]
    never_listed = min(first.number - last.number - 1 - len(known), 1 << 32)
    return _length(known) + never_listed * statistics.median(each.seconds for each in (last, *segments))


def _restarted(segments: list[Segment], passed_s: float) -> Due:
    """Return the segments of a new broadcast that were sent in the last `passed_s`. The rest of that time is lost."""
    behind_s = itertools.accumulate(each.seconds for each in reversed(segments))
    first, *rest = segments[-max(LIVE_SEGMENTS, sum(seconds <= passed_s for seconds in behind_s)) :]
    return Due([first._replace(is_discontinuity=True), *rest], max(passed_s - _length([first, *rest]), 0))
