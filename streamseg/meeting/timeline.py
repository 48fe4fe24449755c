"""Who spoke when, rebuilt from the events of one stream. This does no I/O and reads no clock."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from heapq import merge
from typing import Any, Literal, NamedTuple, TypeVar

from streamseg.errors import SettingsError
from streamseg.meeting.events import Event, Frames, Revised, SpeakerMerged, State, TurnEnded, TurnStarted
from streamseg.meeting.state import StreamState
from streamseg.transcript.speakers import ONSET_S, PAUSE_S, Evidence, SpeakerRule

_AnyWord = TypeVar("_AnyWord")
_SPEECH = 0.5
_TOUCH_S = 1e-4  # Times this close count as the same.
_WORD_REACH_S = 1.0  # A recogniser may have put a word this far from its speech.
_INSTANT_S = 0.001  # Whisper gives some words no length. Such a word fits all who speak for this long after it.
_SWEEP_S = 10.0


class Attribution(NamedTuple):
    """This says who spoke in a span of time.

    `speaker` spoke most in it (None: nobody), and `talk_time` has the seconds of all who did, most first.
    `status` is "decided" when only a merge, a name or a revision can still change the answer, "undecided" while it is
    a guess from provisional frames, and "forgotten" when the span starts before the history or the first event.
    """

    speaker: str | None
    name: str | None
    status: Literal["decided", "undecided", "forgotten"]
    talk_time: dict[str, float]


class Timeline:
    """Give it one stream's events with `add`, then ask `who` spoke between two times, or `label` timed words.

    It keeps the last `history` seconds. Final frames or turn events are enough, each without the other. Events may
    come twice, and may begin in mid-stream. A new run starts the timeline afresh, as its clock and ids do.
    """

    def __init__(self, history: float = 3600.0) -> None:
        if not history > 0:
            raise SettingsError(f"history is {history}.", "Give a number of seconds above 0.")
        self._history_s = history
        self._source: tuple[str, str] | None = None
        self._past_sources: deque[tuple[str, str]] = deque(maxlen=16)
        self._reset()

    def _reset(self) -> None:
        self._edges: dict[str, list[float]] = {}  # Each speaker has a sorted list of start, end, start, end.
        self.channels: dict[str, int] = {}
        """If the stream's channels are split, this gives each speaker's channel, counted from 1."""
        self._state = StreamState()
        self._joined_s: float | None = None
        self._frames_end_s: float | None = None
        self._swept_s = 0.0
        self._revised_s, self._revised_seq = -math.inf, 0  # Frames and turn events before these no longer count.

    @property
    def decided(self) -> float:
        """The time up to which the stream is final."""
        # Answers come from final frames if there are any, and other events may be ahead of those.
        return self._state.at if self._frames_end_s is None else self._frames_end_s

    @property
    def ended(self) -> bool:
        """This is true once the run is over, when nothing is undecided any more."""
        return self._state.ended

    def resolve(self, speaker: str) -> str:
        """The id that `speaker` goes by now, after any merges."""
        return self._state.resolve(speaker)

    def name(self, speaker: str) -> str | None:
        """The name that `speaker` has now, if any."""
        return self._state.names.get(self.resolve(speaker))

    def add(self, event: Event | None) -> None:
        """Take the next event. None, which `decode_event` gives for an unknown type, is ignored."""
        if event is None or not self._follow(event):
            return
        if self._joined_s is None:
            self._joined_s = _known_from(event)
        match event:
            case Frames(final=True):
                self._add_final_frames(event)
            case TurnStarted(channel=int(channel)):
                self.channels[self.resolve(event.speaker)] = channel
            case TurnEnded():
                self._mark_unless_revised(event.speaker, event.start, event.end)
            case Revised() if event.seq >= self._revised_seq:
                self._revise(event)
            case SpeakerMerged():
                edges = self._edges.pop(self.resolve(event.speaker), [])
                for start, end in zip(edges[::2], edges[1::2], strict=True):
                    self._mark(event.into, start, end)
        self._state.add(event)
        if self.decided > self._swept_s + _SWEEP_S:
            self._sweep()

    def who(self, start: float, end: float) -> Attribution:
        """Return who spoke from `start` to `end`, in seconds of the stream.

        In a tie, whoever began first is `speaker`.
        """
        return self._attribute(start, end, reach_s=0.0)

    def label(self, words: Iterable[_AnyWord], after: Iterable[Any] = ()) -> list[tuple[_AnyWord, Attribution]]:
        """Return each word with who said it. A word has `start`, `end` and perhaps `word`, as keys or as attributes.

        Recognisers' times are rough, so a word that falls in silence goes to the nearest speech within a second, and
        a sentence is split between two people only for good cause. `after` are the labelled words before these.
        """
        rule, waiting = self._rule(after), deque[tuple[_AnyWord, Attribution]]()
        labelled: list[tuple[_AnyWord, Attribution]] = []

        def take(speakers: Iterable[str | None]) -> None:
            is_guess = any(who.status == "undecided" for _, who in waiting)
            labelled.extend(self._said_by(speaker, *waiting.popleft(), is_guess) for speaker in speakers)

        for word in words:
            evidence, who, channel = self._evidence(word)
            waiting.append((word, who))
            take(rule.add(evidence, partial(self._is_on, channel)))
        take(rule.finish())
        return labelled

    def label_final(
        self, words: Iterable[_AnyWord], after: Iterable[Any] = ()
    ) -> Iterator[tuple[_AnyWord, Attribution]]:
        """Label only the first words, whose speakers neither more audio nor further words can change."""
        rule, waiting = self._rule(after), deque[tuple[_AnyWord, Attribution]]()
        for word in words:
            evidence, who, channel = self._evidence(word)
            if who.status == "undecided" or (evidence.start + ONSET_S > self.decided and not self.ended):
                return
            waiting.append((word, who))
            for speaker in rule.add(evidence, partial(self._is_on, channel)):
                yield self._said_by(speaker, *waiting.popleft(), False)

    def speech(self, start: float, channel: int | None = None) -> Iterator[tuple[float, float, str]]:
        """The start, end and speaker of each turn from `start` on, provisional ones too, in the order of the starts."""

        def turns(speaker: str, edges: list[float]) -> Iterator[tuple[float, float, str]]:
            for index in range(bisect_right(edges, start) // 2 * 2, len(edges), 2):
                yield edges[index], edges[index + 1], speaker

        final = [turns(id, edges) for id, edges in self._edges.items() if edges and edges[-1] > start]
        newest = sorted(
            (began, stopped, id)
            for id, began, stopped in self._open_spans(math.inf)
            if channel is None or id in self.channels  # A newcomer's channel is known from their first turn on.
        )
        return (turn for turn in merge(*final, newest) if self._is_on(channel, turn[2]))

    def talk_change(self, revised: Revised) -> dict[str, float]:
        """The seconds that each speaker would gain or lose by a revision that has not been added yet."""
        change: dict[str, float] = {}
        for sign, spans in ((-1, self._spans(revised.start, revised.end)), (1, self._turns_of(revised))):
            for speaker, start, end in spans:
                shared_s = max(min(end, revised.end) - max(start, revised.start), 0.0)
                change[speaker] = change.get(speaker, 0.0) + sign * shared_s
        return {speaker: round(change_s, 6) for speaker, change_s in change.items() if abs(change_s) > _TOUCH_S}

    def _follow(self, event: Event) -> bool:
        """Start afresh if `event` opens another run. Return False for a late event of an earlier run."""
        source = (event.stream, event.run)
        if source == self._source or not event.run:
            return True
        if source in self._past_sources:
            return False
        if self._source is not None:
            if event.stream != self._source[0] and not self.ended:
                raise SettingsError(
                    f"This Timeline follows the stream {self._source[0]!r}, but got an event of {event.stream!r}.",
                    "Keep one Timeline for each stream.",
                )
            self._past_sources.append(self._source)
        self._source = source
        self._reset()
        return True

    def _add_final_frames(self, frames: Frames) -> None:
        if self._frames_end_s is None or frames.start > self._frames_end_s + _TOUCH_S:
            for speaker, start in self._state.turns.items():  # Frames were missed, so the open turns fill in.
                self._mark_unless_revised(speaker, start, frames.start)
        for speaker, start, end in _speech(frames):
            self._mark_unless_revised(speaker, start, end)
        self._frames_end_s = max(self.decided, frames.end)

    def _revise(self, revised: Revised) -> None:
        if self._frames_end_s is None:
            for speaker, start in self._state.turns.items():
                self._mark_unless_revised(speaker, start, revised.end)
        if revised.start < revised.end:
            for edges in self._edges.values():
                first, last = bisect_left(edges, revised.start - _TOUCH_S), bisect_right(edges, revised.end + _TOUCH_S)
                edges[first:last] = [revised.start] * (first % 2) + [revised.end] * (last % 2)
        for turn in self._turns_of(revised):
            self._mark(*turn)
        self._revised_s, self._revised_seq = max(self._revised_s, revised.end), revised.seq
        if self._joined_s is None or revised.start < self._joined_s <= revised.end:
            self._joined_s = revised.start

    def _turns_of(self, revised: Revised) -> Iterator[tuple[str, float, float]]:
        for turn in revised.turns:
            yield self.resolve(turn.speaker), max(turn.start, revised.start), min(turn.end, revised.end)

    def _mark_unless_revised(self, speaker: str, start: float, end: float) -> None:
        self._mark(speaker, max(start, self._revised_s), end)

    def _mark(self, speaker: str, start: float, end: float) -> None:
        """Join a span to a speaker's speech. An even index into the edges lies in silence."""
        if end > start:
            edges = self._edges.setdefault(self.resolve(speaker), [])
            first, last = bisect_left(edges, start - _TOUCH_S), bisect_right(edges, end + _TOUCH_S)
            edges[first:last] = ([] if first % 2 else [start]) + ([] if last % 2 else [end])

    def _sweep(self) -> None:
        self._swept_s = self.decided
        for speaker, edges in list(self._edges.items()):
            del edges[: bisect_left(edges, self.decided - self._history_s - _WORD_REACH_S) // 2 * 2]
            if not edges:
                del self._edges[speaker]

    def _spans(self, start: float, end: float) -> Iterator[tuple[str, float, float]]:
        """Yield all speech that touches a span, and perhaps more."""
        for speaker, edges in self._edges.items():
            for index in range(bisect_left(edges, start) // 2 * 2, bisect_right(edges, end), 2):
                yield speaker, edges[index], edges[index + 1]
        yield from self._open_spans(end)

    def _open_spans(self, end: float) -> Iterator[tuple[str, float, float]]:
        """The speech that only open turns and provisional frames tell of, if it may begin before `end`."""
        provisional = self._state.provisional
        if self._frames_end_s is None:
            for speaker, began in self._state.turns.items():
                until = self.decided if self.ended or provisional else math.inf
                if began >= self._revised_s or until > self._revised_s:
                    yield speaker, max(began, self._revised_s), until
        if provisional is not None and end > self.decided:
            for speaker, began, stopped in _speech(provisional):
                if stopped > self.decided:
                    yield self.resolve(speaker), max(began, self.decided), stopped

    def _is_on(self, channel: int | None, speaker: str) -> bool:
        return channel is None or self.channels.get(speaker, channel) == channel

    def _rule(self, after: Iterable[Any]) -> SpeakerRule:
        return SpeakerRule(
            Evidence(word.word, word.start, word.end, {self.resolve(word.speaker): 1.0} if word.speaker else {})
            for word in reversed(list(after))
        )

    def _evidence(self, word: Any) -> tuple[Evidence, Attribution, int | None]:
        """With split channels, a word that comes with a speaker stays on that speaker's channel."""
        (start, end), hint = _times(word), _field(word, "speaker")
        channel = self.channels.get(self.resolve(hint)) if isinstance(hint, str) else None
        who = self._attribute(start, end, _WORD_REACH_S, channel)
        talk = who.talk_time or self._attribute(start, start + _INSTANT_S, 0.0, channel).talk_time
        fits = {speaker: talk_s / max(talk.values()) for speaker, talk_s in talk.items()}
        fits = fits or ({who.speaker: 1.0} if who.speaker else {})
        return Evidence(str(_field(word, "word") or ""), start, end, fits, self._starters(start, channel)), who, channel

    def _starters(self, at: float, channel: int | None) -> list[str]:
        """Return who begins to speak at about this time.

        Someone who only goes on after a breath yields to a new voice.
        """
        since = at - ONSET_S - PAUSE_S
        spans = [span for span in self._spans(since, at + ONSET_S) if self._is_on(channel, span[0])]
        starters = [speaker for speaker, began, _ in spans if abs(began - at) < ONSET_S]
        going_on = {speaker for speaker, began, stopped in spans if began <= at - ONSET_S and stopped > since}
        return [speaker for speaker in starters if speaker not in going_on] or starters

    def _said_by(
        self, speaker: str | None, word: _AnyWord, who: Attribution, is_guess: bool
    ) -> tuple[_AnyWord, Attribution]:
        status = "undecided" if is_guess and who.status == "decided" else who.status
        return word, Attribution(speaker, speaker and self._state.names.get(speaker), status, who.talk_time)

    def _attribute(self, start: float, end: float, reach_s: float, channel: int | None = None) -> Attribution:
        if not start <= end:  # NaN fails too.
            raise SettingsError(
                f"The span from {start} to {end} is not usable.", "Give seconds, the earlier time first."
            )
        talk: dict[str, float] = {}
        since: dict[str, float] = {}
        nearest: list[tuple[float, float, str]] = []
        for speaker, began, stopped in self._spans(start - reach_s, end + reach_s):
            if not self._is_on(channel, speaker):
                continue
            shared_s = min(end, stopped) - max(start, began)
            if shared_s > _TOUCH_S:
                talk[speaker] = talk.get(speaker, 0.0) + shared_s
                since.setdefault(speaker, round(began, 6))
            elif -shared_s < reach_s or began <= start < stopped:
                nearest.append((round(-shared_s, 6), round(began, 6), speaker))
        # Ties go by rounded times: frames and turn events give the same instant in different last digits.
        ranked = sorted(talk, key=lambda speaker: (-round(talk[speaker], 4), since[speaker]))
        chosen: str | None
        if ranked:
            chosen, needed_s = ranked[0], end
        else:  # Nearer speech could still follow, so more than the span itself must be decided.
            distance_s, _, chosen = min(nearest, default=(reach_s, 0.0, None))
            needed_s = end + distance_s
        name = self._state.names.get(chosen) if chosen else None
        talk = {speaker: round(talk[speaker], 6) for speaker in ranked}
        if max(start, 0.0) < max(self._joined_s or 0.0, self.decided - self._history_s):
            return Attribution(chosen, name, "forgotten", talk)
        decided = self.ended or (needed_s <= self.decided and start < self.decided)
        return Attribution(chosen, name, "decided" if decided else "undecided", talk)


def _known_from(event: Event) -> float | None:
    """Return the time from which the stream is known if `event` is the first to arrive, or None if it does not tell."""
    if isinstance(event, State):
        return event.at
    if event.seq == 0:
        return 0.0
    return event.start if isinstance(event, Frames | TurnStarted | TurnEnded) else None


def _speech(frames: Frames) -> Iterator[tuple[str, float, float]]:
    """The runs of speech in `frames`, as (speaker, start, end)."""
    for speaker, activity in frames.speakers.items():
        first = None
        for index, probability in enumerate((*activity, 0.0)):
            if probability > _SPEECH:
                first = index if first is None else first
            elif first is not None:
                yield speaker, frames.start + first * frames.step, min(frames.start + index * frames.step, frames.end)
                first = None


def _field(word: Any, key: str) -> Any:
    return word.get(key) if isinstance(word, Mapping) else getattr(word, key, None)


def _times(word: Any) -> tuple[float, float]:
    try:
        start, end = (word["start"], word["end"]) if isinstance(word, Mapping) else (word.start, word.end)
        return float(start), float(end)
    except (KeyError, AttributeError, TypeError, ValueError):
        raise SettingsError(f"The word {word!r:.200} has no times.", "Give it `start` and `end`, in seconds.") from None
