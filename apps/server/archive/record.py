"""One run's meeting in its worker's memory, with what of it the archive does not have yet."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from streamseg import (
    Event,
    Frames,
    Gap,
    MeetingRecorder,
    Revised,
    SpeakerMerged,
    SpeakerNamed,
    SpeakerUnnamed,
    Stream,
    StreamEnded,
    TurnEnded,
    TurnStarted,
    Word,
)

from .documents import decided_until, timestamp
from .journal import Entry, Opening, Update
from .sound import SoundRecorder

HISTORY_S = 86_400.0
WORD_BYTES = 16 << 20
"""The memory holds about 100,000 words, which is ten hours of talk. The archive holds the earlier ones too."""
MAX_ITEMS = 1_000_000
"""The archive takes this many events and words of one run, which is about four days of talk."""
MAX_WAITING_SOUND_BYTES = 4 << 20
"""While the archive is full, about twenty minutes of a stream's sound wait for room."""
_CHANGE_SPEAKERS = {SpeakerNamed, SpeakerUnnamed, SpeakerMerged, Revised}
_JOURNALLED = {TurnStarted, TurnEnded, Gap, StreamEnded, *_CHANGE_SPEAKERS}


class Record:
    """Give it the stream's events and words, and give `sound` its audio. Without `stored`, it is never written."""

    def __init__(self, stream: Stream, on_end: Callable[["Record"], None], *, stored: bool, keep: bool, sound: bool):
        self.id, self.name, self.stream, self.stored = stream.run, stream.name, stream, stored
        self.started = timestamp(datetime.now(UTC))
        self.sound = SoundRecorder(lambda message: stream.warn("sound_lost", message)) if sound and stored else None
        self.duration = self.written_duration = 0.0
        self.ended_at: float | None = None
        self.in_archive = self.warned = self.has_speech = False
        self._recorder = MeetingRecorder(HISTORY_S, word_bytes=WORD_BYTES)
        self._recorder.started = self.started
        self._on_end, self.keep = on_end, keep
        self._events: list[Event] = []
        self._words: list[Word] = []
        self._items = self._sound_bytes = 0
        self._speakers: set[str] = set()
        self._speakers_changed = False

    def add(self, event: Event) -> None:
        """Every hop of every stream comes here, so frames cost no more than a note of their time."""
        if type(event) is Frames:
            if event.final:
                self.duration = event.end
        elif type(event) in _JOURNALLED:
            self._recorder.add(event)
            if self._has_room(1 + (len(event.turns) if type(event) is Revised else 0)):
                self._events.append(event)
            if type(event) is TurnStarted:
                self.has_speech = True
                self._speakers_changed |= event.speaker not in self._speakers
            elif type(event) is StreamEnded:
                self.duration, self.ended_at = event.duration, time.monotonic()
                if self.sound:
                    self.sound.end()
                self._on_end(self)
            else:
                self._speakers_changed |= type(event) in _CHANGE_SPEAKERS

    def add_words(self, words: Iterable[Word]) -> None:
        words = [Word(word.word, float(word.start), float(word.end), word.speaker) for word in words]
        self._recorder.add(decided_until(self.duration))
        self._recorder.add_words(words)
        if self._has_room(len(words)):
            self._words += words

    def recorder(self) -> MeetingRecorder:
        """A copy of the meeting so far, for another thread."""
        self._recorder.add(decided_until(self.duration))
        return self._recorder.copy()

    def update(self) -> Update:
        """Return all that is not yet written. It counts as unwritten until `written` is called."""
        update = Update(self.id, self.duration if self._items <= MAX_ITEMS else self.written_duration)
        if not self.in_archive:
            update.opening = Opening(self.name, self.started, self.keep)
        if self._events or self._words:
            update.entry = Entry(self._events.copy(), self._words.copy())
        if self._speakers_changed:
            state = self.stream.state
            self._speakers, self._speakers_changed = {*state.talk_time}, False
            update.speakers = list(dict.fromkeys(state.names.get(id, id) for id in state.talk_time))
        update.ended = self.ended_at is not None and (not self.sound or self.sound.task.done())
        return update

    def unwritten_sound(self) -> tuple[str, int, bytes] | None:
        """The meeting's id, a position in its Ogg file, and the bytes from there on."""
        return (self.id, self._sound_bytes, bytes(self.sound.data)) if self.sound and self.sound.data else None

    def written(self, update: Update, sound_bytes: int) -> None:
        self.in_archive, self.written_duration, self.warned = True, update.duration, False
        if update.entry:
            del self._events[: len(update.entry.events)], self._words[: len(update.entry.words)]
        if self.sound:
            del self.sound.data[:sound_bytes]
            self._sound_bytes += sound_bytes

    def not_written(self, reason: str) -> None:
        """Tell the stream's readers, once."""
        self._speakers_changed = True
        if not self.warned:
            self.warned = True
            self.stream.warn("archive_full", f"{reason} The stream goes on, and is stored when there is room.")
        if self.sound and len(self.sound.data) > MAX_WAITING_SOUND_BYTES:
            self.sound.end("The sound is no longer recorded, because the archive has had no room for it.")

    def stop_storing(self) -> None:
        self.stored = False
        self._events, self._words = [], []
        if self.sound:
            self.sound.end()

    def _has_room(self, items: int) -> bool:
        if not self.stored or self._items > MAX_ITEMS:
            return False
        self._items += items
        if self._items > MAX_ITEMS:
            self.stream.warn("archive_full", "The meeting is too long to store any more of it. Start a new run.")
        return True
