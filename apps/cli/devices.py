"""List the microphones."""

import argparse
import asyncio
import shlex
import sys

from streamseg import Settings, microphones, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


async def run(args: argparse.Namespace, settings: Settings) -> int:
    found = await asyncio.to_thread(microphones)
    if not found:
        print("No microphone was found. Plug one in, or start the sound server.", file=sys.stderr)
    sources = [shlex.quote(f"mic:{printable(mic.name)}") for mic in found]
    width = max(map(len, sources), default=0)
    for source, mic in zip(sources, found, strict=True):
        channels = "1 channel" if mic.channels == 1 else f"up to {mic.channels} channels"
        print(f"{source:{width}}  {mic.rate:6} Hz  {channels}{'  (default)' if mic.default else ''}")
    return 0
