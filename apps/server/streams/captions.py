"""Timed words, a producer's own or the server's recogniser's, sent to all of its stream's readers as `caption` events.

All streams share one loop, so words are handled a few milliseconds' worth at a time.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator

import msgspec

from streamseg import (
    Caption,
    Captioner,
    Event,
    Frames,
    RecognisedWord,
    Report,
    SettingsError,
    Stream,
    StreamEnded,
    StreamWarning,
    Transcript,
    TranscriptCaptioner,
    Word,
    in_order,
    parse_words,
)

from ..archive.record import Record

HOLD_S = 1.5
"""An unfinished caption waits this long for more words when no audio comes to move the stream's own clock."""
WORDS_PER_TURN = 100
CHARACTERS_PER_TURN = 500
SMALL_BYTES = 32 << 10
"""This much JSON is decoded in a moment. It holds the longest word, however that is escaped."""
LAST_TURNS = 30
"""Captions must come before `stream_ended`, so at the end this many turns are taken at once, and no more."""


class StreamCaptions:
    """It must see every event from the start, because words arrive after their audio."""

    def __init__(self, stream: Stream, recorder: Record) -> None:
        self._stream, self._recorder = stream, recorder
        self._captioner = Captioner(words_per_call=WORDS_PER_TURN)
        self._hold: asyncio.TimerHandle | None = None
        self._next_turn: asyncio.Handle | None = None
        self._last_s = 0.0
        self._newest_frames: deque[Frames] | None = deque(maxlen=2)
        """Most streams never get a word. Until one comes, the turns and the last hop's frames are enough."""

    def see(self, event: Event) -> None:
        if type(event) is Frames and self._newest_frames is not None:
            self._newest_frames.append(event)
        elif type(event) is StreamEnded:
            self._finish(event)
        elif self._next_turn and type(event) is not Caption:
            self._captioner.timeline.add(event)
        elif (captions := self._captioner.add_event(event)) or self._captioner.behind:
            self._publish(captions)

    async def add(self, data: msgspec.Raw) -> None:
        newest, self._newest_frames = self._newest_frames, None
        for frames in newest or ():
            self._captioner.timeline.add(frames)
        for some in _slices(in_order(await _parse(data), self._last_s)):
            if self._captioner.timeline.ended:
                raise SettingsError("The stream has ended.", "Send words before the end.")
            self._publish(self._captioner.add_words(some))
            self._recorder.add_words(some)
            self._last_s = some[-1].start
            await asyncio.sleep(0)
            while self._next_turn:
                await asyncio.sleep(0)
        if self._hold:
            self._hold.cancel()
        self._hold = asyncio.get_running_loop().call_later(HOLD_S, lambda: self._publish(self._captioner.flush()))

    def _publish(self, captions: list[Caption]) -> None:
        if self._captioner.behind and not self._next_turn and not self._captioner.timeline.ended:
            self._next_turn = asyncio.get_running_loop().call_soon(self._catch_up)
        for caption in captions:
            self._stream.publish(caption)

    def _catch_up(self) -> None:
        self._next_turn = None
        self._publish(self._captioner.advance())

    def _finish(self, ended: StreamEnded) -> None:
        captioner = self._captioner
        self._publish(captioner.add_event(ended))
        for _ in range(LAST_TURNS):
            self._publish(captioner.advance())
        if lost := captioner.waiting:
            captioner.discard_from(0.0)
            self._publish(captioner.flush())
            message = f"{lost} words still waited at the end, and got no caption. Send words as their audio goes."
            self._stream.publish(StreamWarning(code="words_dropped", message=message))


def caption_publisher(stream: Stream, add_words: Callable[[list[RecognisedWord]], None]) -> Callable[[Report], None]:
    """A reader for the stream's transcription. It publishes captions and drafts, and passes on the final words."""
    captioner = TranscriptCaptioner()

    def publish(report: Report) -> None:
        if isinstance(report, Transcript):
            if report.final:
                add_words(report.words)
            for event in captioner.add(report):
                stream.publish(event)

    return publish


async def _parse(data: msgspec.Raw) -> list[Word]:
    """Parse a message of words. If one word is bad, all are refused."""
    try:
        items = msgspec.json.decode(data, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return parse_words(None)
    words: list[Word] = []
    turn_bytes = 0
    for number, item in enumerate(items, 1):
        if len(item) > SMALL_BYTES:
            raise SettingsError(f"Word {number} takes {len(item)} bytes.", "Give one word in each.")
        try:
            words += parse_words([msgspec.json.decode(item)], first=number)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise SettingsError(f"Word {number} is not usable JSON: {error}.") from None
        if (turn_bytes := turn_bytes + len(item)) > SMALL_BYTES:
            turn_bytes = 0
            await asyncio.sleep(0)
    return words


def _slices(words: list[Word]) -> Iterator[list[Word]]:
    """One "word" may be a whole phrase, which costs as much as its words would."""
    first = characters = 0
    for end, word in enumerate(words, 1):
        characters += len(word.word)
        if end - first == WORDS_PER_TURN or characters >= CHARACTERS_PER_TURN or end == len(words):
            yield words[first:end]
            first, characters = end, 0
