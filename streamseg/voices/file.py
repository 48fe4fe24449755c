"""The file of known voices.

Voiceprints are biometric data, so the file is its owner's alone, nothing is written unless asked, and a removal
leaves no copy behind. It is one JSON object, replaced whole under a lock, so a kill leaves the old or the new.
"""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec
import platformdirs

from streamseg.errors import VoiceError
from streamseg.files import give_to_owner, replace_file

FORMAT_VERSION = 1
MAX_VOICES = 10_000
MAX_FILE_BYTES = 96 << 20
"""The most voices, with the longest names and vectors, take 68 MiB."""
LOCK_TIMEOUT_S = 30
VECTOR_LENGTHS = {"campplus": 192, "builtin": 192, "resnet34": 256}


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    seconds: float
    enrolled: str
    vector: list[float]
    samples: Annotated[int, msgspec.Meta(ge=1, le=1 << 30)] = 1


class Model(msgspec.Struct, frozen=True):
    """Voiceprints of different weights cannot be compared."""

    embedder: str
    sha256: str


class OtherModelError(VoiceError):
    """A store is sound, but another embedder made it."""


class _Header(msgspec.Struct, frozen=True):
    format: str
    version: int


class _Contents(_Header, frozen=True):
    model: Model
    voices: list[Entry]


class VoiceFile:
    """`path` is as for `Voices`."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        named = path or os.environ.get("STREAMSEG_VOICES")
        place = Path(os.path.expanduser(named)) if named else platformdirs.user_data_path("streamseg") / "voices.json"
        is_folder = place.is_dir() or str(named).endswith(("/", os.sep))
        self.path = (place / "voices.json" if is_folder else place).resolve()
        self._draft = Path(f"{self.path}.new")  # The name is fixed, so that what a killed writer left can be found.

    def model(self) -> Model | None:
        """Return the model that made the voices, if there are any."""
        contents = self._read()
        return contents.model if contents else None

    def all_entries(self) -> list[Entry]:
        """Return every voice, whichever embedder made it."""
        self._remove_draft()
        contents = self._read()
        return contents.voices if contents else []

    def edit(self, change: Callable[[list[Entry]], list[Entry]]) -> None:
        """Replace the voices by what `change` makes of them, while nobody else can. It may raise."""
        with self._locked():
            if contents := self._read():
                self._write(contents.model, change(contents.voices))

    def entries(self, model: Model) -> list[Entry]:
        """Return every voice, if `model` can use them."""
        contents = self._read()
        if contents is None:
            return []
        if contents.model != model:
            made_by = contents.model.embedder
            used = model.embedder if made_by != model.embedder else f"other weights of {made_by}"
            raise OtherModelError(
                f"The voices in {self.path} were made by {made_by} and cannot be used with {used}.",
                f"Use the embedder that made them (--embedder {made_by}), or name another store with --voices.",
            )
        wanted = VECTOR_LENGTHS.get(model.embedder)
        if contents.voices and wanted not in (None, length := len(contents.voices[0].vector)):
            raise VoiceError(
                f"{self.path} is damaged: its vectors have {length} numbers, and those of {model.embedder} have "
                f"{wanted}.",
                "Restore it, remove its voices, or name another store with --voices.",
            )
        return contents.voices

    def save(
        self,
        model: Model,
        name: str,
        vector: list[float],
        seconds: float,
        *,
        add: bool = False,
        check: Callable[[list[Entry]], None] = lambda entries: None,
    ) -> None:
        """`check` sees the stored voices while nobody else can change them, and may raise."""
        entry = Entry(name, round(seconds, 2), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), vector)
        with self._locked():
            entries = self.entries(model)
            check(entries)
            others = [other for other in entries if other.name != name]
            if add and (earlier := next((other for other in entries if other.name == name), None)):
                entry = _combined(earlier, entry)
            if len(others) >= MAX_VOICES:
                raise VoiceError(f"{self.path} holds {MAX_VOICES} voices, which is the limit.", "Remove one first.")
            self._write(model, [*others, entry])

    def stamp(self) -> tuple[int, int, int] | None:
        """A value that differs whenever the file has changed."""
        with contextlib.suppress(OSError):
            status = self.path.stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def _read(self) -> _Contents | None:
        try:
            with self.path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
            if len(data) > MAX_FILE_BYTES:
                raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
            if not data:
                return None
            header = msgspec.json.decode(data, type=_Header)
            if header.format == "streamseg-voices" and header.version > FORMAT_VERSION:
                raise VoiceError(
                    f"{self.path} has format {header.version}, from a newer streamseg.", "Upgrade to use it."
                )
            contents = msgspec.json.decode(data, type=_Contents)
            lengths = {len(entry.vector) for entry in contents.voices}
            unit = all(abs(math.hypot(*entry.vector) - 1) < 0.01 and entry.seconds > 0 for entry in contents.voices)
            if contents.format != "streamseg-voices" or len(lengths) > 1 or not unit:
                raise ValueError("unexpected contents")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise VoiceError(
                f"Cannot read {self.path}: {error.strerror}.", "Name another store with --voices."
            ) from None
        except (ValueError, RecursionError) as error:
            raise VoiceError(
                f"{self.path} is damaged or is no store of voices ({error}). It was left as it is.",
                "Restore it, or name another store with --voices.",
            ) from None
        return contents

    @contextlib.contextmanager
    def _locked(self, timeout_s: float | None = None) -> Iterator[None]:
        import filelock

        try:
            for folder in reversed([folder for folder in self.path.parents if not folder.exists()]):
                folder.mkdir(mode=0o700, exist_ok=True)
                give_to_owner(folder, folder.parent)
            lock = Path(f"{self.path}.lock")
            with filelock.FileLock(lock, timeout=LOCK_TIMEOUT_S if timeout_s is None else timeout_s, mode=0o600):
                give_to_owner(lock, self.path if self.path.exists() else self.path.parent)
                yield
        except filelock.Timeout:
            raise VoiceError(f"Another program has held {self.path} for {LOCK_TIMEOUT_S} s.", "Try again.") from None
        except OSError as error:
            raise VoiceError(
                f"Cannot write {self.path}: {error.strerror}.", "Name another store with --voices."
            ) from None

    def _write(self, model: Model, entries: list[Entry]) -> None:
        if entries:
            data = msgspec.json.encode(_Contents("streamseg-voices", FORMAT_VERSION, model, entries))
            replace_file(self.path, data, self._draft, private=True)
        else:
            self._draft.unlink(missing_ok=True)
            self.path.unlink()

    def _remove_draft(self) -> None:
        """A draft without a writer was left by a kill. It holds a voiceprint that no list would show."""
        if os.path.exists(self._draft):
            with contextlib.suppress(VoiceError), self._locked(timeout_s=0):
                self._draft.unlink(missing_ok=True)


def _combined(earlier: Entry, new: Entry) -> Entry:
    """Samples count alike, whatever their lengths: a short one from another microphone must not be drowned out."""
    total = [earlier.samples * old + value for old, value in zip(earlier.vector, new.vector, strict=True)]
    length = math.hypot(*total)
    vector = [value / length for value in total]
    return Entry(new.name, round(earlier.seconds + new.seconds, 2), new.enrolled, vector, earlier.samples + 1)
