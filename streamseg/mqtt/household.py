"""Who has been heard lately in each stream, and where each known voice was last heard. It does no I/O."""

import contextlib
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Annotated

import msgspec
from msgspec.structs import replace

from streamseg.meeting.events import Event, Revised, SpeakerMerged, State, TurnEnded

RECENT_S = 300.0
"""A stream's count of speakers covers this much of its audio."""
LEAST_TALK_S = 1.0
"""An id with less speech, no name and not the floor is not counted. It is more often a cough than a person."""


class Presence(msgspec.Struct, frozen=True, tag="voice", tag_field="type"):
    """This says whether a known voice is speaking, and when, in which stream and at which node it was last heard."""

    name: str
    store: str
    """A digest of where the voice is stored, so that nodes with other voices leave its topic alone."""
    speaking: bool = False
    stream: str | None = None
    node: str | None = None
    last_heard: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Room:
    def __init__(self) -> None:
        self.last_speech: dict[str, float] = {}
        """This gives the time in the stream at which each id last spoke."""
        self.reported: dict[str, tuple[float, bool]] = {}
        """This gives when each known voice last spoke and whether it was speaking, as of the last state."""

    def note(self, speaker: str, at: float) -> None:
        self.last_speech[speaker] = max(at, self.last_speech.get(speaker, at))


class Household:
    """Give it every event with `add` and every state with `see`. `store` is as in `Presence`."""

    def __init__(self, store: str) -> None:
        self.voices: dict[str, Presence] = {}
        self._store = store
        self._rooms: dict[str, _Room] = {}

    def set_names(self, names: Collection[str]) -> tuple[list[str], list[str]]:
        """Take the names of the stored voices. Returns those that are new, and those that are gone."""
        new, gone = [name for name in names if name not in self.voices], list(self.voices.keys() - set(names))
        self.voices = {name: self.voices.get(name) or Presence(name, self._store) for name in names}
        return new, gone

    def add(self, event: Event) -> None:
        if room := self._rooms.get(event.stream):
            match event:
                case TurnEnded():
                    room.note(event.speaker, event.end)
                case SpeakerMerged() if event.speaker in room.last_speech:
                    room.note(event.into, room.last_speech.pop(event.speaker))
                case Revised():
                    for turn in event.turns:
                        room.note(turn.speaker, turn.end)

    def see(self, state: State, now: datetime) -> tuple[State, list[Presence]]:
        """The state with its `recent` and `last_known`, and each presence that it changes."""
        room = self._rooms.setdefault(state.stream, _Room())
        room.last_speech = {id: at for id, at in room.last_speech.items() if id in state.talk_time}
        room.last_speech |= dict.fromkeys(state.speaking, state.at)
        by_time = sorted(room.last_speech, key=lambda id: (room.last_speech[id], id == state.floor))
        named = [id for id in by_time if id in state.names]
        people = [id for id in by_time if id in (*named, state.floor) or state.talk_time.get(id, 0) >= LEAST_TALK_S]
        recent = {
            (id in state.names, state.names.get(id, id)) for id in people if state.at - room.last_speech[id] < RECENT_S
        }

        speaking = {state.names.get(id) for id in state.speaking}
        latest = {state.names[id]: room.last_speech[id] for id in named if state.names[id] in self.voices}
        before, room.reported = room.reported, {name: (at, name in speaking) for name, at in latest.items()}
        changed = []
        for name in (before.keys() | latest.keys()) & self.voices.keys():
            if before.get(name) != room.reported.get(name):
                presence = replace(self.voices[name], speaking=self._is_speaking(name))
                if name in latest:
                    time = (now - timedelta(seconds=state.at - latest[name])).replace(microsecond=0)
                    presence = _later(
                        presence, replace(presence, stream=state.stream, node=state.node, last_heard=time)
                    )
                changed += self._update(presence)
        if state.ended:
            del self._rooms[state.stream]
        return replace(state, recent=len(recent), last_known=state.names[named[-1]] if named else None), changed

    def leave(self) -> list[Presence]:
        """Mark everyone as no longer heard, and return each presence that this changes."""
        return [new for old in list(self.voices.values()) for new in self._update(replace(old, speaking=False))]

    def receive(self, payload: bytes) -> Presence | None:
        """Take in what an earlier process or another node has published. Returns it if its voice was removed."""
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):  # Anyone may publish anything.
            theirs = msgspec.json.decode(payload, type=Presence)
            if ours := self.voices.get(theirs.name):
                self.voices[ours.name] = _later(ours, theirs)
            elif theirs.store == self._store:
                return theirs
        return None

    def _is_speaking(self, name: str) -> bool:
        return any(room.reported[name][1] for room in self._rooms.values() if name in room.reported)

    def _update(self, presence: Presence) -> list[Presence]:
        before, self.voices[presence.name] = self.voices[presence.name], presence
        return [] if presence == before else [presence]


def _later(ours: Presence, other: Presence) -> Presence:
    """Return `ours` with the place and the time of `other`, unless those are older."""
    if other.last_heard is None or (ours.last_heard and ours.last_heard > other.last_heard):
        return ours
    return replace(ours, stream=other.stream, node=other.node, last_heard=other.last_heard)
