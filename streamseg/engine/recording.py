"""Takes a whole recording through the pipeline, on an engine whose live streams must not notice."""

import asyncio
from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from streamseg.audio.items import Loss, Notice
from streamseg.audio.mixing import fit_channels
from streamseg.diarization.base import Found, SpeakerCounts
from streamseg.diarization.gallery import Gallery
from streamseg.engine.scheduler import Scheduler
from streamseg.engine.whole_file import WholeFile
from streamseg.errors import SettingsError
from streamseg.formats.meeting_file import Turn
from streamseg.meeting.events import Gap, StreamWarning
from streamseg.meeting.meeting import Meeting
from streamseg.options import MAX_SPEAKERS
from streamseg.sources.source import Source
from streamseg.timebase import SAMPLE_RATE, Floats, seconds
from streamseg.voices.people import People

SILENCE_SAMPLES = 10 * SAMPLE_RATE
"""`on_audio` gets missing audio as silence, this much at a time."""
GAPS_LISTED = 5
"""A warning names at most this many gaps."""


def speaker_counts(speakers: int | None, least: int | None, most: int | None, default_most: int) -> SpeakerCounts:
    """The user's three optional numbers, checked."""
    for key, value in {"speakers": speakers, "min_speakers": least, "max_speakers": most}.items():
        if value is not None and (isinstance(value, bool) or value not in range(1, MAX_SPEAKERS + 1)):
            raise SettingsError(f"{key} is {value!r:.40}.", f"Give a whole number from 1 to {MAX_SPEAKERS}.")
    if least and most and least > most:
        raise SettingsError(f"min_speakers is {least}, but max_speakers is {most}.", "Give the smaller number first.")
    if speakers and not (least or 1) <= speakers <= (most or MAX_SPEAKERS):
        raise SettingsError(
            f"speakers is {speakers}, outside min_speakers to max_speakers.", "Give the one or the others."
        )
    return SpeakerCounts(int(speakers or least or 1), int(speakers or most or max(default_most, least or 1)))


async def diarize_source(
    source: Source,
    counts: SpeakerCounts,
    gallery: Callable[[], Gallery | None],
    scheduler: Scheduler,
    on_audio: Callable[[float, Floats], None] | None,
    on_warning: Callable[[StreamWarning], None],
    people: People,
) -> Meeting:
    if source.live:
        raise SettingsError("A live source has no end to look back from.", "Use `streamseg run SOURCE --save FILE`.")
    recording = WholeFile(scheduler.pipeline, bulk=True)
    with scheduler.recording():
        async with source:
            samples, gaps = await _observe(source, recording, scheduler, on_audio, on_warning)
        found = await recording.diarize(counts, gallery(), scheduler.in_spare_time)
    ids = people.link(found, scheduler.pipeline.weights)
    names = {id: name for id, name in people.names.items() if id in ids.values()}
    meeting = _meeting(found, ids, names, samples, gaps, scheduler.pipeline.geometry.frame_samples, source.offset)
    if meeting.gaps:
        on_warning(_missing_audio(meeting))
    return meeting


async def _observe(
    source: Source,
    recording: WholeFile,
    scheduler: Scheduler,
    on_audio: Callable[[float, Floats], None] | None,
    on_warning: Callable[[StreamWarning], None],
) -> tuple[int, list[Gap]]:
    """Return the length in samples, and the gaps. The next audio is read while the device works on the last."""
    position, inbox, gaps = 0, recording.inbox, []
    observing = asyncio.create_task(asyncio.sleep(0))

    async def pass_on(least_hops: int) -> None:
        nonlocal observing
        while inbox.hops >= least_hops:
            await observing
            steps = inbox.take(scheduler.spare_hops(recording.most_hops, inbox.channels))
            observing = asyncio.create_task(scheduler.in_spare_time(partial(recording.observe, steps)))

    try:
        async for item in source:
            if isinstance(item, Notice):
                on_warning(StreamWarning(code=item.code, message=item.message))
            elif isinstance(item, Loss):
                for done in range(0, item.samples if on_audio else 0, SILENCE_SAMPLES):
                    assert on_audio
                    on_audio(seconds(position + done), np.zeros(min(SILENCE_SAMPLES, item.samples - done), np.float32))
                    await asyncio.sleep(0)
                gaps.append(Gap(start=seconds(position), end=seconds(position + item.samples), reason=item.reason))
                position += item.samples
            elif len(item):
                if not inbox.begun and item.ndim > 1 and item.shape[1] > 1:
                    inbox.shape = item.shape[1:]
                if inbox.shape:
                    fitted = fit_channels(item, *inbox.shape)
                else:
                    fitted = item if item.ndim == 1 else item.mean(axis=1)
                if on_audio:
                    on_audio(seconds(position), fitted)
                recording.add(fitted, position)
                position += len(item)
                await pass_on(recording.most_hops)
        inbox.finish("end", 0.0)
        await pass_on(1)
        await observing
    finally:
        observing.cancel()
        await asyncio.gather(observing, return_exceptions=True)
        await scheduler.in_spare_time(recording.close)
    return position, gaps


def _meeting(
    found: Found,
    ids: dict[int, str],
    names: dict[str, str],
    samples: int,
    gaps: list[Gap],
    frame_samples: int,
    offset_s: float,
) -> Meeting:
    """Build the meeting, with times on the player's clock."""
    turns = [
        Turn(
            ids[person],
            seconds(start * frame_samples) + offset_s,
            seconds(min(stop * frame_samples, samples)) + offset_s,
        )
        for person, start, stop in found.turns
    ]
    gaps = [replace(gap, start=gap.start + offset_s, end=gap.end + offset_s) for gap in gaps]
    meeting = Meeting(seconds(samples) + offset_s, turns, names, gaps=gaps)
    meeting.channels = {id: found.channels[person] + 1 for person, id in ids.items()} if found.channels else {}
    return meeting


def _missing_audio(meeting: Meeting) -> StreamWarning:
    """Return one warning for all the gaps, which names the longest."""
    longest = sorted(meeting.gaps, key=lambda gap: gap.start - gap.end)[:GAPS_LISTED]
    places = [f"{gap.start:.2f} to {gap.end:.2f} s ({gap.reason})" for gap in sorted(longest, key=attrgetter("start"))]
    if others := len(meeting.gaps) - len(longest):
        places.append(f"and {others} more")
    missing_s = sum(gap.end - gap.start for gap in meeting.gaps)
    return StreamWarning(
        code="missing_audio",
        message=f"{missing_s:.2f} s of the recording's {meeting.duration:.2f} s are missing: {', '.join(places)}. "
        "Whoever spoke in a gap is not in the result. Use a complete copy if there is one.",
    )
