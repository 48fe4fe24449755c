"""Serve many streams: WebSockets, telephone calls, configured sources and a page for the browser's microphone."""

import argparse
import asyncio
import contextlib
import sys

from streamseg import Settings, SettingsError, settle_embedder

from ..server.process.daemon import listening, serve
from ..server.process.sockets import check_listening
from .options import add_engine, add_mqtt, add_settings, check_mqtt, on_stop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "host", "port", "audiosocket_port", "workers", title="listening")
    add_settings(
        parser, "no_token", "allow_origin", "allow_host", "audiosocket_allow", "tls_cert", "tls_key", title="access"
    )
    add_settings(parser, "max_streams", "max_subscribers", "idle_timeout", "resume_grace", title="limits")
    add_settings(parser, "meetings", "keep_meetings", "max_archive_bytes", title="archive")
    keys = "server_asr_model", "max_transcriptions", "asr_device", "asr_url", "language", "vocabulary"
    add_settings(parser, *keys, title="transcription")
    add_engine(parser, "revise")
    add_mqtt(parser)


async def run(args: argparse.Namespace, settings: Settings) -> int:
    check_mqtt(settings)
    stop = asyncio.Event()
    if settings.workers == 1:
        with contextlib.ExitStack() as signals:
            async with listening(settings) as service:
                signals.enter_context(on_stop(stop.set))  # Until now, a signal has to cut a download short.
                await serve(service, stop)
    elif sys.platform == "linux":
        from ..server.process.workers import serve_with_workers

        check_listening(settings)
        settings = await asyncio.to_thread(settle_embedder, settings)  # All workers must take the same one.
        with on_stop(stop.set):
            await serve_with_workers(settings, stop)
    else:
        raise SettingsError("Several workers need Linux, which shares a port among them.", "Give --workers 1.")
    return 0
