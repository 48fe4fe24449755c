"""`streamseg voices [list | remove NAME]`."""

import argparse
import json
import logging

import streamseg

from .options import add_settings

log = logging.getLogger("streamseg.voices")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["list", "remove"], default="list", help="what to do (default: list)"
    )
    parser.add_argument("name", metavar="NAME", nargs="?", help="the voice to remove")
    parser.add_argument("--json", action="store_true", help="list as JSON")
    add_settings(parser, "voices")


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    store = streamseg.Voices(settings.voices)
    if (args.action == "remove") != (args.name is not None):
        raise streamseg.SettingsError("Use `streamseg voices` to list, or `streamseg voices remove NAME`.")
    if args.action == "remove":
        store.remove(args.name)
        print(f"Removed {streamseg.printable(args.name)}")
        return 0
    voices = sorted(store, key=lambda voice: voice.name.casefold())
    if args.json:
        print(json.dumps([voice._asdict() for voice in voices], indent=2))
    elif not voices:
        log.info("No voices are in %s. `streamseg enroll NAME SOURCE` adds one.", store.path)
    else:
        for voice in voices:
            print(streamseg.printable(f"{voice.enrolled[:10]}  {voice.seconds:6.1f} s  {_shown(voice.name)}"))
    return 0


def _shown(name: str) -> str:
    """A stored name that shows nothing is listed in escapes, which `remove` takes too."""
    try:
        return streamseg.check_speaker_name(name)
    except streamseg.SettingsError:
        return name.encode("unicode_escape").decode()
