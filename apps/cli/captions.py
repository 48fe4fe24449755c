"""`streamseg captions SOURCE`."""

import argparse
import asyncio
import sys

import streamseg

from ..captions.formats import FORMATS
from ..captions.reader import WordReader
from ..captions.recogniser import Recogniser
from ..captions.session import Session, WordSource
from ..captions.transcriber import Transcriber, recogniser_thread
from .options import add_engine, add_settings, add_source, on_stop, open_source

_STDIN = ("-", "/dev/stdin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=list(FORMATS), default="text", help="of stdout (default: text)")
    parser.add_argument(
        "--words",
        metavar="FILE",
        help='timed words in a file, a pipe or - for stdin: JSON Lines of {"start", "end", "word"}, or Whisper\'s '
        "JSON (default: transcribe with faster-whisper)",
    )
    parser.add_argument("--name", help="the stream's name in JSON Lines (default: from the source)")
    add_settings(parser, "asr_model", "language", title="transcribing")
    add_source(parser)
    add_engine(parser)


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    if set(args.source) & set(_STDIN) and args.words in _STDIN:
        raise streamseg.SettingsError("Audio and words cannot both come from stdin. Give --words a file or a FIFO.")
    source = open_source(args)
    name = source.name if args.name is None else streamseg.check_stream_name(args.name)
    if args.words is not None:
        reader = WordReader(args.words)
        await reader.open()
        async with streamseg.Engine(settings) as engine, engine.play(source, name=name) as stream:
            await _caption(stream, reader, args.format)
        return 1 if reader.broken_lines else 0

    thread = recogniser_thread()
    recogniser = await asyncio.get_running_loop().run_in_executor(
        thread, Recogniser, settings.asr_model, settings.language, settings.threads, settings.models
    )
    transcriber = Transcriber(recogniser.transcribe, thread)
    async with (
        streamseg.Engine(settings) as engine,
        engine.play(source, name=name, on_audio=transcriber.add_audio) as stream,
    ):
        transcriber.behind = "skip" if source.live else "join" if source.paced or source.duration is None else "wait"
        await _caption(stream, transcriber, args.format)
    return 0


async def _caption(stream: streamseg.Stream, words: WordSource, format: str) -> None:
    session = Session(stream, words, FORMATS[format](), sys.stdout.buffer)
    with on_stop(session.stop):
        await session.run()
