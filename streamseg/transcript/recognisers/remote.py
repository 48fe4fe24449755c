"""A server that speaks OpenAI's transcriptions, with word times. Audio leaves the machine only through this."""

import asyncio
import io
import json
import logging
import wave
from collections.abc import Collection
from typing import Any

import httpx
import numpy as np

from streamseg.errors import ModelError, RecogniserError, SettingsError
from streamseg.formats.transcripts.documents import document_words
from streamseg.settings import Settings, remote_model
from streamseg.sources.network.http_client import tls_context
from streamseg.text import printable
from streamseg.timebase import SAMPLE_RATE
from streamseg.transcript.audio import Utterance
from streamseg.transcript.languages import LANGUAGES, TELLING_S, language_code
from streamseg.transcript.recognisers.base import Request
from streamseg.transcript.words import RecognisedWord, Word

TIMEOUT_S = 60.0
RETRY_DELAYS_S = (0.5, 2.0)
"""The waits before a server that is busy or cannot be reached is asked again."""
MAX_REPLY_BYTES = 4 << 20

_BUSY = (408, 429)
_REMEDY = "Check --asr-url, --asr-model and STREAMSEG_ASR_KEY."


class RemoteRecogniser:
    device, slots, capacity = "remote", 16, 16
    languages: Collection[str] = LANGUAGES

    def __init__(self, settings: Settings) -> None:
        key = (settings.asr_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise SettingsError("asr_key holds a character that no key has.", "Copy it again.")
        try:
            url = httpx.URL(settings.asr_url or "")
            headers = {"User-Agent": "streamseg", "Accept-Encoding": "identity"}
            headers |= {"Authorization": f"Bearer {key}"} if key else {}
            self._client = httpx.AsyncClient(verify=tls_context(), timeout=None, headers=headers)
        except (ImportError, ValueError, httpx.InvalidURL):
            raise SettingsError("asr_url, or the proxy in http_proxy or https_proxy, cannot be used.") from None
        path = url.path.rstrip("/") or "/v1"
        self._url = url.copy_with(path=path if path.endswith("/transcriptions") else f"{path}/audio/transcriptions")
        self._name, self._key = f"The recogniser at {url.netloc.decode()}", key
        self._model = remote_model(settings)
        logging.getLogger("httpx").addFilter(self._is_anothers)

    async def close(self) -> None:
        logging.getLogger("httpx").removeFilter(self._is_anothers)
        await self._client.aclose()

    async def transcribe(self, request: Request) -> list[RecognisedWord]:
        """The server finds the language itself, except in an utterance that is too short to tell."""
        utterance, (allowed, vocabulary), tracker, speaker, *_ = request
        expected = allowed[0] if len(allowed) == 1 else tracker.expected(speaker)
        given = expected if len(allowed) == 1 or utterance.seconds < TELLING_S else None
        words, language = await self._ask(utterance, given, vocabulary)
        if words and not given and language:
            if allowed and language not in allowed:
                return (await self._ask(utterance, expected or allowed[0], vocabulary))[0]
            tracker.choose(speaker, {language: 1.0}, utterance.seconds)
        return words

    async def _ask(
        self, utterance: Utterance, language: str | None, vocabulary: str
    ) -> tuple[list[RecognisedWord], str | None]:
        form = {"model": self._model, "response_format": "verbose_json", "language": language, "prompt": vocabulary}
        fields: dict[str, Any] = {key: value for key, value in form.items() if value}
        body = await self._post(fields | {"timestamp_granularities[]": ["word", "segment"]}, _wav(utterance))
        try:
            reply = dict(json.loads(body))
            if not reply["text"].strip():
                return [], None
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
            raise ModelError(f"{self._name} does not answer with a transcription.", _REMEDY) from None
        found = language_code(str(reply.get("language")))
        language = language or (found if found in LANGUAGES else None)
        words = []
        for word in self._timed_words(reply):
            start, end = (utterance.start + min(time_s, utterance.seconds) for time_s in (word.start, word.end))
            words.append(RecognisedWord(word.word, start, end, language=language))
        return words, language

    def _timed_words(self, reply: dict[str, Any]) -> list[Word]:
        segments = reply.get("segments")
        nested = isinstance(segments, list) and any(isinstance(each, dict) and each.get("words") for each in segments)
        if not reply.get("words") and not nested:
            if not any(map(str.isalnum, reply["text"])):
                return []
            remedy = "Use a server and a model that support timestamp_granularities, such as whisper-1."
            raise ModelError(f"{self._name} gives no word times.", remedy)
        try:
            return document_words({"segments": segments} if nested else reply, 0.0)
        except SettingsError as error:
            raise RecogniserError(f"{self._name} gave words that are not usable: {error}") from None

    async def _post(self, fields: dict[str, Any], wav: bytes) -> bytes:
        delays, files = list(RETRY_DELAYS_S), {"file": ("utterance.wav", wav, "audio/wav")}
        while True:
            try:
                async with (
                    asyncio.timeout(TIMEOUT_S),
                    self._client.stream("POST", self._url, data=fields, files=files) as response,
                ):
                    body = b""
                    async for chunk in response.aiter_bytes():
                        if len(body := body + chunk) > MAX_REPLY_BYTES:
                            raise ModelError(f"{self._name} answers with over {MAX_REPLY_BYTES >> 20} MiB.", _REMEDY)
            except TimeoutError:
                reason = f"{self._name} did not answer within {TIMEOUT_S:g} s."
                raise RecogniserError(reason, "Use a faster server or a smaller model.") from None
            except httpx.HTTPError as error:
                problem = f"cannot be reached ({str(error) or type(error).__name__})"
            else:
                if response.is_success:
                    return body
                problem = f"answered {response.status_code}"
                if response.status_code not in (401, 403):  # Those answers often quote a part of the key.
                    problem += f" ({self._excerpt(body)})"
                if response.status_code < 500 and response.status_code not in _BUSY:
                    raise ModelError(f"{self._name} {problem}.", _REMEDY)
            if not delays:
                raise RecogniserError(f"{self._name} {problem}.", "Check --asr-url, and that the server runs.")
            await asyncio.sleep(delays.pop(0))

    def _excerpt(self, body: bytes) -> str:
        text = body.decode(errors="replace")
        return " ".join(printable(text.replace(self._key, "***") if self._key else text)[:200].split())

    def _is_anothers(self, record: logging.LogRecord) -> bool:
        """httpx logs the whole URL of each request, which may hold a password."""
        return self._url not in (record.args or ())


def _wav(utterance: Utterance) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(np.round(utterance.samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return file.getvalue()
