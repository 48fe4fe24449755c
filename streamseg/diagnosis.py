"""Checks what streamseg needs of a machine. Nothing is downloaded, recorded or published."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from streamseg.errors import StreamsegError
from streamseg.settings import Settings, card_index, models_folder
from streamseg.sinks.mqtt import MqttSink
from streamseg.sources.microphone import microphones
from streamseg.voices.naming import open_voices
from streamseg.voices.store import Voices

Status: TypeAlias = Literal["ok", "note", "failed"]


class Finding(NamedTuple):
    """A `note` is a lack that these settings can do with. Its `detail`, like a failure's, has a remedy."""

    subject: str
    status: Status
    detail: str


async def diagnose(settings: Settings) -> AsyncIterator[Finding]:
    """Check the GPU, the microphones, the models, the voices and the broker, one by one."""

    async def check(subject: str, look: Callable[[], Awaitable[tuple[Status, str]]], lack: Status) -> Finding:
        try:
            return Finding(subject, *await look())
        except StreamsegError as error:
            return Finding(subject, lack, str(error))

    thread = asyncio.to_thread
    yield await check("GPU", partial(thread, _gpu, settings), "failed" if "cuda" in settings.device else "note")
    yield await check("PortAudio", partial(thread, _microphones), "note")
    for model in ["segmentation"] + ([] if settings.embedder == "none" else [settings.embedder]):
        finding = await check(f"Model {model}", partial(thread, _model, model, settings), "failed")
        yield finding
    yield await check("Voices", partial(thread, _voices, settings, finding.status == "ok"), "failed")
    yield await check("Broker", partial(_broker, settings), "failed")


def _gpu(settings: Settings) -> tuple[Status, str]:
    from streamseg.backends.cuda.probe import probe

    return "ok", f"cuda:{card_index(settings)} is {probe(card_index(settings))}"


def _microphones() -> tuple[Status, str]:
    found = microphones()
    if not found:
        return "note", "It loads, but finds no microphone. Plug one in; files, URLs and stdin work without."
    return "ok", f"{len(found)} input device(s); `streamseg devices` lists them"


def _model(model: str, settings: Settings) -> tuple[Status, str]:
    from streamseg.models.load import check_model

    if path := check_model(model, models_folder(settings)):
        return "ok", str(path)
    return "note", "The first use will download it. Without a network, name a folder with --models or STREAMSEG_MODELS."


def _voices(settings: Settings, has_embedder: bool) -> tuple[Status, str]:
    store = Voices(settings.voices)
    if has_embedder:
        open_voices(settings, settings.embedder)
    return "ok", f"{len(list(store))} in {store.path}"


async def _broker(settings: Settings) -> tuple[Status, str]:
    if not settings.mqtt:
        return "note", "None is set. Check one with --mqtt URL."
    return "ok", await MqttSink.check(settings)
