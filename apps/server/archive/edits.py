"""The edits that `PATCH` takes. A stored meeting is what was diarized, with its edits applied in their order.

An edit names times and speakers, never the whole meeting, so it leaves other people's edits as they are.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, TypeAlias

import msgspec
from msgspec.structs import replace

from streamseg import Meeting, SettingsError

MAX_EDITS_AT_ONCE = 100
Id: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-][A-Za-z0-9_.-]{0,63}\Z")]


class _Operation(msgspec.Struct, frozen=True, tag_field="op", tag=str.lower, forbid_unknown_fields=True):
    pass


class Rename(_Operation, frozen=True):
    speaker: str
    name: str | None


class Merge(_Operation, frozen=True):
    speaker: str
    into: str


class Assign(_Operation, frozen=True):
    start: float
    end: float
    speaker: str | None = None
    only: str | None = None


class Correct(_Operation, frozen=True):
    start: float
    end: float
    text: str
    was: str | None = None


class Title(_Operation, frozen=True):
    title: str | None


class Keep(_Operation, frozen=True):
    keep: bool


class Undo(_Operation, frozen=True):
    edit: str


Edit: TypeAlias = Rename | Merge | Assign | Correct | Title


class Patch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A request's edits. They are stored under `id`, so that a repeat does nothing and `Undo` can name them."""

    edits: Annotated[list[Edit | Keep | Undo], msgspec.Meta(max_length=MAX_EDITS_AT_ONCE)]
    id: Id = ""


def apply(meeting: Meeting, edit: Edit) -> list[Edit]:
    """Make the edit, and return it with ids in place of names, so that it means the same when it is made again."""
    made: list[Edit] = [edit]
    match edit:
        case Rename(speaker, name):
            made = [Rename(id, name) for id in meeting.ids_of(speaker)]
            meeting.rename(speaker, name)
        case Merge(speaker, into):
            target = meeting.ids_of(into)[0]
            made = [Merge(id, target) for id in meeting.ids_of(speaker) if id != target]
            meeting.merge(speaker, into)
        case Assign(start, end, speaker, only):
            id, name = meeting.id_for(speaker)
            made = [replace(edit, speaker=id), *([Rename(id, name)] if name else [])]
            meeting.assign(start, end, speaker, only=only)
        case Correct(start, end, text, was):
            meeting.correct(start, end, text, was=was)
        case Title(title):
            meeting.set_title(title)
    return made


def replay(meeting: Meeting, log: Mapping[str, Iterable[Edit]]) -> set[str]:
    """Make every edit that still fits, and return the ids of the others. A revision may have removed a speaker."""
    unfit = set()
    for id, edits in log.items():
        for edit in edits:
            try:
                apply(meeting, edit)
            except SettingsError:
                unfit.add(id)
    return unfit
