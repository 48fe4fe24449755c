"""The keys of a meeting file that a user or a later release has added. They are written back as they were read."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from streamseg.formats.meeting_file import Contents, Gap, Speaker, Turn
from streamseg.transcript.words import Word

_Keys: TypeAlias = dict[str, msgspec.Raw]
_Row = TypeVar("_Row", Turn, Word, Gap)


class _Rows(msgspec.Struct):
    speakers: dict[str, _Keys]
    turns: list[_Keys]
    words: list[_Keys] = []
    gaps: list[_Keys] = []


class UnknownKeys:
    """Keeps the unknown keys of the JSON `text`, which was read as `contents`. `resolve` gives an id after merges."""

    def __init__(self, text: bytes, contents: Contents) -> None:
        rows = msgspec.json.decode(text, type=_Rows)
        top = msgspec.json.decode(text, type=_Keys)
        foreign = [key for key in ("started", "title") if key in top and not isinstance(getattr(contents, key), str)]
        self._top = _unknown(top, Contents) | {key: top[key].copy() for key in foreign}
        self._speakers = {id: keys for id, row in rows.speakers.items() if (keys := _unknown(row, Speaker))}
        self._turns = _paired(contents.turns, rows.turns)
        self._words = _paired(contents.words, rows.words)
        self._gaps = _paired(contents.gaps, rows.gaps)

    def as_read(self, contents: Contents, resolve: Callable[[str], str]) -> Contents:
        """Return `contents` with the file's own turns and gaps, unjoined, where any of them has such keys."""
        turns = [replace(turn, speaker=resolve(turn.speaker)) for turn, _ in self._turns]
        return replace(contents, turns=turns or contents.turns, gaps=[gap for gap, _ in self._gaps] or contents.gaps)

    def added_to(self, contents: Contents, resolve: Callable[[str], str]) -> dict[str, Any]:
        """Return `contents` as plain objects.

        Where two merged speakers have the same key, that of the one who stays wins.
        """
        document: dict[str, Any] = msgspec.to_builtins(contents)
        document |= {key: value for key, value in self._top.items() if key not in document}
        for id in sorted(self._speakers, key=lambda id: resolve(id) == id):
            document["speakers"].setdefault(resolve(id), msgspec.to_builtins(Speaker())).update(self._speakers[id])

        def span(row: Turn | Word | Gap) -> tuple[float, float]:
            return round(row.start, 3), round(row.end, 3)

        _restore(self._turns, contents.turns, document["turns"], lambda turn: (resolve(turn.speaker), span(turn)))
        _restore(self._words, contents.words, document.get("words", []), span)
        _restore(self._gaps, contents.gaps, document.get("gaps", []), span)
        return document


def _unknown(row: _Keys, kind: type[msgspec.Struct]) -> _Keys:
    return {key: value.copy() for key, value in row.items() if key not in kind.__struct_fields__}


def _paired(rows: list[_Row], raw: list[_Keys]) -> list[tuple[_Row, _Keys]]:
    """Return each row with its unknown keys, or nothing if no row has any."""
    pairs = [(row, _unknown(keys, type(row))) for row, keys in zip(rows, raw, strict=True)]
    return pairs if any(keys for _, keys in pairs) else []


def _restore(
    read: Iterable[tuple[_Row, _Keys]],
    rows: Iterable[_Row],
    objects: Iterable[dict[str, Any]],
    identity: Callable[[_Row], Hashable],
) -> None:
    """Give the object of each row the keys that it was read with. Rows that are alike take theirs in order."""
    waiting: dict[Hashable, deque[_Keys]] = defaultdict(deque)
    for row, keys in read:
        waiting[identity(row)].append(keys)
    for row, target in zip(rows, objects, strict=True) if waiting else ():
        if queue := waiting.get(identity(row)):
            target.update(queue.popleft())
