"""The files that a command is asked to write, checked before its long work."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

import streamseg


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="let --output replace a file")


def identity(path: str | Path) -> object:
    """The result is equal for two paths to one file, also through links."""
    try:
        status = os.stat(0 if path == "-" else os.path.expanduser(path))
    except OSError:
        return os.path.realpath(os.path.expanduser(path))
    return status.st_dev, status.st_ino


def check_targets(
    flag: str,
    targets: Iterable[Path],
    inputs: Iterable[str | Path | None],
    settings: streamseg.Settings,
    *,
    overwrite: bool,
) -> None:
    """Refuse to replace an input, the store of voices or another target and, without `overwrite`, any other file."""
    taken = {identity(path): "an input, and would be overwritten" for path in inputs if path}
    taken[identity(streamseg.Voices(settings.voices).path)] = "the store of voices"
    for target in targets:
        if os.path.exists(target) and not os.path.isfile(target):  # Nothing in a pipe or a device is replaced.
            continue
        if what := taken.get(identity(target)):
            raise streamseg.SettingsError(f"{target} is {what}.", f"Give {flag} another path.")
        taken[identity(target)] = f"the same file as {target}"
        streamseg.check_overwrite(target, overwrite=overwrite)


def check_writable(flag: str, target: Path) -> None:
    folder = os.path.dirname(os.path.realpath(target))  # A file is replaced by a new one beside it.
    if os.path.isdir(target):
        raise streamseg.SettingsError(f"{target} is a folder.", f"Give {flag} another path.")
    needed = [target] if os.path.exists(target) else []
    if not needed or os.path.isfile(target):
        if not os.path.isdir(folder):
            raise streamseg.SettingsError(f"There is no folder {folder}.", f"Make it, or give {flag} another path.")
        needed.append(Path(folder))
    if not all(os.access(path, os.W_OK) for path in needed):
        raise streamseg.SettingsError(f"{target} may not be written.", f"Give {flag} another path.")


def json_target(flag: str, path: str) -> Path:
    """Check the file of a flag that can write only JSON."""
    target = Path(os.path.expanduser(path))
    if path == "-" or target.suffix.lower() not in ("", ".json"):
        raise streamseg.SettingsError(f"{flag} writes JSON, and {path} is no name for that.", "Name a .json file.")
    check_writable(flag, target)
    return target
