"""Finds the files in a folder and its subfolders, and the recordings among them."""

import contextlib
import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

import streamseg

UNOPENED = "a folder that cannot be opened"
_MEDIA = {
    *(".wav", ".wave", ".flac", ".opus", ".ogg", ".oga", ".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".ac3", ".wma"),
    *(".aif", ".aiff", ".aifc", ".au", ".sph", ".nist", ".caf", ".amr", ".gsm", ".w64", ".rf64", ".wv", ".ape", ".spx"),
    *(".mka", ".mkv", ".webm", ".weba", ".mp4", ".m4v", ".mov", ".avi", ".wmv", ".3gp", ".ts", ".mpg", ".mpeg", ".flv"),
}
"""A file with one of these suffixes is meant as a recording, so it is an error if it cannot be read."""


class Listing(NamedTuple):
    files: list[Path]
    passed_over: list[tuple[Path, str]]
    """This says what is not among the files, and why."""


async def is_recording(path: Path) -> bool:
    """Return whether it is named as one, or gives audio when it is opened."""
    if path.suffix.lower() in _MEDIA:
        return True
    if os.path.isfile(path) and not (source := streamseg.Source(path)).live:  # An SDP file would wait for a call.
        with contextlib.suppress(streamseg.SourceError):
            async with source:
                async for item in source:
                    if not isinstance(item, streamseg.Notice):
                        return True
    return False


def list_folder(folder: Path) -> Listing:
    """Return the files in order. Links are followed, and a folder that several lead to is searched once."""
    listing, searched, linked = Listing([], []), set(), deque([folder])

    def unopened(error: OSError) -> None:
        if error.filename == os.fspath(folder):
            raise streamseg.SettingsError(
                f"Cannot open the folder {folder}: {error.strerror}.", "Name a folder of recordings."
            ) from error
        listing.passed_over.append((Path(error.filename), UNOPENED))

    while linked:  # Links come last, so that a folder is found under its own name if it can be.
        for parent, folders, files in os.walk(linked.popleft(), onerror=unopened):
            if (real := os.path.realpath(parent)) in searched:
                folders.clear()
                continue
            searched.add(real)
            for path in sorted(Path(parent, name) for name in (*folders, *files)):
                if path.name.startswith("."):  # macOS leaves a hidden `._` twin beside each file.
                    listing.passed_over.append((path, "hidden"))
                elif os.path.isdir(path):
                    linked.extend([path] * path.is_symlink())
                elif os.path.exists(path) and not os.path.isfile(path):
                    listing.passed_over.append((path, "a pipe or a device"))
                else:
                    listing.files.append(path)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
    listing.files.sort()
    return listing
