"""`streamseg identify CLIP...` says which known voice each clip is."""

import argparse
import json
import logging

import streamseg

from .options import add_audio_format, add_settings, audio_options

log = logging.getLogger("streamseg.identify")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("clips", nargs="+", metavar="CLIP", help="media files, URLs, - for stdin, or mic for 5 s of it")
    parser.add_argument("--json", action="store_true", help="write a line of JSON for each clip, with the candidates")
    add_audio_format(parser)
    add_settings(parser, "device", "embedder", "models", "voices", "threads", "eager", title="engine")


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    if not list(store := streamseg.Voices(settings.voices)):
        log.warning(
            "No voices are in %s, so everyone is a stranger. `streamseg enroll NAME SOURCE` adds one.", store.path
        )
    status = 0
    async with streamseg.Engine(settings) as engine:
        for clip in args.clips:
            try:
                source = streamseg.Source(clip, **audio_options(args))
                if source.live:
                    log.info("Listening. Please talk for about five seconds.")
                identity = await engine.identify(source)
            except streamseg.SourceError as error:  # The other clips still get their answers.
                log.error("%s", error)
                status = 1
                continue
            label = streamseg.redact(clip)
            line = json.dumps({"clip": label, **identity.to_dict()}) if args.json else f"{label}: {_answer(identity)}"
            print(streamseg.printable(line), flush=True)
    return status


def _answer(identity: streamseg.Identity) -> str:
    return f"{identity.name} ({identity.candidates[0].probability:.2f})" if identity.name else "nobody known"
