"""`streamseg captions SOURCE` writes live captions with their speakers."""

import argparse
import sys
from contextlib import AsyncExitStack
from functools import partial

import streamseg

from .caption_session import CaptionOutput, TranscribedSession, WordSession
from .options import add_engine, add_settings, add_source, add_transcribing, on_stop, open_source
from .saving import Saver, add_save

_STDIN = ("-", "/dev/stdin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=list(streamseg.CAPTION_FORMATS), default="text", help="what to write (default: text)"
    )
    parser.add_argument(
        "--words",
        metavar="FILE",
        help='timed words in a file, a pipe or - for stdin: JSON Lines of {"start", "end", "word"}, a common '
        "recogniser's JSON, SRT or WebVTT (default: transcribe with faster-whisper)",
    )
    parser.add_argument("--name", help="the stream's name in JSON Lines (default: from the source)")
    add_save(parser)
    add_transcribing(parser)
    add_source(parser)
    add_engine(parser, "revise")
    add_settings(
        parser,
        "mqtt",
        "mqtt_prefix",
        "mqtt_ca",
        "mqtt_cert",
        "mqtt_key",
        "node",
        title="publishing (only with the flag --mqtt)",
    )


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    if set(args.source) & set(_STDIN) and args.words in _STDIN:
        raise streamseg.SettingsError("Audio and words cannot both come from stdin.", "Give --words a file or a FIFO.")
    source = open_source(args)
    name = source.name if args.name is None else streamseg.check_stream_name(args.name)
    saver = Saver(args.save, [*args.source, args.words], settings)
    async with AsyncExitStack() as stack:
        words: streamseg.WordReader | streamseg.Transcriber
        if args.words is None:
            words = await stack.enter_async_context(streamseg.Transcriber(settings))
        else:
            words = streamseg.WordReader(args.words)
            await words.open()
        await stack.enter_async_context(saver)
        engine = await stack.enter_async_context(streamseg.Engine(settings.with_node(name)))
        sink = None
        if args.mqtt:  # Only the flag counts: a broker in an old configuration must not start to get transcripts.
            sink = await stack.enter_async_context(streamseg.MqttSink(engine, wait=not source.paced, hold_ends=True))
        stream = await stack.enter_async_context(engine.play(source, name=name))
        saver.follow(stream, source)
        session: WordSession | TranscribedSession
        if isinstance(words, streamseg.WordReader):
            session = WordSession(stream, words, saver.add_words)
        else:
            live = source.live or source.paced or source.duration is None
            session = TranscribedSession(words.captions(stream, live=live, on_words=saver.add_words))
        output = CaptionOutput(stream, streamseg.CAPTION_FORMATS[args.format](lambda: source.offset), sys.stdout.buffer)
        output.on_caption = partial(sink.publish, stream) if sink else None
        with on_stop(session.stop):
            async with output:
                await session.run(output)
    is_broken = isinstance(words, streamseg.WordReader) and words.broken_lines
    return 1 if is_broken or (sink and sink.undelivered) else 0
