"""Pairs the recordings in a folder with their RTTM and UEM files."""

import logging
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from .discovery import UNOPENED, is_recording, list_folder
from .rttm import file_key, read_uem
from .scoring import Span

log = logging.getLogger("streamseg.evaluate")


class Pair(NamedTuple):
    name: str
    """This is the recording's path within the folder."""
    recording: Path
    rttm: Path


class Unpaired(NamedTuple):
    name: str
    reason: str


async def pair_files(folder: Path) -> tuple[list[Pair], list[Unpaired]]:
    """`a.wav` goes with the `a.rttm` beside it or, failing that, with the only spare one anywhere in the folder."""
    recordings, rttms = [], defaultdict(list)
    listing = list_folder(folder)
    for path in listing.files:
        if path.suffix.lower() == ".rttm":
            rttms[_key(path)].append(path)
        elif await is_recording(path):
            recordings.append(path)

    places = {(path.parent, _key(path)) for path in recordings}
    pairs = []
    unpaired = [
        Unpaired(path.relative_to(folder).as_posix(), f"it is {why}")
        for path, why in listing.passed_over
        if why == UNOPENED
    ]
    for recording in recordings:
        name, namesakes = recording.relative_to(folder).as_posix(), rttms.get(_key(recording), [])
        beside = [rttm for rttm in namesakes if rttm.parent == recording.parent]
        choices = beside or [rttm for rttm in namesakes if (rttm.parent, _key(rttm)) not in places]
        if len(choices) == 1:
            pairs.append(Pair(name, recording, choices[0]))
        else:
            lack = "there are several files named" if choices else "there is no"
            unpaired.append(Unpaired(name, f"{lack} {recording.stem}.rttm for it"))

    used = {pair.rttm for pair in pairs}
    for rttm in sorted({rttm for namesakes in rttms.values() for rttm in namesakes} - used):
        unpaired.append(Unpaired(rttm.relative_to(folder).as_posix(), "no recording is paired with it"))
    return pairs, unpaired


def scored_regions(folder: Path, pairs: list[Pair], uem: Path | None) -> dict[Pair, list[Span]]:
    """Return what `uem`, or else the folder's UEM files, say to score.

    One with a recording's name, beside it, goes first.
    """
    paths = [uem] if uem else [path for path in list_folder(folder).files if path.suffix.lower() == ".uem"]
    files, regions = {path: read_uem(path) for path in paths}, {}
    for pair in pairs:
        key, beside = file_key(pair.recording.stem), (pair.recording.parent, pair.rttm.parent)
        found = [
            (file_key(path.stem) == key, path.parent in beside, spans)
            for path, table in files.items()
            for id, spans in table.items()
            if id in (key, file_key(pair.recording.name)) or (len(table) == 1 and file_key(path.stem) == key)
        ]
        if found:
            *_, regions[pair] = max(found, key=lambda each: each[:2])
        elif paths:
            log.warning("No UEM line names %s, so all of it is scored.", pair.name)
    return regions


def _key(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem)
