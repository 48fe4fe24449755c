"""Flags and habits that subcommands share."""

import argparse
import asyncio
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import streamseg

# A setting's flag: the name of its value (None for a switch) and its help.
_FLAGS: dict[str, tuple[str | None, str]] = {
    "device": ("auto|cpu|cuda[:N]", "where the networks run (default: auto)"),
    "hop": ("SECONDS", "time between decisions (default: 0.25 on the CPU, 0.1 on a GPU)"),
    "latency": ("SECONDS", "how long a label may still change, up to 5 (default: 1)"),
    "embedder": (
        "auto|campplus|builtin|resnet34|none",
        "the voiceprint model (default: auto, which is campplus if it can be had, else builtin)",
    ),
    "max_speakers": ("N", "never tell more people apart than this, up to 64"),
    "speakers": ("N", "how many people will speak, if you know"),
    "revise": (None, "also correct the past with hindsight, in `revised` events"),
    "calibration": ("FILE", "corrections to the diarizer, as `streamseg tune` wrote them"),
    "models": ("DIR", "a folder of model files; then only a missing Whisper model is downloaded"),
    "voices": ("PATH", "the store of known voices (default: in your data folder)"),
    "threads": ("N", "CPU threads for the networks (default: chosen for the machine)"),
    "whole_windows": (None, "on the CPU, compute whole windows and exact voiceprints, as a GPU does"),
    "eager": (None, "launch GPU kernels one by one instead of replaying graphs"),
    "max_lag": ("SECONDS", "how far a live stream may fall behind before it skips (default: 2)"),
    "node": ("NAME", "this process's name on MQTT and in state events"),
    "mqtt": ("URL", "a broker: mqtt://[user:password@]host[:port] or mqtts://..."),
    "mqtt_prefix": ("TOPIC", "the topics' first level (default: streamseg)"),
    "mqtt_ca": ("FILE", "certificates to trust for mqtts (default: the system's)"),
    "mqtt_cert": ("FILE", "a client certificate for mqtts"),
    "mqtt_key": ("FILE", "its private key"),
    "home_assistant": (None, "announce streams to Home Assistant over MQTT"),
    "host": ("ADDRESS", "listen here (default: 127.0.0.1); beyond loopback, set STREAMSEG_TOKEN"),
    "port": ("N", "listen on this port (default: 8765)"),
    "no_token": (None, "serve beyond loopback without a token"),
    "allow_origin": ("ORIGIN", "let pages of this origin use the server; may be repeated"),
    "allow_host": ("NAME", "answer under this host name too; may be repeated"),
    "tls_cert": ("FILE", "serve HTTPS with this certificate chain"),
    "tls_key": ("FILE", "its private key"),
    "audiosocket_port": ("N", "take Asterisk AudioSocket calls on this TCP port"),
    "audiosocket_allow": ("NETWORK", "take AudioSocket calls from this address or network; may be repeated"),
    "workers": ("N", "processes that share the streams (default: 1)"),
    "max_streams": ("N", "refuse streams beyond this many, counting each split channel (default: 1000)"),
    "max_subscribers": ("N", "refuse subscribers beyond this many (default: 1000)"),
    "idle_timeout": ("SECONDS", "end a stream that sends nothing for this long (default: 60)"),
    "resume_grace": ("SECONDS", "keep a dropped stream for its client this long (default: 30)"),
    "meetings": ("PATH", "the archive of meetings (default: in your data folder)"),
    "keep_meetings": ("DAYS", "keep every meeting this long after its end (default: an hour)"),
    "max_archive_bytes": ("N", "store nothing new once the archive has this size (default: 50 GB)"),
    "asr_model": ("NAME|DIR", f"a Whisper size, repository or folder (default: {streamseg.Settings().asr_model})"),
    "asr_device": ("auto|cpu|cuda[:N]", "where Whisper runs (default: auto, which follows --device)"),
    "asr_url": ("URL", "send speech to this server of OpenAI's transcriptions; its key is STREAMSEG_ASR_KEY"),
    "language": ("CODES", "the language, or those that may be spoken, such as en,es (default: any)"),
    "vocabulary": ("TEXT", "names and terms to expect"),
}
_REPEATED = {"allow_origin", "allow_host", "audiosocket_allow"}

log = logging.getLogger("streamseg")


def add_settings(parser: argparse.ArgumentParser, *keys: str, title: str = "settings") -> None:
    """Add the flags of these settings. `load_settings` checks their values."""
    group = parser.add_argument_group(title)
    for key in keys:
        flag, (value, help) = f"--{key.replace('_', '-')}", _FLAGS[key]
        if value is None:
            group.add_argument(flag, action="store_true", default=None, help=help)
        else:
            group.add_argument(flag, action="append" if key in _REPEATED else "store", metavar=value, help=help)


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
        log.warning("Home Assistant will hear nothing, as no broker is set. Give --mqtt URL.")


def add_source(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    help = (
        "mic, mic:NAME, system (what the computer plays), a media file, a URL (rtsp, rtp, http, https, tcp, udp), "
        "or - for stdin. Several are heard apart, in one stream"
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
    group.add_argument("--split-channels", action="store_true", help="hear each channel and track apart")
    group.add_argument("--track", type=int, metavar="N", help="use this sound track of a file, from 1")
    return group


def audio_options(args: argparse.Namespace) -> dict[str, Any]:
    """The flags of `add_audio_format`, as the keywords of a `Source`."""
    given = {key: value for key in ("encoding", "rate", "channels") if (value := getattr(args, key)) is not None}
    format = streamseg.AudioFormat(**given) if given else None
    return {"format": format, "channel": args.channel, "split_channels": args.split_channels, "track": args.track}


def open_source(args: argparse.Namespace) -> streamseg.Source:
    """The source that the flags of `add_source` describe; the microphone if none is named."""
    return streamseg.Source(
        args.source if len(args.source) > 1 else (args.source or ["mic"])[0],
        realtime=args.realtime,
        live=args.live,
        **audio_options(args),
    )


def trouble(event: streamseg.Event) -> str | None:
    """What to tell the user of a warning or a gap."""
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
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # under nohup it is
        signal.signal(signal.SIGHUP, stop)
    try:
        yield
    finally:
        stopping = True
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)
