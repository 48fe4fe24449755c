"""Writes a user's file whole, so that a kill or a full disk leaves the old one, and never over something else."""

import contextlib
import os
import re
import secrets
import stat
from pathlib import Path

from streamseg.errors import SettingsError, StreamsegError

_STORE_OF_VOICES = re.compile(rb'\s*\{\s*"format"\s*:\s*"streamseg-voices"')


def write_file(path: str | os.PathLike[str], data: bytes, *, overwrite: bool = True) -> None:
    """Write `data` whole, or raise `StreamsegError` and leave an earlier file as it was. See `check_overwrite`."""
    check_overwrite(path, overwrite=overwrite)
    place = Path(os.path.expanduser(path))
    try:
        if place.exists() and not place.is_file():  # A pipe or a device cannot be replaced.
            place.write_bytes(data)
        else:
            place = Path(os.path.realpath(place))
            replace_file(place, data, place.with_name(f".streamseg-{secrets.token_hex(4)}.new"))
    except OSError as error:
        raise StreamsegError(f"Cannot write {path}: {error.strerror}.", "Make room, or name another file.") from None


def check_overwrite(path: str | os.PathLike[str], *, overwrite: bool) -> None:
    """Raise `SettingsError` if `path` is a store of voices or, without `overwrite`, any file that holds something."""
    place = os.path.expanduser(path)
    if not os.path.isfile(place) or not os.path.getsize(place):
        return
    with contextlib.suppress(OSError), open(place, "rb") as file:
        if _STORE_OF_VOICES.match(file.read(256)):
            raise SettingsError(f"{path} is a store of voices, and is never replaced.", "Name another file.")
    if not overwrite:
        raise SettingsError(f"{path} exists already.", "Give --overwrite to replace it, or name another file.")


def replace_file(path: Path, data: bytes, draft: Path, *, private: bool = False) -> None:
    """Write `draft` and move it over `path`, whose owner and, unless it is `private`, whose mode it takes.

    Raises OSError, and then leaves no draft behind.
    """
    try:
        draft.unlink(missing_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(file.fileno(), 0o600 if private else stat.S_IMODE(path.stat().st_mode))
            give_to_owner(file.fileno(), path if path.exists() or not private else path.parent)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def give_to_owner(file: int | Path, model: Path) -> None:
    """What root writes for another user must stay that user's. `file` gets the owner of `model`, if that exists."""
    if os.geteuid() == 0:
        with contextlib.suppress(OSError):
            status = model.stat()
            os.chown(file, status.st_uid, status.st_gid, follow_symlinks=isinstance(file, int))
