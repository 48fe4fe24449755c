"""`streamseg enroll NAME SOURCE` stores a voice under a name."""

import argparse
import logging

import streamseg

from .options import add_engine, add_source, open_source

log = logging.getLogger("streamseg.enroll")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="any text; the same person may be enrolled again")
    parser.add_argument("--add", action="store_true", help="add this sample to the voice instead of starting anew")
    parser.add_argument("--replace", action="store_true", help="take the name, even if another voice has it")
    parser.add_argument("--meeting", metavar="FILE", help="a saved meeting, of which SOURCE is the recording")
    parser.add_argument("--speaker", metavar="ID", help="the speaker of that meeting to enrol, such as S2")
    add_source(parser)
    add_engine(parser)


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    name, source = streamseg.check_speaker_name(args.name), open_source(args)
    if (args.meeting is None) != (args.speaker is None):
        raise streamseg.SettingsError(
            "--meeting and --speaker go together.", "Give both, as in --meeting talk.json --speaker S2."
        )
    meeting = None if args.meeting is None else streamseg.Meeting.load(args.meeting)
    store = streamseg.Voices(settings.voices)
    known = any(voice.name == name for voice in store)
    verb = ("Added to" if args.add else "Replaced") if known else "Enrolled"
    async with streamseg.Engine(settings) as engine:
        if source.live and not meeting:
            log.info("Listening. Please talk for about ten seconds.")
        speech_s = await engine.enroll(
            name, source, add=args.add, replace=args.replace, meeting=meeting, speaker=args.speaker
        )
    print(streamseg.printable(f"{verb} {name} from {speech_s:.1f} s of speech, in {store.path}"))
    return 0
