"""Makes voiceprints of samples: of one person's recording, of a clip's nearest voice, or of a meeting's speaker."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from streamseg.audio.items import Loss, Notice
from streamseg.diarization.base import Voiceprint
from streamseg.diarization.gallery import Gallery
from streamseg.engine.registry import Entry
from streamseg.engine.scheduler import Scheduler
from streamseg.errors import SourceError, VoiceError
from streamseg.meeting.events import Gap, StreamWarning
from streamseg.meeting.meeting import Meeting
from streamseg.sources.audio import Audio, as_source
from streamseg.sources.source import Source
from streamseg.text import check_speaker_name
from streamseg.timebase import SAMPLE_RATE, Floats, seconds
from streamseg.voices import enrolment
from streamseg.voices.naming import KnownVoices
from streamseg.voices.nearest import Nearest, nearest_voice

Known: TypeAlias = Mapping[str, Audio]
"""Each name has a sample of that person alone, or the vector that `embed` made of one."""
OnWarning: TypeAlias = Callable[[StreamWarning], None]

PLENTY_S = 30.0
"""A clip is read until it has given this much speech."""
LIVE_CLIP_S = 5.0
"""A live source has no end, so its clip is this long."""
VECTOR_S = 5.0
"""A vector does not say how much speech is behind it. It counts as an ordinary sample."""


class Samples(NamedTuple):
    """`start` gives a stream that nobody else sees, and `diarize` is the engine's."""

    scheduler: Scheduler
    voices: KnownVoices
    start: Callable[[], Entry]
    diarize: Callable[..., Awaitable[Meeting]]
    on_warning: OnWarning

    async def of_one_person(self, source: Source) -> tuple[Voiceprint | None, float]:
        """The voiceprint of the one person in `source`, and the seconds for which they speak.

        It is diarized live, and then its opening is again with hindsight, to refuse a second person.
        """
        opening = enrolment.Opening()
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(source)
            stream, feeder, lane = self.start()
            lane.run.on_audio = opening.add
            feeder.play(source, stack)
            async for event in stream:
                if isinstance(event, StreamWarning):
                    self.on_warning(event)
                elif isinstance(event, Gap):
                    self._warn_of_gap(event.start, event.end, event.reason)
                if enrolment.has_plenty(stream.state, paced=source.paced):
                    stream.end()
        talk_time = stream.state.talk_time
        speaker = enrolment.only_speaker(talk_time)
        enrolment.check_again((await self.diarize(opening.samples, rate=SAMPLE_RATE, max_speakers=2)).talk_time)
        return lane.run.voiceprint(speaker), talk_time[speaker]

    async def of_known(self, known: Known, rate: int | None) -> Gallery:
        """`rate` is that of the samples that are arrays."""
        weights, voiceprints = self.scheduler.pipeline.weights, {}
        for name, sample in {check_speaker_name(name): sample for name, sample in known.items()}.items():
            voiceprint: Voiceprint | None
            is_array = hasattr(sample, "__array__")
            if is_array and np.asarray(sample).shape == weights.tensors["projection"].shape[:1]:
                voiceprint = Voiceprint.of(np.nan_to_num(np.asarray(sample, np.float32)), VECTOR_S)
            else:
                try:
                    voiceprint, _ = await self.of_one_person(as_source(sample, rate if is_array else None))
                except (SourceError, VoiceError) as error:
                    raise VoiceError(f"The sample of {name!r} is not usable. {error.reason}", error.remedy) from None
            self.voices.require_embedder()
            if voiceprint is None:
                raise VoiceError(f"The sample of {name!r} has too little speech.", "Give two seconds or more.")
            voiceprints[name] = voiceprint
        return Gallery(weights, voiceprints)

    async def of_nearest(self, source: Source) -> Voiceprint | None:
        """The voiceprint of the loudest voice in `source`, from each window in which that is the nearest one."""
        self.voices.require_embedder()
        pipeline, found = self.scheduler.pipeline, list[Nearest]()
        size = round(LIVE_CLIP_S * SAMPLE_RATE) if source.live else pipeline.geometry.window_samples
        async with source, aclosing(self._blocks(source, size)) as blocks:
            async for _, samples in blocks:
                if nearest := await self.scheduler.in_spare_time(partial(nearest_voice, pipeline.backend, samples)):
                    found.append(nearest)
                if source.live or sum(each.voiceprint.seconds for each in found) >= PLENTY_S:
                    break
        if not found:
            return None
        loudest = max(found, key=lambda each: each.power).voiceprint
        gallery, parts = Gallery(pipeline.weights, {"": loudest}), [each.voiceprint for each in found]
        return Voiceprint.joined([part for part in parts if part is loudest or gallery.odds(part)[0] > 1])

    async def of_speaker(self, source: Source, meeting: Meeting, speaker: str) -> Voiceprint:
        """The voiceprint of a meeting's speaker, from their clearest speech in its recording."""
        spans, parts = enrolment.clearest_spans(meeting, speaker), []
        enrolment.check_alone(spans)
        async with source, aclosing(self._blocks(source, SAMPLE_RATE)) as blocks:
            async for position, samples in blocks:
                times = source.offset + (position + np.arange(len(samples))) / SAMPLE_RATE
                parts += [
                    samples[slice(*times.searchsorted(span))]
                    for span in spans
                    if times[0] < span[1] and span[0] <= times[-1]
                ]
                if times[-1] >= spans[-1][1]:
                    break
        voiceprint = (
            await self.of_nearest(as_source(np.concatenate(parts), SAMPLE_RATE)) if any(map(len, parts)) else None
        )
        return enrolment.check_recording(voiceprint, spans)

    async def _blocks(self, source: Source, size: int) -> AsyncGenerator[tuple[int, Floats]]:
        """An open source's audio as mono, in blocks of `size` samples with their positions. A gap ends a block."""
        position, held = 0, np.zeros(0, np.float32)
        async for item in source:
            if isinstance(item, Notice):
                self.on_warning(StreamWarning(code=item.code, message=item.message))
            elif isinstance(item, Loss):
                if len(held):
                    yield position, held
                start, held = position + len(held), held[:0]
                position = start + item.samples
                self._warn_of_gap(seconds(start), seconds(position), item.reason)
            else:
                held = np.concatenate([held, item if item.ndim == 1 else item.mean(axis=1)])
                while len(held) >= size:
                    yield position, held[:size]
                    position, held = position + size, held[size:]
        if len(held):
            yield position, held

    def _warn_of_gap(self, start_s: float, end_s: float, reason: str) -> None:
        message = f"The sample has no audio from {start_s:.2f} s to {end_s:.2f} s ({reason})."
        self.on_warning(StreamWarning(code="missing_audio", message=message))
