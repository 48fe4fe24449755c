"""Who spoke when in a whole meeting, and what they said."""

import importlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from streamseg.errors import SettingsError, StreamsegError
from streamseg.files import write_file
from streamseg.formats import meeting_file as file
from streamseg.formats.drawing import draw
from streamseg.formats.meeting_file import Turn
from streamseg.formats.segments import Segment, paragraphs
from streamseg.formats.table import FORMATS, format_of
from streamseg.formats.unknown_keys import UnknownKeys
from streamseg.meeting.events import Gap, SpeakerNamed, StreamEnded, TurnEnded
from streamseg.meeting.spans import assigned, find_words, joined_gaps, joined_turns, retimed
from streamseg.meeting.timeline import Timeline
from streamseg.text import check_speaker_name, is_visible, printable
from streamseg.transcript.speakers import CONTEXT_WORDS
from streamseg.transcript.text import split_words, trimmed
from streamseg.transcript.words import MAX_TIME_S, Word

MAX_TITLE_CHARACTERS = 500
MAX_CORRECTION_CHARACTERS = 10_000
_LIKE_AN_ID = re.compile(r"[SN][0-9]{1,9}")


class Meeting:
    """`streamseg.diarize`, `Meeting.load` and a `MeetingRecorder` give one. Times are seconds, to the millisecond.

    `turns` are in the order of their starts, and those of different speakers may overlap. `names` holds the ids that
    have a name. `words` are in the order of their transcript. `gaps` are where audio is missing, in order.
    `started` is UTC in ISO 8601. It and `title` may be None, and do not count when meetings are compared.
    `merged` has, for each id that was merged away, the id that took it. An edit changes the meeting and returns it.
    """

    def __init__(
        self,
        duration: float = 0.0,
        turns: Iterable[Turn] = (),
        names: Mapping[str, str] | None = None,
        words: Iterable[Word] = (),
        gaps: Iterable[Gap] = (),
        *,
        started: str | None = None,
        title: str | None = None,
    ) -> None:
        self.started, self.title = started, title
        self.turns, self.gaps = joined_turns(turns), joined_gaps(gaps)
        self.duration = max([round(duration, 3), *(turn.end for turn in self.turns), *(gap.end for gap in self.gaps)])
        self.names = dict(names or {})
        self.words = list(words)
        self.channels: dict[str, int] = {}
        """If `diarize` has split the channels, this gives each speaker's channel, counted from 1.

        The file does not keep it.
        """
        self.merged: dict[str, str] = {}
        self._unknown_keys: UnknownKeys | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a meeting file. Raises `SettingsError` for any other."""
        return cls.from_json(file.read(path), os.fspath(path))

    @classmethod
    def from_json(cls, data: bytes, name: str = "The meeting") -> Self:
        """Read a meeting from a file's bytes. Errors begin with `name`. `to_json` keeps any keys that are not ours."""
        contents, text = file.decode(data, name)
        names = {id: speaker.name for id, speaker in contents.speakers.items() if speaker.name}
        meeting = cls(contents.duration, contents.turns, names, contents.words, _as_events(contents.gaps))
        meeting.started, meeting.title = (
            value if isinstance(value, str) else None for value in (contents.started, contents.title)
        )
        meeting._unknown_keys = UnknownKeys(text, contents)
        return meeting

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write it in `format`, or else in that of the suffix. A path without a suffix gets the meeting file.

        After a kill or on a full disk, an earlier file is still whole.
        """
        write_file(path, self.render(format or format_of(path) or "json", Path(path).stem))

    def render(self, format: str, title: str = "meeting") -> bytes:
        """The meeting in one of `FORMATS`. All but `json` call a person by one label throughout.

        `title` is the file id in RTTM, and heads the HTML page of a meeting that has no title of its own.
        """
        if format not in FORMATS:
            raise SettingsError(f"There is no format {format!r:.40}.", f"Give one of {', '.join(FORMATS)}.")
        title = self.title if format == "html" and self.title else title
        text = FORMATS[format].write(self if format == "json" else self.by_person(), title)
        return text.encode(errors="replace")  # A file's name may not be Unicode.

    @property
    def talk_time(self) -> dict[str, float]:
        """The seconds that each id has spoken, in the order in which they first spoke."""
        talked: dict[str, float] = {}
        for turn in self.turns:
            talked[turn.speaker] = talked.get(turn.speaker, 0.0) + turn.end - turn.start
        silent = [*(word.speaker for word in self.words if word.speaker), *self.names]
        return {id: round(talked.get(id, 0.0), 3) for id in dict.fromkeys([*talked, *silent])}

    @property
    def labels(self) -> dict[str, str]:
        """The label of each id, which is its name on one line, or else the id. Ids of the same name are one person."""
        names = {id: " ".join(printable(name).split()) for id, name in self.names.items() if is_visible(name)}
        labels = {id: names.get(id, id) for id in self.talk_time}
        people = {(id in names, label) for id, label in labels.items()}
        # Two people must never share a label, even with underscores for spaces, as in RTTM.
        uses = Counter(label.replace(" ", "_") for _, label in people)
        first = {(id in names, label): id for id, label in reversed(labels.items())}
        return {
            id: f"{label} ({first[True, label]})" if id in names and uses[label.replace(" ", "_")] > 1 else label
            for id, label in labels.items()
        }

    @property
    def paragraphs(self) -> list[Segment]:
        """The transcript as the text formats show it. Each paragraph has `start`, `end`, `speaker` and `text`."""
        return paragraphs(self.words)

    def ids_of(self, speaker: str) -> list[str]:
        """The ids of a speaker who is given by id, by an id that was merged away, or by present name."""
        speaker, labels = self._resolve(speaker), self.labels
        if speaker in labels:
            return [speaker]
        if named := [id for id, name in self.names.items() if speaker in (name, labels[id])]:
            return named
        listed = ", ".join(id if label == id else f"{id} ({label})" for id, label in labels.items()) or "none"
        raise SettingsError(f"The meeting has no speaker {speaker!r:.80}. Its speakers: {listed:.2000}.")

    def rename(self, speaker: str, name: str | None) -> Self:
        """Name a speaker, given by id or by present name. None takes the name away."""
        for id in self.ids_of(speaker):
            if name is None:
                self.names.pop(id, None)
            else:
                self.names[id] = check_speaker_name(name)
        return self

    def merge(self, speaker: str, into: str) -> Self:
        """Give all that `speaker` said to `into`, and the name too if `into` has none."""
        target = self.ids_of(into)[0]
        gone = [id for id in self.ids_of(speaker) if id != target]
        if not gone:
            raise SettingsError(f"{speaker} and {into} are one speaker already.", "Name two different speakers.")
        self.turns = joined_turns(
            replace(turn, speaker=target) if turn.speaker in gone else turn for turn in self.turns
        )
        self.words = [replace(word, speaker=target) if word.speaker in gone else word for word in self.words]
        for id in gone:
            self.merged[id] = target
            if id in self.names:
                self.names.setdefault(target, self.names.pop(id))
        return self

    def assign(self, start: float, end: float, speaker: str | None = None, *, only: str | None = None) -> Self:
        """Give the turns and words from `start` to `end` to `speaker`. With `only`, other people's stay theirs.

        An id or a name that the meeting lacks makes a new speaker, and so does None.
        """
        start, end = self._span(start, end)
        if start >= self.duration and not find_words(self.words, start, end, None):
            raise SettingsError(f"The meeting ends at {self.duration:g} s.", "Give a span that starts before that.")
        id, name = self.id_for(speaker)
        span = Turn(id, start, max(start, min(end, max([self.duration, *(word.end for word in self.words)]))))
        self.turns, self.words = assigned(self.turns, self.words, span, self.ids_of(only) if only else None)
        self.duration = max([self.duration, *(turn.end for turn in self.turns)])
        return self.rename(id, name) if name and id in self.talk_time else self

    def id_for(self, speaker: str | None) -> tuple[str, str | None]:
        """The id to which `assign` would give a span, and the name of that speaker if they are new.

        New ids are N1, N2 and so on, so that they never meet one that a running stream gives out later.
        """
        labels = self.labels
        if speaker is not None:
            speaker = self._resolve(check_speaker_name(speaker))
            if speaker in labels or speaker in (*self.names.values(), *labels.values()):
                return self.ids_of(speaker)[0], None
            if _LIKE_AN_ID.fullmatch(speaker):
                return speaker, None
        ids = (f"N{number}" for number in itertools.count(1))
        return next(id for id in ids if id not in labels and id not in self.merged), speaker

    def correct(self, start: float, end: float, text: str, *, was: str | None = None) -> Self:
        """Put `text` in the place of the words from `start` to `end`. The new words keep the old ones' speakers.

        With `was`, only the words in the span that read so are replaced, and it is an error if none do.
        """
        start, end = self._span(start, end)
        texts = split_words(_one_line("correction", text, MAX_CORRECTION_CHARACTERS))
        if places := find_words(self.words, start, end, was):
            first, new = places[0], retimed([self.words[at] for at in places], texts)
        else:
            first = next((at for at, word in enumerate(self.words) if word.start >= start), len(self.words))
            new = Meeting(turns=self.turns).add_words(retimed([Word("", start, end)], texts)).words
        gone = set(places)
        self.words[first:] = new + [word for at, word in enumerate(self.words[first:], first) if at not in gone]
        return self

    def set_title(self, title: str | None) -> Self:
        """Give the meeting a title. None or an empty one removes it."""
        self.title = _one_line("title", title or "", MAX_TITLE_CHARACTERS) or None
        return self

    def add_words(self, words: Iterable[Any]) -> Self:
        """Append words, each to whoever spoke then. `word`, `start` and `end` may be keys or attributes."""
        labelled = self.timeline().label(map(as_word, words), self.words[-CONTEXT_WORDS:])
        self.words += [replace(word, speaker=who.speaker) for word, who in labelled]
        return self

    def timeline(self) -> Timeline:
        """A `Timeline` of the turns and the names as they are now."""
        timeline = Timeline(MAX_TIME_S)
        timeline.channels |= self.channels
        for turn in self.turns:
            timeline.add(TurnEnded(speaker=turn.speaker, start=turn.start, end=turn.end))
        for speaker, name in self.names.items():
            timeline.add(SpeakerNamed(speaker=speaker, name=name, score=1.0))
        timeline.add(StreamEnded(duration=self.duration, reason="end", talk_time={}))
        return timeline

    def to_json(self) -> bytes:
        """The meeting file."""
        contents, unknown = replace(self._contents(), started=self.started, title=self.title), self._unknown_keys
        if unknown is None:
            return file.encode(contents)
        as_read = unknown.as_read(contents, self._resolve)  # Turns that touch may each have their own keys.
        is_same = joined_turns(as_read.turns) == self.turns and joined_gaps(_as_events(as_read.gaps)) == self.gaps
        return file.encode(unknown.added_to(as_read if is_same else contents, self._resolve))

    def to_dataframe(self) -> Any:
        """The turns as a pandas DataFrame of `start`, `end` and `speaker`, which is the name if there is one."""
        labels = self.labels
        rows = [(turn.start, turn.end, labels[turn.speaker]) for turn in self.turns]
        frame = _optional("pandas").DataFrame(rows, columns=["start", "end", "speaker"])
        return frame.astype({"start": float, "end": float})

    def to_annotation(self) -> Any:
        """The turns as a pyannote.core Annotation, labelled as in `to_dataframe`."""
        core, labels = _optional("pyannote.core"), self.labels
        annotation = core.Annotation()
        for turn in self.turns:
            annotation[core.Segment(turn.start, turn.end), turn.speaker] = labels[turn.speaker]
        return annotation

    def by_person(self) -> "Meeting":
        """A copy in which ids of the same name are merged."""
        labels = self.labels
        first = {label: id for id, label in reversed(labels.items())}
        person = {id: first[label] for id, label in labels.items()}
        twin = Meeting(
            self.duration,
            (replace(turn, speaker=person[turn.speaker]) for turn in self.turns),
            {id: name for id, name in self.names.items() if person[id] == id},
            (replace(word, speaker=word.speaker and person[word.speaker]) for word in self.words),
            self.gaps,
            started=self.started,
            title=self.title,
        )
        twin.merged = self.merged | {id: into for id, into in person.items() if id != into}
        twin._unknown_keys = self._unknown_keys
        return twin

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Meeting) and self._contents() == other._contents()

    def __repr__(self) -> str:
        people = ", ".join(dict.fromkeys(self.labels.values())) or "nobody"
        return f"<Meeting of {self.duration:g} s with {people}: {len(self.turns)} turns, {len(self.words)} words>"

    def _repr_html_(self) -> str:
        return draw(self.by_person())

    def _contents(self) -> file.Contents:
        speakers = {id: file.Speaker(self.names.get(id), talk_s) for id, talk_s in self.talk_time.items()}
        gaps = [file.Gap(gap.start, gap.end, gap.reason) for gap in self.gaps]
        return file.Contents(file.FORMAT, file.VERSION, self.duration, speakers, self.turns, self.words, gaps)

    def _resolve(self, speaker: str) -> str:
        while speaker in self.merged:
            speaker = self.merged[speaker]
        return speaker

    def _span(self, start: float, end: float) -> tuple[float, float]:
        if not 0 <= start <= end <= MAX_TIME_S:  # NaN fails too.
            raise SettingsError(f"The span from {start} to {end} is not usable.", "Give seconds, the earlier first.")
        return round(float(start), 3), round(float(end), 3)


def as_word(item: Any) -> Word:
    """A recogniser's word, without its speaker."""
    try:
        text, start, end = (
            item[k] if isinstance(item, Mapping) else getattr(item, k) for k in ("word", "start", "end")
        )
        start, end = float(start), float(end)
        if abs(start) <= MAX_TIME_S and abs(end) <= MAX_TIME_S:  # NaN fails too.
            text = trimmed(str(text)).encode(errors="replace").decode()
            return Word(text, round(max(start, 0.0), 3), round(max(start, end, 0.0), 3))
    except (KeyError, AttributeError, TypeError, ValueError):
        pass
    raise SettingsError(f"The word {item!r:.200} is not usable.", "Give it `word`, and `start` and `end` in seconds.")


def _one_line(what: str, text: str, most: int) -> str:
    if len(text) > most:
        raise SettingsError(f"The {what} has {len(text)} characters.", f"Give at most {most}.")
    return " ".join(printable(text).split())


def _as_events(gaps: Iterable[file.Gap]) -> list[Gap]:
    return [Gap(start=gap.start, end=gap.end, reason=gap.reason) for gap in gaps]


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _NotInstalled(f"This needs {module}. Run `pip install {module}`.") from error


class _NotInstalled(StreamsegError, ImportError):
    pass
