"""A meeting's words as paragraphs, and as the text of each turn."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import merge
from operator import attrgetter
from typing import NamedTuple

from streamseg.formats.view import MeetingView
from streamseg.meeting.events import Gap
from streamseg.text import printable
from streamseg.transcript.grouping import PARAGRAPHS
from streamseg.transcript.text import join_words, split_words
from streamseg.transcript.words import Word

LISTED_GAP_S = 0.5
"""A shorter gap, such as a lost packet, counts in the total but gets no line of its own."""


class Segment(NamedTuple):
    start: float
    end: float
    speaker: str | None
    text: str


def paragraphs(words: list[Word]) -> list[Segment]:
    """Return what one person says without a long pause."""
    return [
        Segment(group[0].start, max(word.end for word in group), group[0].speaker, _text(group))
        for group in PARAGRAPHS.split(words)
    ]


def turns_with_text(meeting: MeetingView) -> list[Segment]:
    """Return every turn with those of its speaker's words that are nearest to it, and the words that have no turn."""
    places, ends = defaultdict(list), defaultdict(list)
    for place, turn in enumerate(meeting.turns):
        places[turn.speaker].append(place)
        ends[turn.speaker].append(turn.end)
    said, spare = defaultdict(list), []
    for word in meeting.words:
        if word.speaker is None or word.speaker not in places:
            spare.append(word)
            continue
        middle = (word.start + word.end) / 2
        after = bisect_left(ends[word.speaker], middle)
        near = {place: meeting.turns[place] for place in places[word.speaker][max(0, after - 1) : after + 1]}
        said[min((max(turn.start - middle, middle - turn.end), place) for place, turn in near.items())[1]].append(word)
    rows = [Segment(turn.start, turn.end, turn.speaker, _text(said[place])) for place, turn in enumerate(meeting.turns)]
    return sorted(rows + paragraphs(spare), key=lambda row: row.start)


def with_gaps(segments: Sequence[Segment], gaps: Sequence[Gap]) -> Iterator[Segment | Gap]:
    """Return the segments in their own order, with the longer gaps in their places."""
    listed = (gap for gap in gaps if gap.end - gap.start >= LISTED_GAP_S)
    return merge(segments, listed, key=attrgetter("start"))


def gap_text(gap: Gap) -> str:
    return f"[gap: no audio ({' '.join(printable(gap.reason).split())})]"


def gaps_summary(gaps: Sequence[Gap]) -> str:
    missing_s = sum(gap.end - gap.start for gap in gaps)
    return f"{missing_s:.2f} s of audio missing in {len(gaps)} gap{'s' * (len(gaps) != 1)}"


def _text(words: list[Word]) -> str:
    return join_words(part for word in words for part in split_words(word.word))
