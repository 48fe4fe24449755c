"""What an edit of a span of time does to a meeting's turns and words."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from msgspec.structs import replace

from streamseg.errors import SettingsError
from streamseg.formats.meeting_file import Turn
from streamseg.meeting.events import Gap
from streamseg.text import printable
from streamseg.transcript.text import join_words
from streamseg.transcript.words import Word


def joined_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Return the turns in order and in whole milliseconds, with one speaker's turns joined where they touch."""
    joined: list[Turn] = []
    last: dict[str, int] = {}
    for start, end, speaker in sorted((round(turn.start, 3), round(turn.end, 3), turn.speaker) for turn in turns):
        if speaker in last and start <= (before := joined[last[speaker]]).end:
            joined[last[speaker]] = Turn(speaker, before.start, max(before.end, end))
        elif end > start:
            last[speaker] = len(joined)
            joined.append(Turn(speaker, start, end))
    return sorted(joined, key=lambda turn: (turn.start, turn.end, turn.speaker))


def joined_gaps(gaps: Iterable[Gap]) -> list[Gap]:
    """Return the gaps in order and in whole milliseconds, with gaps of one reason joined where they touch."""
    joined: list[Gap] = []
    for start, end, reason in sorted((round(gap.start, 3), round(gap.end, 3), gap.reason) for gap in gaps):
        if joined and joined[-1].reason == reason and start <= joined[-1].end:
            joined[-1] = replace(joined[-1], end=max(joined[-1].end, end))
        elif end > start:
            joined.append(Gap(start=start, end=end, reason=reason))
    return joined


def assigned(turns: list[Turn], words: list[Word], span: Turn, only: list[str] | None) -> tuple[list[Turn], list[Word]]:
    """Give the speech of `only`, or of everyone, during `span` to its speaker. Pauses stay pauses.

    A word that moves without any speech becomes a turn, and so does a span in which there was nothing to move.
    """
    kept, moved = [], []
    for turn in turns:
        start, end = max(turn.start, span.start), min(turn.end, span.end)
        if start < end and (only is None or turn.speaker in only):
            moved.append(Turn(span.speaker, start, end))
            kept += [replace(turn, end=start), replace(turn, start=end)]
        else:
            kept.append(turn)
    places = [at for at in _places(words, span.start, span.end) if only is None or words[at].speaker in only]
    if not moved and not places:
        if only is not None:
            raise SettingsError(
                f"{only[0]} does not speak from {span.start:g} s to {span.end:g} s.", "Choose another span or speaker."
            )
        moved.append(span)
    words = words.copy()
    for at in places:
        word = words[at] = replace(words[at], speaker=span.speaker)
        if not any(turn.start <= word.end and word.start <= turn.end for turn in moved):
            kept.append(Turn(span.speaker, word.start, word.end))
    return joined_turns([*kept, *moved]), words


def find_words(words: list[Word], start: float, end: float, text: str | None) -> list[int]:
    """The places of the words in a span, or of those among them that read as `text`."""
    if text is None:
        return _places(words, start, end)
    wanted = _letters(text)
    near = [at for at, word in enumerate(words) if start <= (word.start + word.end) / 2 <= end]
    if not wanted and not _places(words, start, end):
        return []
    # Two people's words may alternate in overlap, so each speaker's are also tried by themselves.
    speakers = dict.fromkeys(words[at].speaker for at in near)
    for places in (near, *([at for at in near if words[at].speaker == speaker] for speaker in speakers)):
        letters = [_letters(words[at].word) for at in places]
        edges = {length: count for count, length in enumerate(accumulate(map(len, letters), initial=0))}
        line = "".join(letters)
        for offset, first in edges.items():
            if wanted and offset + len(wanted) in edges and line.startswith(wanted, offset):
                return places[first : edges[offset + len(wanted)]]
    now = join_words(words[at].word for at in near)
    raise SettingsError(
        f"The words from {start:g} s to {end:g} s are {now!r:.200}, not {text!r:.200}.", "Correct them as they are now."
    )


def retimed(old: list[Word], texts: list[str]) -> list[Word]:
    """Return new words in the place of `old`.

    They keep its times if they are as many, and otherwise share its time by length.
    """
    if len(old) == len(texts):
        return [replace(word, word=text) for word, text in zip(old, texts, strict=True)]
    start, end = min(word.start for word in old), max(word.end for word in old)
    lengths = list(accumulate(map(len, texts), initial=0))
    times = [round(start + (end - start) * length / max(lengths[-1], 1), 3) for length in lengths]
    words = []
    for text, (begins, ends) in zip(texts, pairwise(times), strict=True):
        middle = (begins + ends) / 2
        nearest = min((max(word.start - middle, middle - word.end), at) for at, word in enumerate(old))[1]
        words.append(Word(text, begins, ends, old[nearest].speaker))
    return words


def _places(words: list[Word], start: float, end: float) -> list[int]:
    """A word belongs to the span that has its middle, and a word without length to the span that it ends."""
    return [
        at
        for at, word in enumerate(words)
        if start <= (middle := (word.start + word.end) / 2) < end or word.start == middle == end
    ]


def _letters(text: str) -> str:
    return "".join(printable(text).split())
