"""The transcriber: it loads a recogniser once, and transcribes any number of streams and recordings with it."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, Self

from msgspec.structs import replace

from streamseg.config import load_settings, override
from streamseg.engine.engine import Engine
from streamseg.engine.stream import Stream
from streamseg.errors import StreamsegError
from streamseg.meeting.events import StreamEnded
from streamseg.meeting.meeting import Meeting, as_word
from streamseg.settings import Settings
from streamseg.sources.audio import Audio
from streamseg.transcript.audio import AudioFile
from streamseg.transcript.captions import Captions, OnWords
from streamseg.transcript.languages import Hints, checked_hints
from streamseg.transcript.recognisers.base import Recogniser
from streamseg.transcript.results import Report, Transcript
from streamseg.transcript.transcription import Slots, Transcription


async def open_recogniser(settings: Settings) -> Recogniser:
    if settings.asr_url:
        from streamseg.transcript.recognisers.remote import RemoteRecogniser

        return RemoteRecogniser(settings)
    from streamseg.transcript.recognisers.whisper import Whisper

    return await Whisper.open(settings)


class Transcriber:
    """Holds a recogniser for as long as its `async with` lasts. It takes its settings as `Engine` does."""

    def __init__(self, settings: Settings | None = None, /, **overrides: object) -> None:
        self.settings = load_settings(**overrides) if settings is None else override(settings, overrides)
        self._opened: tuple[Recogniser, Slots] | None = None

    async def __aenter__(self) -> Self:
        recogniser = await open_recogniser(self.settings)
        self._opened = recogniser, Slots(recogniser.slots)
        try:
            self.hints()
        except StreamsegError:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        (recogniser, _), self._opened = self._context, None
        await recogniser.close()

    @property
    def device(self) -> str:
        """Return `cpu`, `cuda:N` or `remote`."""
        return self._context[0].device

    @property
    def capacity(self) -> int:
        """Return about how many live streams it keeps up with."""
        return self._context[0].capacity

    def hints(self, language: str | None = None, vocabulary: str | None = None) -> Hints:
        """Check a list of languages, such as `en,es`, and a vocabulary. One that is not given is the settings'."""
        settings, known = self.settings, self._context[0].languages
        return checked_hints(language or settings.language, vocabulary or settings.vocabulary, known)

    def follow(
        self, stream: Stream, hints: Hints | None = None, *, drafts: bool = False, live: bool = True
    ) -> Transcription:
        """Transcribe a stream that has had no audio yet. Most programs want `captions` instead."""
        transcription = Transcription(*self._context, hints or self.hints(), live=live, drafts=drafts, hop_s=stream.hop)
        transcription.skips = stream.live
        stream.tap_channels(transcription.add_audio)
        return transcription

    def captions(
        self,
        stream: Stream,
        hints: Hints | None = None,
        *,
        drafts: bool = False,
        live: bool = True,
        on_words: OnWords | None = None,
    ) -> Captions:
        """The events of a stream that has just started, with its captions among them. Read these instead of its own.

        For a file that is read at full speed, `live=False` gives better words, and the same ones each time.
        """
        return Captions(stream, self.follow(stream, hints, drafts=drafts, live=live), on_words)

    async def diarize(
        self,
        engine: Engine,
        source: Audio,
        hints: Hints | None = None,
        *,
        on_words: OnWords | None = None,
        on_progress: Callable[[float, float], None] | None = None,
        **options: Any,
    ) -> Meeting:
        """Diarize as `engine.diarize` does, and then transcribe.

        `on_progress` gets the seconds transcribed and the duration.
        """
        done = asyncio.Future[StreamsegError | None]()
        with ExitStack() as stack:
            transcription = Transcription(
                *self._context,
                hints or self.hints(),
                live=False,
                new_store=lambda: stack.enter_context(closing(AudioFile())),
            )
            stack.callback(transcription.close)

            def take(report: Report) -> None:
                if isinstance(report, Transcript):
                    meeting.words += (replace(as_word(word), speaker=word.speaker) for word in report.words)
                    if on_words and report.words:
                        on_words(report.words)
                    if on_progress:
                        on_progress(report.end, meeting.duration)

            def end(error: StreamsegError | None = None) -> None:
                transcription.close()
                if not done.done():
                    done.set_result(error)

            meeting = await engine.diarize(source, on_channels=transcription.add_audio, **options)
            transcription.timeline, transcription.on_failure = meeting.timeline(), end
            transcription.readers.append(take)
            transcription.see(StreamEnded(duration=meeting.duration, reason="end", talk_time={}))
            transcription.finish(meeting.duration, end)
            if error := await done:
                raise error
        return meeting

    @property
    def _context(self) -> tuple[Recogniser, Slots]:
        if self._opened is None:
            raise StreamsegError("The transcriber is not running.", "Use it inside its `async with`.")
        return self._opened
