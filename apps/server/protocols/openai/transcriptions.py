"""The route. With `stream=true`, its reply begins at the first word, so that an earlier error has its own status."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path

import msgspec
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from streamseg import Hints, RecognisedWord, Source, StreamWarning

from ...admission.refusal import Refusal
from ...routes.bodies import as_file
from ...routes.upload_pipeline import transcribe
from ...routes.upload_warnings import warnings_of
from ...routes.uploads import work_on_form
from ...service import Service
from ...streams.connection import peer_of
from ..languages import languages_of
from . import replies
from .form import Options, read_options
from .replies import Message
from .segments import Segments


async def transcriptions(service: Service, request: Request) -> Response:
    service.recognition.hints()  # Without a model, this refuses before the upload.
    events: asyncio.Queue[list[Message]] = asyncio.Queue()  # An empty list ends them.

    async def prepare(form: FormData) -> Callable[[Path], Awaitable[Response | None]]:
        options = await asyncio.to_thread(read_options, form)
        hints = service.recognition.hints(options.language, options.vocabulary)
        return partial(_transcribe, service, options, hints, events.put_nowait, warnings_of(request).add)

    async def work() -> Response | Refusal | None:
        try:
            return await work_on_form(service, request, prepare)
        except Refusal as refusal:
            return refusal
        finally:
            events.put_nowait([])

    async def stream(some: list[Message]) -> AsyncIterator[bytes]:
        while some:
            yield b"".join(map(_event, some))
            some = await events.get()
        if isinstance(refusal := await job, Refusal):
            service.count_refusal(refusal, peer_of(request.scope))
            yield _event(replies.error(refusal))
        else:
            yield b"data: [DONE]\n\n"

    job = asyncio.create_task(work())  # It ends by itself if the client leaves or the server stops.
    if first := await events.get():
        return StreamingResponse(stream(first), media_type="text/event-stream")
    if isinstance(outcome := await job, Refusal):
        raise outcome
    assert outcome
    return outcome


async def _transcribe(
    service: Service,
    options: Options,
    hints: Hints,
    send: Callable[[list[Message]], None],
    warn: Callable[[StreamWarning], None],
    path: Path,
) -> Response | None:
    """Return the reply or, if it is to be streamed, pass its events to `send`."""
    segments = Segments(options.known)

    def on_words(words: list[RecognisedWord]) -> None:
        events = [event for word in words for event in replies.events_for(word, segments, options)]
        if options.stream:
            send(events)

    async with contextlib.AsyncExitStack() as files:
        known = {name: Source(await files.enter_async_context(as_file(data))) for name, data in options.known.items()}
        duration_s = (await transcribe(service, Source(path), hints, on_words, warn, known=known)).duration
    if options.stream:
        send(replies.last_events(segments, options))
        return None
    spoken = languages_of([word for segment in segments.all for word in segment.words])
    language = next(iter([*spoken, *hints.languages]), None)
    return await asyncio.to_thread(replies.whole, segments, duration_s, language, options)


def _event(message: Message) -> bytes:
    return b"data: " + msgspec.json.encode(message) + b"\n\n"
