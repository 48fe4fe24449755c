"""`streamseg demo`: the monitor on a bundled conversation, computed as it plays."""

import argparse
from pathlib import Path

import streamseg

from ..monitor.local import play_source
from ..monitor.show import show
from ..monitor.terminal import has_screen
from .options import add_engine, on_stop

CLIP = Path(__file__).parents[1] / "monitor" / "demo.opus"
LABEL = "synthetic speech, made with Piper"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"The clip is {LABEL}: three voices, 40 seconds. To hear it, play {CLIP}".replace("%", "%%")
    add_engine(parser)


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    on_screen = has_screen()
    async with play_source(settings, streamseg.Source(CLIP, realtime=on_screen), LABEL) as feed:
        if not on_screen:
            print(f"The demo clip ({LABEL}), turn by turn:", flush=True)
        await show(feed, on_stop)
    return 0
