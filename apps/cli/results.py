"""Where `diarize` and `export` put a meeting, and in which format."""

import argparse
import itertools
import os
import sys
import unicodedata
from collections import Counter
from pathlib import Path

import streamseg

from .targets import add_overwrite


def add_output(parser: argparse.ArgumentParser, where: str) -> None:
    help = "json is the meeting file (default: text, or what the suffix of --output says)"
    parser.add_argument("--format", choices=list(streamseg.FORMATS), help=help)
    parser.add_argument("--output", metavar="PATH", help=f"{where} (default: stdout)")
    add_overwrite(parser)


def output_of(args: argparse.Namespace) -> str | None:
    """Return the path of --output, or None for stdout."""
    return None if args.output in (None, "-", "/dev/stdout") else os.path.expanduser(args.output)


def distinct_titles(paths: list[Path]) -> list[str]:
    """Name each file by its stem. Stems that are alike, case apart, get their suffix, folder or a number too."""

    def key(title: str) -> str:
        return "_".join(unicodedata.normalize("NFC", title).casefold().split())

    stems, names = Counter(key(path.stem) for path in paths), Counter(key(path.name) for path in paths)
    titles, taken = [], {stem for stem, uses in stems.items() if uses == 1}
    for path in paths:
        title = wanted = path.stem
        if stems[key(title)] > 1:
            title = wanted = path.name if names[key(path.name)] == 1 else f"{path.absolute().parent.name}-{path.stem}"
            numbers = itertools.count(2)
            while key(title) in taken:
                title = f"{wanted}-{next(numbers)}"
            taken.add(key(title))
        titles.append(title)
    return titles


def write_result(meeting: streamseg.Meeting, format: str, title: str, target: Path | None, *, overwrite: bool) -> None:
    if target is None:
        sys.stdout.buffer.write(meeting.render(format, title))
        sys.stdout.buffer.flush()
    else:
        streamseg.write_file(target, meeting.render(format, title), overwrite=overwrite)
