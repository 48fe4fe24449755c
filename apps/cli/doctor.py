"""`streamseg doctor` says what this machine lacks, and how to get it."""

import argparse
import platform

import streamseg

from .options import add_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "device", "embedder", "models", "voices", "mqtt", "mqtt_ca", "mqtt_cert", "mqtt_key")


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    print(f"streamseg {streamseg.__version__}, Python {platform.python_version()}, {platform.platform()}")
    failed = False
    async for subject, status, detail in streamseg.diagnose(settings):
        failed |= status == "failed"
        print(
            f"{status.upper() if status == 'failed' else status:<7}{subject:<20}{streamseg.printable(detail)}",
            flush=True,
        )
    return int(failed)
