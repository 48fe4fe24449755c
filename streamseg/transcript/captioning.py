"""Transcripts as `caption` and `caption_draft` events. No I/O and no clock."""

from itertools import takewhile

from msgspec import UNSET

from streamseg.meeting.events import Caption, CaptionDraft
from streamseg.transcript.cues import captions_of
from streamseg.transcript.results import Transcript
from streamseg.transcript.text import join_words, split_words
from streamseg.transcript.words import RecognisedWord


class TranscriptCaptioner:
    """Final words become captions at once. A stream has one draft, which has the words of its newest speaker."""

    def __init__(self) -> None:
        self._drafts: dict[int | None, CaptionDraft] = {}  # They are by channel, and the newest is last.

    def add(self, transcript: Transcript) -> list[Caption | CaptionDraft]:
        words, replaced = transcript.words, self._drafts.pop(transcript.channel, None)
        if not transcript.final:
            self._drafts[transcript.channel] = _draft(words)
            return [self._drafts[transcript.channel]]
        events: list[Caption | CaptionDraft] = [*captions_of(words, {word.speaker: word.name for word in words}.get)]
        if replaced:
            end = round(transcript.end, 3)
            empty = CaptionDraft(start=end, end=end, speaker=None, name=None, text="")
            events.append(next(reversed(self._drafts.values()), empty))
        return events


def _draft(words: list[RecognisedWord]) -> CaptionDraft:
    last = words[-1]
    own = list(takewhile(lambda word: word.speaker == last.speaker, reversed(words)))[::-1]
    text = join_words(part for word in own for part in split_words(word.word))
    language = last.language or UNSET
    return CaptionDraft(
        start=own[0].start, end=last.end, speaker=last.speaker, name=last.name, text=text, language=language
    )
