"""Parses the command line, gathers the settings, runs one subcommand and turns its errors into messages."""

import argparse
import asyncio
import errno
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import NoReturn

import streamseg

COMMANDS = {
    "run": ("write the events of a microphone, file, URL or pipe", "mic --mqtt mqtt://localhost"),
    "diarize": ("find who spoke when in whole recordings", "talk.mp4 --speakers 2 --output talk.json"),
    "export": ("convert or correct a saved meeting", "talk.json --rename S1=Ada --output talk.html"),
    "demo": ("watch a bundled clip in the monitor", ""),
    "monitor": ("watch a source, a server or an MQTT broker in the terminal", "mic --save meeting.json"),
    "serve": ("run a server for many streams, with a page for browsers", "--port 8765"),
    "captions": ("write live captions with speakers", "talk.mp4 --format vtt > talk.vtt"),
    "enroll": ("save a voice under a name", "Ada ada.wav"),
    "identify": ("say which saved voice a short clip is", "command.wav --json"),
    "voices": ("list, rename or remove the saved voices", "remove Ada"),
    "evaluate": ("measure error rates on recordings with RTTM files", "labelled --collar 0.25"),
    "tune": ("fit the diarizer to recordings with RTTM files", "labelled --output tuned.json"),
    "models": ("list the models and where each is, or download them", "download --asr-model base"),
    "devices": ("list the microphones", ""),
    "doctor": ("check the GPU, PortAudio, the models and the broker", "--mqtt mqtt://localhost"),
}
"""This has each command's summary, and the arguments of its example."""
INTERRUPTED = 130

log = logging.getLogger("streamseg")


class _SafeFormatter(logging.Formatter):
    """A record is one line without escape codes or credentials, whatever text it quotes."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        return f"streamseg: {level}{streamseg.printable(streamseg.redact(record.message))}"


class _Parser(argparse.ArgumentParser):
    example = "streamseg demo"

    def format_help(self) -> str:
        return f"example: {self.example}\n\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        """argparse quotes arguments that it does not know, and a misspelt `--mqtt` is followed by a password."""
        super().error(streamseg.printable(streamseg.redact(message)))


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0, or 1 for a failure while running, or 2 for bad usage or settings."""
    arguments = sys.argv[1:] if arguments is None else arguments
    _mend_standard_streams()
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    log.setLevel(logging.INFO)
    try:
        args = build_parser(arguments).parse_args(arguments)
        if callable(signal.getsignal(signal.SIGINT)):  # The imports are over: see streamseg/startup.py.
            signal.signal(signal.SIGINT, signal.default_int_handler)
        settings = _settings(args)
        status = _run(lambda: args.run(args, settings))
        sys.stdout.flush()
    except streamseg.StreamsegError as error:
        log.error("%s", error)
        return 2 if isinstance(error, streamseg.SettingsError) else 1
    except BrokenPipeError:
        _discard_output()
        return 0
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        place = error.filename or "the output"
        log.error("%s", f"Cannot write {place}: {error.strerror}. Make room, or write elsewhere." if full else error)
        _discard_output()
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


def _run(command: Callable[[], Coroutine[None, None, int]]) -> int:
    with asyncio.Runner(loop_factory=_loop_factory()) as runner:
        try:
            return runner.run(command())
        except KeyboardInterrupt:
            # Nothing had begun that needs closing, and the runner would wait for a download on another thread.
            os._exit(INTERRUPTED)


def _mend_standard_streams() -> None:
    """A closed stream becomes the null device, or the next file to be opened would take its number and its data."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "r" if name == "stdin" else "w"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A name may hold what the terminal's encoding lacks.


def build_parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """Return the parser, in which only the command that `arguments` name has its flags."""
    parser = _Parser(prog="streamseg", description="Who is speaking right now.")
    parser.add_argument("--version", action="version", version=f"streamseg {streamseg.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (summary, example) in COMMANDS.items():
        # Flags cannot be abbreviated, or a later release could not add one without breaking a script.
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        command.example = f"streamseg {name} {example}".rstrip()
        if name in arguments[:1]:  # Only the chosen command pays for its imports.
            module = importlib.import_module(f".{name}", __package__)
            module.add_arguments(command)
            command.add_argument("--config", metavar="FILE", help="settings in TOML (default: ./config.toml, if any)")
            command.set_defaults(run=module.run)
    return parser


def _settings(args: argparse.Namespace) -> streamseg.Settings:
    config = args.config or os.environ.get("STREAMSEG_CONFIG")
    if not config and Path("config.toml").is_file():
        config = "config.toml"
    flags = {key: getattr(args, key, None) for key in streamseg.Settings.__struct_fields__}
    return streamseg.load_settings(config, **flags)


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    if sys.platform == "win32":
        return asyncio.SelectorEventLoop  # The MQTT client needs `add_reader`.
    import uvloop

    return uvloop.new_event_loop


def _discard_output() -> None:
    """Keep Python from failing once more as it flushes stdout at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
