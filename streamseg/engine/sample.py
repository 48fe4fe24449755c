"""Hears a sample of one person's voice: live, and then its opening again with hindsight."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from streamseg.diarization.base import Voiceprint
from streamseg.engine.stream import Stream
from streamseg.meeting.events import Gap, StreamWarning
from streamseg.meeting.meeting import Meeting
from streamseg.sources.source import Source
from streamseg.timebase import SAMPLE_RATE
from streamseg.voices import enrolment


async def hear_sample(
    source: Source,
    start: Callable[[], Stream],
    diarize: Callable[..., Awaitable[Meeting]],
    on_warning: Callable[[StreamWarning], None],
) -> tuple[Voiceprint | None, float]:
    """The voiceprint of the one person in `source`, and the seconds for which they speak.

    `start` gives the stream that hears it, and `diarize` is the engine's.
    """
    opening = enrolment.Opening()
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(source)
        stream = start()
        stream._run.on_audio = opening.add
        stream._feed_in_background(source, stack)
        async for event in stream:
            if isinstance(event, StreamWarning):
                on_warning(event)
            elif isinstance(event, Gap):
                message = f"The sample has no audio from {event.start:.2f} s to {event.end:.2f} s ({event.reason})."
                on_warning(StreamWarning(code="missing_audio", message=message))
            if enrolment.has_plenty(stream.state, paced=source.paced):
                stream.end()
    talk_time = stream.state.talk_time
    speaker = enrolment.only_speaker(talk_time)
    enrolment.check_again((await diarize(opening.samples, rate=SAMPLE_RATE, max_speakers=2)).talk_time)
    return stream._run.voiceprint(speaker), talk_time[speaker]
