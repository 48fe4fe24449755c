"""Checks what streamseg needs of a machine. Nothing is downloaded, recorded or published."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from streamseg.errors import StreamsegError
from streamseg.models.diarizer import DiarizerWeights
from streamseg.mqtt.sink import MqttSink
from streamseg.settings import Settings, card_index, models_folder
from streamseg.sources.local.microphone import microphones
from streamseg.voices.choice import wanted_embedders
from streamseg.voices.file import OtherModelError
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
    yield await check("Model segmentation", partial(thread, _model, "segmentation", settings), "failed")
    embedder, *fallbacks = best, *_ = await thread(wanted_embedders, settings)
    while embedder != "none":
        finding = await check(f"Model {embedder}", partial(thread, _model, embedder, settings, fallbacks), "failed")
        yield finding
        if finding.status != "note" or not fallbacks:
            break
        embedder = fallbacks.pop(0)
    yield Finding("Embedder", "ok", embedder if embedder == best else f"{embedder}, until {best} is here")
    usable = embedder if embedder != "none" and finding.status == "ok" else "none"
    yield await check("Voices", partial(thread, _voices, settings, usable), "failed")
    yield await check("Broker", partial(_broker, settings), "failed")


def _gpu(settings: Settings) -> tuple[Status, str]:
    from streamseg.backends.cuda.probe import probe

    return "ok", f"cuda:{card_index(settings)} is {probe(card_index(settings))}"


def _microphones() -> tuple[Status, str]:
    found = microphones()
    if not found:
        return "note", "It loads, but finds no microphone. Plug one in; files, URLs and stdin work without."
    return "ok", f"{len(found)} input device(s); `streamseg devices` lists them"


def _model(model: str, settings: Settings, fallbacks: Sequence[str] = ()) -> tuple[Status, str]:
    from streamseg.models.catalogue import MissingModelError
    from streamseg.models.load import check_model

    try:
        if path := check_model(model, models_folder(settings)):
            return "ok", str(path)
    except MissingModelError as error:
        if not fallbacks:
            raise
        return "note", str(error)
    return "note", "The first use will download it. Without a network, name a folder with --models or STREAMSEG_MODELS."


def _voices(settings: Settings, embedder: str) -> tuple[Status, str]:
    store = Voices(settings.voices)
    try:
        open_voices(replace(settings, embedder=embedder, optional_voices=False), embedder, DiarizerWeights.of(embedder))
    except OtherModelError as error:
        if settings.embedder != "auto" and not settings.optional_voices:
            raise
        return "note", f"Nobody will be named. {error}"
    return "ok", f"{len(list(store))} in {store.path}"


async def _broker(settings: Settings) -> tuple[Status, str]:
    if not settings.mqtt:
        return "note", "None is set. Check one with --mqtt URL."
    return "ok", await MqttSink.check(settings)
