"""Runs the networks over a whole recording once, and replays its observations through the diarizer.

Training, `tune` and the benchmarks use it, so what they measure is the product's own code.
"""

from collections.abc import Sequence
from typing import TypeAlias

from streamseg.diarization.base import Decision, Found, Hop, SpeakerCounts
from streamseg.diarization.frontend import Observation
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.pipeline import Pipeline
from streamseg.engine.event_builder import Narrator
from streamseg.engine.inbox import Inbox
from streamseg.meeting.events import Event
from streamseg.options import StreamOptions
from streamseg.timebase import Floats

Observations: TypeAlias = list[list[Observation]]
"""For each hop, one for each channel."""


def observe(pipeline: Pipeline, audio: Floats, options: StreamOptions | None = None) -> Observations:
    """`audio` is 16 kHz, mono or `[samples, channels]`. Without `options` it gets the whole-file schedule."""
    hop_frames = (options or pipeline.whole_file_options).hop_frames
    inbox = Inbox(hop_frames, pipeline.geometry)
    inbox.shape = audio.shape[1:]
    inbox.add(audio, 0.0)
    inbox.finish("end", 0.0)
    frontend, observations = pipeline.open_frontend(options, inbox.channels, bulk=True), []
    try:
        while steps := inbox.take(pipeline.most_hops(hop_frames, bulk=True, whole_file=not options)):
            observations += pipeline.observe([(frontend, step) for step in steps if isinstance(step, Hop)]).hops
    finally:
        pipeline.close_frontend(frontend)
    return observations


def replay_live(
    pipeline: Pipeline, recordings: Sequence[Observations], options: StreamOptions, gallery: Gallery | None = None
) -> list[list[Decision]]:
    """The decisions of a live stream for each recording. All are played at once."""
    diarizers = [pipeline.open_diarizer(options, len(hops[0]) if hops else 1) for hops in recordings]
    try:
        return pipeline.run([each.decide(hops, gallery) for each, hops in zip(diarizers, recordings, strict=True)])
    finally:
        for diarizer in diarizers:
            pipeline.close_diarizer(diarizer)


def replay_offline(
    pipeline: Pipeline, hops: Observations, counts: SpeakerCounts, gallery: Gallery | None = None
) -> Found:
    diarizer = pipeline.offline_diarizer(hops)
    memory = pipeline.network.open_memory(len(diarizer.clips))
    try:
        return pipeline.run([diarizer.diarize(memory, counts, gallery)])[0]
    finally:
        pipeline.network.close_memory(memory)


def events_of(pipeline: Pipeline, decisions: Sequence[Decision]) -> list[Event]:
    """What a stream would have published of a whole recording's decisions. It ends with its last whole frame."""
    narrator = Narrator(pipeline.geometry)
    events = [event for decision in decisions[:-1] for event in narrator.tell(decision)]
    for last in decisions[-1:]:
        events += narrator.tell(last, (last.start + last.final) * pipeline.geometry.frame_samples)
    return events
