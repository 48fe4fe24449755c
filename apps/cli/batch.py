"""The files that `diarize` or `export` is given, and where the result of each goes."""

import argparse
import logging
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import streamseg

from ..evaluation.discovery import UNOPENED, is_recording, list_folder
from .results import distinct_titles, output_of
from .targets import check_targets, check_writable, identity

log = logging.getLogger("streamseg.diarize")

_ONE_AFTER_ANOTHER = ("text", "rttm", "json")


class Job(NamedTuple):
    source: str | Path
    title: str
    target: Path | None


async def find_recordings(inputs: list[str]) -> tuple[list[str | Path], bool]:
    """Return each recording once, and whether every folder had some and could be searched."""
    found: dict[object, str | Path] = {}
    complete = True
    for given in inputs:
        inside: list[str | Path] = [given if given == "-" or "://" in given else Path(given)]
        if os.path.isdir(given):
            recordings, searched = await _recordings_in(Path(given))
            inside, complete = [*recordings], complete and searched and bool(recordings)
        for source in inside:
            found.setdefault(os.path.abspath(source), source)
    return list(found.values()), complete


async def _recordings_in(folder: Path) -> tuple[list[Path], bool]:
    """Return the recordings, and whether every subfolder could be opened. The log names what is passed over."""
    (files, others), recordings, passed_over = list_folder(folder), [], defaultdict(list)
    for path in files:
        if await is_recording(path):
            recordings.append(path)
        else:
            others.append((path, "no audio" if os.access(path, os.R_OK) else "cannot be read"))
    for path, why in others:
        passed_over[why].append(str(path.relative_to(folder)))
    for why, names in passed_over.items():
        log.warning("Passed over in %s (%s): %s", folder, why, ", ".join(names))
    if not recordings:
        log.error("%s holds no recording. Name files of headerless audio one by one.", folder)
    return recordings, UNOPENED not in passed_over


def plan(
    args: argparse.Namespace, sources: list[str | Path], settings: streamseg.Settings, *, in_place: bool = False
) -> tuple[str, list[Job]]:
    """Return the format and the jobs. All are refused if any would replace a file that it may not.

    With `in_place`, a result in JSON may replace its own source.
    """
    output = output_of(args)
    is_batch = len(args.inputs) > 1 or os.path.isdir(args.inputs[0])
    is_folder = output is not None and (os.path.isdir(output) or output.endswith(os.sep))
    if output and is_batch and not is_folder:
        if os.path.exists(output) or output.lower().endswith(tuple(each.suffix for each in streamseg.FORMATS.values())):
            raise streamseg.SettingsError(
                "Each input gets a file of its own.", f"Give --output a folder, not {output}."
            )
        is_folder = True
    format = args.format or (None if is_folder else streamseg.format_of(output or "")) or "text"
    if output is None and len(sources) > 1 and format not in _ONE_AFTER_ANOTHER:
        raise streamseg.SettingsError(f"Several {format} files cannot share stdout.", "Give --output a folder.")
    titles = distinct_titles(
        [each if isinstance(each, Path) else Path(streamseg.Source(each).name) for each in sources]
    )
    if output is None:
        return format, [Job(source, title, None) for source, title in zip(sources, titles, strict=True)]
    suffix = streamseg.FORMATS[format].suffix
    targets = [Path(output, title + suffix) if is_folder else Path(output) for title in titles]
    in_place &= format == "json"
    others = [
        target
        for source, target in zip(sources, targets, strict=True)
        if not (in_place and identity(source) == identity(target))
    ]
    check_targets("--output", others, [*sources, vars(args).get("words")], settings, overwrite=args.overwrite)
    if not is_folder:
        check_writable("--output", Path(output))
    else:
        try:
            os.makedirs(output, exist_ok=True)
        except OSError as error:
            raise streamseg.SettingsError(
                f"Cannot make the folder {output}: {error.strerror}.", "Name another."
            ) from None
    return format, list(map(Job, sources, titles, targets))
