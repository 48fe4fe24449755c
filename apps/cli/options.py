"""Flags and signal handling that subcommands share."""

import argparse
import asyncio
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import streamseg

from .setting_help import HELP, flag_help

log = logging.getLogger("streamseg")


def add_settings(parser: argparse.ArgumentParser, *keys: str, title: str = "settings") -> None:
    """Add the flags of these settings. `load_settings` checks their values."""
    group = parser.add_argument_group(title)
    for key in keys:
        flag, default = f"--{key.removeprefix('server_').replace('_', '-')}", getattr(streamseg.Settings(), key)
        if isinstance(default, bool):
            group.add_argument(flag, action="store_true", default=None, help=flag_help(key))
        else:
            action = "append" if isinstance(default, tuple) else "store"
            group.add_argument(flag, action=action, dest=key, metavar=HELP[key].value, help=flag_help(key))


def add_engine(parser: argparse.ArgumentParser, *more: str) -> None:
    keys = "device", "hop", "latency", "embedder", "speakers", "max_speakers", "calibration", "models", "voices"
    add_settings(parser, *keys, *more, "threads", "whole_windows", "eager", "max_lag", title="engine")


def add_transcribing(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "asr_model", "asr_device", "asr_url", "language", "vocabulary", title="transcribing")


def add_mqtt(parser: argparse.ArgumentParser) -> None:
    add_settings(
        parser, "mqtt", "mqtt_prefix", "mqtt_ca", "mqtt_cert", "mqtt_key", "home_assistant", "node", title="MQTT"
    )


def check_mqtt(settings: streamseg.Settings) -> None:
    if settings.home_assistant and not settings.mqtt:
        log.warning("Home Assistant will receive nothing, as no broker is set. Give --mqtt URL.")


def add_source(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    help = (
        "mic, mic:NAME, system (what the computer plays), a media file, a URL (rtsp, rtp, http, https, tcp, udp), "
        "or - for stdin. Several become the channels of one stream"
    )
    parser.add_argument("source", metavar="SOURCE", nargs="*" if optional else "+", help=help)
    group = add_audio_format(parser)
    group.add_argument("--realtime", action="store_true", help="play a file at its own pace")
    group.add_argument("--live", action="store_true", default=None, help="skip ahead rather than fall behind")


def add_audio_format(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("audio")
    group.add_argument(
        "--encoding",
        choices=["s16le", "f32le", "mulaw", "alaw"],
        help="the encoding of headerless audio (default: s16le)",
    )
    group.add_argument("--rate", type=int, metavar="HZ", help="its sample rate (default: 16000)")
    group.add_argument("--channels", type=int, metavar="N", help="its number of channels (default: 1)")
    group.add_argument("--channel", type=int, metavar="N", help="use this channel, from 1, instead of mixing all")
    group.add_argument("--split-channels", action="store_true", help="diarize each channel and track separately")
    group.add_argument("--track", type=int, metavar="N", help="use this sound track of a file, from 1")
    return group


def audio_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the flags of `add_audio_format` as the keywords of a `Source`."""
    given = {key: value for key in ("encoding", "rate", "channels") if (value := getattr(args, key)) is not None}
    format = streamseg.AudioFormat(**given) if given else None
    return {"format": format, "channel": args.channel, "split_channels": args.split_channels, "track": args.track}


def open_source(args: argparse.Namespace) -> streamseg.Source:
    """Make the source that the flags of `add_source` describe, or the microphone if none is named."""
    return streamseg.Source(
        args.source if len(args.source) > 1 else (args.source or ["mic"])[0],
        realtime=args.realtime,
        live=args.live,
        **audio_options(args),
    )


def trouble(event: streamseg.Event) -> str | None:
    """Return what the user is told of a warning or a gap."""
    if isinstance(event, streamseg.Gap):
        return f"No audio from {event.start:.2f} s to {event.end:.2f} s ({event.reason})."
    return event.message if isinstance(event, streamseg.StreamWarning) else None


@contextmanager
def on_stop(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` on the loop at Ctrl-C, SIGTERM or SIGHUP. After any, the first two end the process at once.

    A terminal that closes sends SIGHUP more than once, so that never ends the process, not even after the block.
    """
    loop, signals, stopping = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM), False

    def stop(*_: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            for number in signals:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            loop.call_soon_threadsafe(callback)

    before = [signal.signal(number, stop) for number in signals]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # Under nohup it is ignored already.
        signal.signal(signal.SIGHUP, stop)
    try:
        yield
    finally:
        stopping = True
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)
