"""`streamseg models [list | download [NAME...]]`."""

import argparse
import asyncio
import logging

import streamseg

from .options import add_settings

log = logging.getLogger("streamseg.models")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["list", "download"], default="list", help="what to do (default: list)"
    )
    names = (
        f"{', '.join(streamseg.Models.NAMES)} or a Whisper model (default: list all; download what the settings use)"
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help=names)
    add_settings(parser, "embedder", "asr_model")
    parser.add_argument("--models", metavar="DIR", help="look in and download to this folder (default: the cache)")


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    models = streamseg.Models(settings.models)
    for name in args.names:
        try:
            models.find(name)
        except streamseg.SettingsError as error:
            raise streamseg.SettingsError(f"{name!r} is none of {', '.join(models.NAMES)}. {error}") from None
        except streamseg.ModelError:
            pass  # It is reported below, with the others.
    if args.action == "list":
        return _list(models, args.names or [*models.NAMES, settings.asr_model])
    failed, embedder = False, settings.embedder
    used = ["segmentation", *{"auto": ["campplus"], "none": []}.get(embedder, [embedder])]
    if args.asr_model or settings.asr_model != streamseg.Settings().asr_model:
        used.append(settings.asr_model)
    for name in args.names or used:
        try:
            _show(name, await asyncio.to_thread(models.download, name))  # The thread leaves the loop free for Ctrl-C.
        except streamseg.ModelError as error:
            if name == "campplus" and embedder == "auto" and not args.names:
                log.warning("%s Until then, the built-in embedder is used.", error)
            else:
                log.error("%s", error)
                failed = True
    return int(failed)


def _list(models: streamseg.Models, names: list[str]) -> int:
    damaged = False
    for name in names:
        try:
            _show(name, models.find(name) or f"not here; `streamseg models download {name}` fetches it")
        except streamseg.StreamsegError as error:
            _show(name, error)
            damaged |= isinstance(error, streamseg.ModelError)
    return int(damaged)


def _show(name: str, where: object) -> None:
    title = name if name in streamseg.Models.NAMES else f"whisper {name}"
    print(streamseg.printable(f"{title:<14}  {where}"), flush=True)
