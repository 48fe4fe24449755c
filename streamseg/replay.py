"""Runs the networks over a whole recording once, and replays its observations through the diarizer.

Training, `tune` and the benchmarks use it, so what they measure is the product's own code.
"""

from collections.abc import Sequence

from streamseg.diarization.base import Decision, Found, Hop, SpeakerCounts
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.observations import Observations
from streamseg.diarization.pipeline import Pipeline
from streamseg.engine.event_builder import EventBuilder
from streamseg.engine.inbox import Inbox
from streamseg.meeting.events import Event
from streamseg.options import StreamOptions
from streamseg.timebase import Floats


def observe(pipeline: Pipeline, audio: Floats, options: StreamOptions | None = None) -> Observations:
    """`audio` is 16 kHz, mono or `[samples, channels]`. Without `options` it gets the whole-file schedule."""
    hop_frames = (options or pipeline.whole_file_options).hop_frames
    inbox = Inbox(hop_frames, pipeline.geometry)
    inbox.shape = audio.shape[1:]
    inbox.add(audio, 0.0)
    inbox.finish("end", 0.0)
    frontend, parts = pipeline.open_frontend(options, inbox.channels, bulk=True), []
    try:
        while steps := inbox.take(pipeline.most_hops(hop_frames, bulk=True, whole_file=not options)):
            if hops := [step for step in steps if isinstance(step, Hop)]:
                parts.append(pipeline.observe([(frontend, hops)]))
    finally:
        pipeline.close_frontend(frontend)
    return Observations.join(parts) if parts else pipeline.observe([])


def replay_live(
    pipeline: Pipeline, recordings: Sequence[Observations], options: StreamOptions, gallery: Gallery | None = None
) -> list[list[Decision]]:
    """Return the decisions of a live stream for each recording. All are played at once."""
    live = pipeline.live
    shares = [(live.add(options, each.channels), len(each.rows) // each.channels, gallery) for each in recordings]
    try:
        return live.decide(shares, Observations.join(recordings))
    finally:
        for diarizer, _, _ in shares:
            live.remove(diarizer)


def replay_offline(
    pipeline: Pipeline, observations: Observations, counts: SpeakerCounts, gallery: Gallery | None = None
) -> Found:
    return pipeline.offline_diarizer(observations).run(pipeline.network, counts, gallery)


def events_of(pipeline: Pipeline, decisions: Sequence[Decision]) -> list[Event]:
    """Return the events that a stream would publish for a recording's decisions, up to its last whole frame."""
    builder = EventBuilder(pipeline.geometry)
    events = [event for decision in decisions[:-1] for event in builder.build(decision)]
    for last in decisions[-1:]:
        events += builder.build(last, (last.start + last.final) * pipeline.geometry.frame_samples)
    return events
