"""A channel's turns as stretches of speech, with a pause or a change of speaker between any two. No I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

PAUSE_S = 0.3
"""A pause of this length ends a span."""
HANDOVER_S = 0.05
"""A pause of this length does so before another speaker, because Whisper is apt to leave a second voice out."""
MIN_SPEECH_S = 0.15
_LEAST_TURN_S = 1.0
"""A shorter span stays with the speech after it, because the speaker of a turn's first word is often wrong."""
_UNSEEN_S = 0.5
"""More audio than this without frames may hold speech."""


class Span(NamedTuple):
    start: float
    end: float
    speaker: str
    last_speaker: str


def speech_spans(
    turns: Iterable[tuple[float, float, str]], start_s: float, known_s: float, limit_s: float
) -> Iterator[Span]:
    """The speech from `start_s` to `limit_s`. The `turns` are in the order of their starts, and go up to `known_s`."""
    spans = _joined(turns, start_s, min(known_s, limit_s), limit_s if limit_s - known_s > _UNSEEN_S else None)
    return (span for span in spans if span.end - span.start >= MIN_SPEECH_S)


def _joined(
    turns: Iterable[tuple[float, float, str]], start_s: float, end_s: float, unseen_to_s: float | None
) -> Iterator[Span]:
    span = None
    for start, end, speaker in turns:
        if start >= end_s:
            break
        start, end = max(start, start_s), min(end, end_s)
        if end <= start:
            continue
        if span:
            is_handover = speaker != span.last_speaker and span.end - span.start >= _LEAST_TURN_S
            if start - span.end < (HANDOVER_S if is_handover else PAUSE_S):
                span = span._replace(end=end, last_speaker=speaker) if end > span.end else span
                continue
            yield span
        span = Span(start, end, speaker, speaker)
    if unseen_to_s:
        span = (span or Span(max(start_s, end_s), end_s, "", ""))._replace(end=unseen_to_s)
    if span:
        yield span
