"""The known voices as users list, rename and remove them."""

import os
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from streamseg.errors import VoiceConflictError, VoiceError
from streamseg.text import check_speaker_name
from streamseg.voices.file import Entry, VoiceFile


class Voice(NamedTuple):
    """An enrolled voice: the seconds of speech behind it, and when it was saved (UTC, ISO 8601)."""

    name: str
    seconds: float
    enrolled: str


class Voices:
    """The known voices at `path`: a file, or a folder to hold `voices.json`. The default is the user's data folder.

    Iterate it to list them. `Engine.enroll` adds one. Running engines notice a change within a few seconds.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._file = VoiceFile(path)
        self.path = self._file.path

    def __iter__(self) -> Iterator[Voice]:
        return iter([Voice(entry.name, entry.seconds, entry.enrolled) for entry in self._file.all_entries()])

    def remove(self, name: str) -> None:
        """Forget a voice for good. The file goes with the last one. What cannot be typed may be given as `\\u200b`."""
        name = self._stored_name(name)
        self._file.edit(lambda entries: [entry for entry in entries if entry.name != name])

    def rename(self, old: str, new: str) -> None:
        """Give a voice another name, which no other voice may have. `old` is given as for `remove`."""
        old, new = self._stored_name(old), check_speaker_name(new)

        def renamed(entries: list[Entry]) -> list[Entry]:
            if new != old and any(entry.name == new for entry in entries):
                raise VoiceConflictError(
                    f"Another voice is named {new!r}.", "Choose another name, or remove that one first."
                )
            return [replace(entry, name=new) if entry.name == old else entry for entry in entries]

        self._file.edit(renamed)

    def _stored_name(self, name: str) -> str:
        stored = [voice.name for voice in self]
        spellings = {_escaped(each): each for each in stored} | {each: each for each in stored}
        name = spellings.get(name) or unicodedata.normalize("NFC", name).strip()
        if name not in stored:
            raise VoiceError(f"No voice named {name!r} is in {self.path}.", "`streamseg voices` lists them.")
        return name


def _escaped(name: str) -> str:
    return name.encode("unicode_escape").decode()
