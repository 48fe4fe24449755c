"""Whisper on this machine. The calls of all streams share its batches, and what it leaves out is asked for again."""

import asyncio
import contextlib
import ctypes
import importlib.metadata
import logging
import math
import os
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from streamseg.backends.cuda.probe import DRIVER
from streamseg.errors import DeviceError
from streamseg.models.inventory import Models
from streamseg.settings import Settings, card_index
from streamseg.transcript.recognisers.base import Request
from streamseg.transcript.words import RecognisedWord, find_again

if TYPE_CHECKING:
    from streamseg.transcript.recognisers.whisper_model import Call, Decoded

GPU_BATCH = 48
GPU_WORKERS = 4
"""A batch's time goes mostly on the host, which launches the decoder's small kernels and aligns the words."""
STREAMS_PER_CORE = 2
STREAMS_PER_MULTIPROCESSOR = 2
"""This is for `base`, which has `_BASE_HEADS`. The cost of a model grows with the square of its heads."""
STREAMS_PER_PROCESS = 100
"""With more streams than this, the threads of one process wait too long for the interpreter lock."""

_MOST_THREADS = 4
_BASE_HEADS = 8
_MULTIPROCESSOR_COUNT = 16  # This is the number of that attribute in CUDA's driver.
_NICENESS = 5
_CUBLAS = "libcublas.so.12"
_SHORT_S = 11.0
"""Most of a call goes on encoding the silence that pads it to 30 s, so an utterance up to this length is padded to 15.

With less silence after the speech, Whisper often repeats itself.
"""
_SURE_OPENING = 0.5
"""When Whisper passes over the first of two voices, its confidence in the first word is below this."""
_MARGIN_S = 0.2
_UNTRANSCRIBED_S = 1.0
_LOST_S = 2.0
"""A shorter stretch without words is mostly a breath or a laugh, for which Whisper would invent some."""

log = logging.getLogger("streamseg.captions")


class Whisper:
    def __init__(self, settings: Settings) -> None:
        """This blocks while it loads the model. Use `open`."""
        folder = Models(settings.models).find(settings.asr_model) or Models().download(settings.asr_model)
        from streamseg.transcript.recognisers.whisper_model import WhisperModel  # `find` has said what to install.

        card, cores = _card(settings), max(1, (os.cpu_count() or 1) // settings.workers)
        if card is None:
            threads = settings.threads or max(1, min(_MOST_THREADS, cores - 1))
            self._workers, self._batch = 1 if settings.threads else max(1, cores // _MOST_THREADS), 1
            _give_way()  # CTranslate2's threads inherit this.
        else:
            threads, self._workers, self._batch = 1, GPU_WORKERS, GPU_BATCH
        self._model = WhisperModel(folder, card, self._workers, threads)
        self.device, self.capacity = "cpu", STREAMS_PER_CORE * max(2, cores)
        if card is not None:
            streams = STREAMS_PER_MULTIPROCESSOR * _multiprocessors(card) * (_BASE_HEADS / self._model.heads) ** 2
            self.device, self.capacity = f"cuda:{card}", min(math.ceil(streams / settings.workers), STREAMS_PER_PROCESS)
        self.languages: Collection[str] = self._model.languages
        self.slots = self._workers * self._batch
        self._threads = ThreadPoolExecutor(self._workers, "streamseg-recogniser")
        self._waiting: dict[asyncio.Future[Decoded], Call] = {}
        self._running: set[asyncio.Task[None]] = set()
        if card is not None:
            list(self._threads.map(self._model.warm_up, [self._batch, 1] * self._workers))

    @classmethod
    async def open(cls, settings: Settings) -> Self:
        thread = ThreadPoolExecutor(1, "streamseg-recogniser")  # Its priority is lowered for good, so it is not shared.
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, cls, settings)
        finally:
            thread.shutdown(wait=False)

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def transcribe(self, request: Request) -> list[RecognisedWord]:
        words, utterance = await self._once(request), request.utterance
        if request.draft or not words:
            return words
        words = await self._with_skipped(request, words)
        if utterance.start < words[-1].end < min(utterance.start + _UNTRANSCRIBED_S, utterance.end - _LOST_S):
            utterance = utterance.after(words[-1].end)  # Whisper gave up at once.
            words += await self._once(request._replace(utterance=utterance))
        while utterance.start + _UNTRANSCRIBED_S <= words[-1].end <= utterance.end - _UNTRANSCRIBED_S:
            utterance = utterance.after(words[-1].end)  # Whisper stopped early.
            words += await self._once(request._replace(utterance=utterance))
        return words

    async def _with_skipped(self, request: Request, words: list[RecognisedWord]) -> list[RecognisedWord]:
        """Transcribe again what Whisper skipped before a word. It stretches that word back, so the word is included.

        A hole inside a long utterance is left. Mostly it is a pause, in a late stream that has no time for more calls.
        """
        utterance, said = request.utterance, list[RecognisedWord]()
        first, *rest = words
        if rest and first.confidence < _SURE_OPENING and rest[0].end - first.end > _UNTRANSCRIBED_S:
            # Whisper has put this word inside what it skipped, and stretched the second one back to it.
            words = [replace(first, start=rest[0].end - 2 * _MARGIN_S, end=rest[0].end - _MARGIN_S), *rest]
        for word in words:
            from_s = said[-1].end if said else utterance.start
            hole = utterance.before(word.end + _MARGIN_S).after(max(from_s, request.new_from))
            if word.end - hole.start >= _LOST_S and (not said or utterance.seconds <= _SHORT_S):
                said += _before(word, await self._once(request._replace(utterance=hole)))
                from_s = said[-1].end if said else from_s
            said.append(replace(word, start=max(word.start, from_s), end=max(word.end, from_s)))
        return said

    async def _once(self, request: Request) -> list[RecognisedWord]:
        from streamseg.transcript.recognisers.whisper_model import Call

        is_short = request.utterance.seconds <= _SHORT_S
        decoded = await self._decode(Call(request, half_window=is_short))
        first = next(iter(decoded.words), None)
        is_unsure = not first or (first.confidence < _SURE_OPENING and first.end > request.new_from)
        if is_short and (decoded.loops or (is_unsure and not request.draft)):  # Both are rarer in the whole window.
            decoded = await self._decode(Call(request))
        if request.draft:
            return [] if decoded.loops else decoded.words
        if decoded.loops or decoded.truncated:
            decoded = await self._decode(Call(request, no_repeats=decoded.loops, unlimited=decoded.truncated))
        return decoded.words

    async def _decode(self, call: "Call") -> "Decoded":
        result: asyncio.Future[Decoded] = asyncio.get_running_loop().create_future()
        self._waiting[result] = call
        if len(self._running) < self._workers:
            self._running.add(asyncio.create_task(self._run_batches()))
        try:
            return await result
        finally:
            self._waiting.pop(result, None)

    async def _run_batches(self) -> None:
        """A batch starts as soon as a worker is free, with the oldest call and those that are like it."""
        try:
            while self._waiting:
                kind = self._model.kind(next(iter(self._waiting.values())))
                results = [each for each, call in self._waiting.items() if self._model.kind(call) == kind][
                    : self._batch
                ]
                calls = [self._waiting.pop(result) for result in results]
                try:
                    decoded = await asyncio.get_running_loop().run_in_executor(self._threads, self._model.decode, calls)
                except Exception as error:  # Whatever it is, the callers must not wait for ever.
                    for result in results:
                        if not result.done():
                            result.set_exception(error)
                else:
                    for result, each in zip(results, decoded, strict=True):
                        if not result.done():
                            result.set_result(each)
        finally:
            self._running.discard(asyncio.current_task())


def _before(word: RecognisedWord, again: list[RecognisedWord]) -> list[RecognisedWord]:
    """Return the words of a second call that come before `word`, which is found by its text, or else by its time."""
    again = [each for each in again if each.start < word.end]
    return again[: find_again(word, again)]


def _card(settings: Settings) -> int | None:
    """The GPU that Whisper is to run on, if any. `auto` follows `device`, and falls back to the CPU."""
    import ctranslate2

    if settings.asr_device == "cpu" or (settings.asr_device == "auto" and settings.device == "cpu"):
        return None
    card = int(settings.asr_device.partition(":")[2] or card_index(settings))
    if card >= ctranslate2.get_cuda_device_count():
        if settings.asr_device == "auto":
            return None
        raise DeviceError(f"Whisper finds no GPU cuda:{card}.", "Check nvidia-smi, or give --asr-device cpu.")
    try:
        _load_cublas()
    except DeviceError as error:
        if settings.asr_device != "auto":
            raise
        log.warning("Transcribing on the CPU. %s", error)
        return None
    return card


def _multiprocessors(card: int) -> int:
    count = ctypes.c_int()
    ctypes.CDLL(DRIVER).cuDeviceGetAttribute(ctypes.byref(count), _MULTIPROCESSOR_COUNT, card)
    return max(1, count.value)


def _load_cublas() -> None:
    """CTranslate2 looks for cuBLAS by its name alone, so the copy that pip has installed must be loaded first."""
    paths = [_CUBLAS]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("nvidia-cublas-cu12") or []
        paths += [str(file.locate()) for file in files if file.name == _CUBLAS]
    try:
        ctypes.CDLL(paths[-1])
    except OSError as error:
        remedy = "In the streamseg folder, run pip install '.[captions,cuda13]', or cuda12 for an older driver."
        raise DeviceError(f"Whisper needs cuBLAS 12 on a GPU ({error}).", remedy) from None


def _give_way() -> None:
    """Lower the calling thread's priority, so that the hops go first."""
    if sys.platform == "linux":  # Elsewhere this would slow the whole process.
        with contextlib.suppress(OSError):
            os.nice(_NICENESS)
