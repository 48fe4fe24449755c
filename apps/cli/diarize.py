"""`streamseg diarize FILE_OR_FOLDER...` finds who spoke when in whole recordings."""

import argparse
import contextlib
import logging
from functools import partial
from typing import Any

import streamseg
from streamseg import Word

from .batch import find_recordings, plan
from .options import add_audio_format, add_settings, add_transcribing, audio_options
from .progress import progress
from .results import add_output, write_result
from .targets import check_writable

_DIARIZING_SHARE = 0.15

log = logging.getLogger("streamseg.diarize")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="FILE_OR_FOLDER", help="media files, folders of them, or - for stdin"
    )
    add_output(parser, "a file, or a folder for several results")
    group = parser.add_argument_group("speakers")
    group.add_argument("--speakers", dest="speaker_count", type=int, metavar="N", help="exactly this many people speak")
    group.add_argument("--min-speakers", type=int, metavar="N", help="at least this many")
    group.add_argument("--max-speakers", dest="most_speakers", type=int, metavar="N", help="at most this many")
    group.add_argument(
        "--same-people",
        dest="people",
        action="store_const",
        const=streamseg.People(),
        help="give each person one id in all the recordings",
    )
    words = parser.add_argument_group("words").add_mutually_exclusive_group()
    words.add_argument(
        "--words", metavar="FILE", help="a recogniser's timed words for the one recording, as for captions"
    )
    words.add_argument("--transcribe", action="store_true", help="transcribe with faster-whisper")
    add_transcribing(parser)
    add_audio_format(parser)
    add_settings(parser, "device", "embedder", "calibration", "models", "voices", "threads", "eager", title="engine")


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    _check_counts(args)
    sources, complete = await find_recordings(args.inputs)
    if args.words is not None and (len(sources) > 1 or sources == [args.words] == ["-"]):
        raise streamseg.SettingsError(
            "--words holds the words of one recording.", "Give one file, apart from the words."
        )
    format, jobs = plan(args, sources, settings)
    words = None
    if args.words is not None:
        reader = streamseg.WordReader(args.words)
        words = await reader.read_all()
        complete &= not reader.broken_lines
    audio, failures, loading = audio_options(args), 0, False
    async with contextlib.AsyncExitStack() as stack:
        transcriber = await stack.enter_async_context(streamseg.Transcriber(settings)) if args.transcribe else None
        engine: streamseg.Engine | None = None
        for number, job in enumerate(jobs, 1):
            name = streamseg.redact(str(job.source))
            try:
                if job.target:
                    check_writable("--output", job.target)
                source = streamseg.Source(job.source, **audio)
                if engine is None:  # The models load only now, so that a mistyped name is reported at once.
                    loading = True
                    engine, loading = await stack.enter_async_context(streamseg.Engine(settings)), False
                meeting = await _diarize(engine, source, args, words, transcriber, f"{number}/{len(jobs)} {name}")
                if format == "text" and job.target is None and len(jobs) > 1:
                    print("\n" * (number > 1) + streamseg.printable(f"==> {name} <=="), flush=True)
                write_result(meeting, format, job.title, job.target, overwrite=args.overwrite)
            except streamseg.StreamsegError as error:
                # One recording of several may be unreadable, not fit a flag such as --channel, or not be written.
                if len(jobs) == 1 or loading or (engine and engine.failure):
                    raise
                log.error("%s", error)
                failures += 1
    if failures:
        log.error("%d of %d recordings have no result.", failures, len(jobs))
    return 0 if complete and not failures else 1


def _check_counts(args: argparse.Namespace) -> None:
    counts = [count for count in (args.min_speakers, args.speaker_count, args.most_speakers) if count is not None]
    if (bounded := [1, *counts, streamseg.Settings().max_speakers]) != sorted(bounded):
        raise streamseg.SettingsError(
            f"--min-speakers, --speakers and --max-speakers must be in that order of size, from 1 to {bounded[-1]}."
        )


async def _diarize(
    engine: streamseg.Engine,
    source: streamseg.Source,
    args: argparse.Namespace,
    words: list[Word] | None,
    transcriber: streamseg.Transcriber | None,
    label: str,
) -> streamseg.Meeting:
    warnings: list[streamseg.StreamWarning] = []
    with progress(label) as show:
        # With a transcriber, the words take most of the time, so the speakers get only the start of the bar.
        share = _DIARIZING_SHARE if transcriber else 1.0
        options: dict[str, Any] = {
            "speakers": args.speaker_count,
            "min_speakers": args.min_speakers,
            "max_speakers": args.most_speakers,
            "people": args.people,
            "on_audio": lambda start_s, _: show(start_s, source.duration and source.duration / share),
            "on_warning": warnings.append,
        }
        if transcriber:
            options["on_progress"] = lambda done_s, total_s: show(share * total_s + (1 - share) * done_s, total_s)
        meeting = await (partial(transcriber.diarize, engine) if transcriber else engine.diarize)(source, **options)
        show(1, 1)
    for warning in warnings:  # They come only now, or they would tear the bar.
        log.warning("%s", warning.message)
    offset_s = source.offset
    meeting.add_words(Word(word.word, word.start + offset_s, word.end + offset_s) for word in words or ())
    if late := sum(word.start > meeting.duration and not word.speaker for word in meeting.words):
        message = "The audio ends at %.1f s, and %d words come later. Are they of this audio, with times in seconds?"
        log.warning(message, meeting.duration, late)
    return meeting
