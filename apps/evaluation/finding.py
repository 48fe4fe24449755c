"""Finds the files in a folder and its subfolders, and the recordings among them."""

import os
from collections.abc import Iterator
from pathlib import Path

import streamseg

_MEDIA = {
    *(".wav", ".wave", ".flac", ".opus", ".ogg", ".oga", ".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".ac3", ".wma"),
    *(".aif", ".aiff", ".aifc", ".au", ".sph", ".nist", ".caf", ".amr", ".gsm", ".w64", ".rf64", ".wv", ".ape", ".spx"),
    *(".mka", ".mkv", ".webm", ".weba", ".mp4", ".m4v", ".mov", ".avi", ".wmv", ".3gp", ".ts", ".mpg", ".mpeg", ".flv"),
}


def is_recording(path: Path) -> bool:
    return path.suffix.lower() in _MEDIA


def recordings_in(folder: Path) -> list[Path]:
    return sorted(filter(is_recording, files_in(folder)))


def files_in(folder: Path) -> Iterator[Path]:
    """All but the hidden ones, such as the `._` twins that macOS leaves."""

    def refuse(error: OSError) -> None:
        raise streamseg.SettingsError(
            f"Cannot open the folder {error.filename}: {error.strerror}. Name a folder of recordings."
        ) from error

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in files if not name.startswith("."))
