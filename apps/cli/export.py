"""`streamseg export MEETING.json...` converts or corrects saved meetings."""

import argparse
import os
import re
from pathlib import Path

import streamseg

from .batch import plan
from .results import add_output, write_result
from .targets import identity

_TIME = r"\s*((?:[0-9]{1,9}:){0,2}(?:[0-9]+\.?[0-9]*|\.[0-9]+))\s*"
_SPAN = re.compile(f"{_TIME}-{_TIME}=(.*)", re.DOTALL)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help = "meeting files or folders of them, from `diarize --format json`, --save or the server"
    parser.add_argument("inputs", nargs="+", metavar="MEETING.json", help=help)
    group = parser.add_argument_group("edits, which are made in this order and may be repeated")
    for flag, value, help in (
        ("--rename", "S1=NAME", "name a speaker"),
        ("--merge", "S3=S1", "give all that S3 said to S1"),
        ("--assign", "START-END=S2", "give the turns and words of a span to S2, or to a new id or name"),
        ("--correct", "START-END=TEXT", "replace the words of a span"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=value, help=help)
    group.add_argument("--title", metavar="TEXT", help="set the meeting's title")
    add_output(parser, "a file or a folder; the meeting files themselves, to correct them in place")


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    renames = [_pair(text, "--rename", "S1=Ada") for text in args.rename]
    merges = [_pair(text, "--merge", "S3=S1") for text in args.merge]
    assignments = [_span(text, "--assign", "S2") for text in args.assign]
    corrections = [_span(text, "--correct", "Ada") for text in args.correct]
    sources = list({identity(source): source for given in args.inputs for source in _files(given)}.values())
    if len(sources) > 1 and (assignments or corrections):
        raise streamseg.SettingsError("--assign and --correct name times in one meeting.", "Give one meeting file.")
    format, jobs = plan(args, sources, settings, in_place=True)
    meetings = [streamseg.Meeting.load("/dev/stdin" if source == "-" else source) for source in sources]
    # Present names are looked up first, so that two people can swap theirs.
    for name, found in [(name, _find(meetings, who)) for who, name in renames]:
        for meeting, id in found:
            meeting.rename(id, name)
    for speaker, into in merges:
        _merge(meetings, speaker, into)
    for start, end, speaker in assignments:
        meetings[0].assign(start, end, speaker)
    for start, end, text in corrections:
        meetings[0].correct(start, end, text)
    for meeting in meetings if args.title is not None else ():
        meeting.set_title(args.title)
    for number, (meeting, job) in enumerate(zip(meetings, jobs, strict=True)):
        if format == "text" and job.target is None and len(jobs) > 1:
            print("\n" * (number > 0) + streamseg.printable(f"==> {job.source} <=="), flush=True)
        in_place = job.target is not None and identity(job.target) == identity(job.source)
        write_result(meeting, format, job.title, job.target, overwrite=args.overwrite or in_place)
    return 0


def _files(given: str) -> list[str | Path]:
    if not os.path.isdir(given):
        return [given if given == "-" else Path(given)]
    if found := sorted(path for path in Path(given).glob("[!.]*") if path.suffix.lower() == ".json"):
        return [*found]
    raise streamseg.SettingsError(f"{given} holds no meeting file.", "`streamseg diarize --format json` writes them.")


def _find(meetings: list[streamseg.Meeting], speaker: str) -> list[tuple[streamseg.Meeting, str]]:
    """The speaker's ids in each meeting. It is an error only if none of the meetings has them."""
    found, errors = [], []
    for meeting in meetings:
        try:
            found += [(meeting, id) for id in meeting.ids_of(speaker)]
        except streamseg.SettingsError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _merge(meetings: list[streamseg.Meeting], speaker: str, into: str) -> None:
    targets = _find(meetings, into)
    for meeting in {id(meeting): meeting for meeting, _ in _find(meetings, speaker)}.values():
        if any(meeting is other for other, _ in targets):
            meeting.merge(speaker, into)
        else:  # Only other meetings have `into`, so it comes with the id and the name that it has there.
            other, target = targets[0]
            name = other.names.get(target) or meeting.names.get(meeting.ids_of(speaker)[0])
            target = target if target not in meeting.labels else meeting.id_for(None)[0]
            meeting.names[target] = target  # A name makes it one of the speakers.
            meeting.merge(speaker, target).rename(target, name)


def _pair(text: str, flag: str, example: str) -> tuple[str, str]:
    left, _, right = (part.strip() for part in text.partition("="))
    if not (left and right):
        raise streamseg.SettingsError(f"{flag} is {text!r:.80}.", f"Give it as in {flag} {example}.")
    return left, right


def _span(text: str, flag: str, example: str) -> tuple[float, float, str]:
    """Parse a span whose times are in seconds, or are written as a transcript shows them."""
    if not (match := _SPAN.fullmatch(text)):
        remedy = f"Give it as in {flag} 12-14.5={example} or {flag} 1:02-1:04.5={example}."
        raise streamseg.SettingsError(f"{flag} is {text!r:.80}.", remedy)
    start, end = (
        sum(float(part) * 60**place for place, part in enumerate(reversed(time.split(":"))))
        for time in match.groups()[:2]
    )
    return start, end, match[3].strip()
