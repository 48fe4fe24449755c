"""The server's one recogniser, which its streams and uploads use in turn."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from streamseg import Settings, SettingsError, StreamsegError
from streamseg.transcript.words import RecognisedWord

from ...captions.recogniser import Recogniser
from ...captions.transcriber import recogniser_thread
from ...captions.utterances import Utterance
from ..admission.refusal import Refusal

NO_MODEL = "This server does not transcribe. Start it with --asr-model NAME, such as --asr-model tiny."


class Recognition:
    """It runs on a thread that gives way to the hops. Each worker process has its own."""

    def __init__(self, settings: Settings) -> None:
        self.streams = 0
        """How many are being transcribed."""
        self.turn = asyncio.Lock()
        """Held for each call. Nobody waits for more than one, so all get equal shares."""
        self.upload_turn = asyncio.Lock()
        """An upload takes this first, so that all uploads together get one stream's share."""
        self._settings = settings
        self._thread = recogniser_thread()
        self._recogniser: Recogniser | None = None

    @property
    def available(self) -> bool:
        return self._recogniser is not None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        settings = self._settings
        try:
            if settings.server_asr_model:
                options = settings.server_asr_model, settings.language, settings.threads, settings.models
                self._recogniser = await asyncio.get_running_loop().run_in_executor(self._thread, Recogniser, *options)
            yield
        finally:
            self._thread.shutdown(wait=False, cancel_futures=True)

    def recogniser(self, language: str | None = None) -> Recogniser:
        """For one client, as each has its own language. Without one it is the server's, or else detected."""
        if self._recogniser is None:
            raise Refusal("model", NO_MODEL)
        try:
            return self._recogniser.for_language(language or self._settings.language)
        except SettingsError as error:
            raise Refusal.of("query", error) from None

    def check_room(self, streams: int) -> None:
        if streams > (limit := self._settings.max_transcriptions):
            raise Refusal("query", f"Each channel is a transcription, and max_transcriptions is {limit}. Send fewer.")
        if self.streams + streams > limit:
            raise Refusal("full", f"The server is full: max_transcriptions is {limit}. Try again later.")

    async def hear(self, recogniser: Recogniser, utterance: Utterance, *, draft: bool = False) -> list[RecognisedWord]:
        """Call it while holding `turn`."""
        hear = recogniser.draft if draft else recogniser.hear
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, hear, utterance)
        except (RuntimeError, ValueError, MemoryError) as error:
            raise StreamsegError(f"The recogniser failed at {utterance.start:.1f} s: {error}.") from error
