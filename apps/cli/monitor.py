"""`streamseg monitor`: who is speaking, in the terminal, on a source, a server or a broker."""

import argparse
import os
from contextlib import AbstractAsyncContextManager

import streamseg

from ..monitor.broker import watch_broker
from ..monitor.feed import Feed
from ..monitor.local import play_source
from ..monitor.server import ServerFeed
from ..monitor.show import show
from ..monitor.terminal import has_screen
from .options import add_engine, add_settings, add_source, add_transcribing, on_stop, open_source
from .saving import Saver, add_save


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With none of SOURCE, --server and --mqtt, it listens to the microphone."
    parser.add_argument("--transcribe", action="store_true", help="show captions under the lanes")
    add_save(parser)
    add_transcribing(parser)
    add_source(parser, optional=True)
    group = parser.add_argument_group("watching streams that run elsewhere")
    group.add_argument("--server", metavar="URL", help="a `streamseg serve`; its token comes from STREAMSEG_TOKEN")
    group.add_argument("--stream", metavar="NAME", help="only this stream (default: all, switched with the arrow keys)")
    add_settings(parser, "mqtt", "mqtt_prefix", "mqtt_ca", "mqtt_cert", "mqtt_key", title="watching a broker")
    add_engine(parser, "revise")


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    async with Saver(args.save, args.source, settings) as saver, _feed(args, settings, saver) as feed:
        await show(feed, on_stop)
    return 0


def _feed(args: argparse.Namespace, settings: streamseg.Settings, saver: Saver) -> AbstractAsyncContextManager[Feed]:
    """Only the flag --mqtt chooses a broker: one in the config file is for `run` and `serve` to publish to."""
    if sum(choice is not None for choice in (args.source or None, args.server, args.mqtt)) > 1:
        raise streamseg.SettingsError("The monitor watches one thing.", "Give a SOURCE, or --server, or --mqtt.")
    if args.save is not None and (args.server or args.mqtt):
        raise streamseg.SettingsError(
            "--save needs a SOURCE. A server has its own meetings, at /v1/streams/NAME/meeting."
        )
    if args.transcribe and (args.server or args.mqtt):
        raise streamseg.SettingsError(
            "--transcribe needs a SOURCE.", "Leave it out: a watched stream shows its captions if it has any."
        )
    if args.stream is not None:
        streamseg.check_stream_name(args.stream)
    if args.server is not None:
        return ServerFeed(args.server, settings, args.stream)
    if args.mqtt is not None:
        return watch_broker(settings, args.stream)
    if args.stream is not None:
        raise streamseg.SettingsError(
            "--stream picks a stream that runs elsewhere.", "Give --server or --mqtt with it."
        )
    if "-" in args.source and os.isatty(0):
        raise streamseg.SettingsError("Standard input is the keyboard.", "Pipe audio into it, or name another source.")
    args.realtime = args.realtime or has_screen()
    origin = " + ".join(map(streamseg.redact, args.source)) or "the microphone"
    return play_source(settings, open_source(args), origin, saver if args.save else None, transcribe=args.transcribe)
