"""Joins the observations of recordings into one stream of any length, and plays that to the live diarizer."""

import numpy as np

from streamseg import TurnEnded
from streamseg.apps.evaluation.live_labels import LiveLabels
from streamseg.apps.evaluation.scoring import Turn
from streamseg.engine.event_builder import EventBuilder
from streamseg.models.diarizer import OLDEST_AGE_CLIPS
from streamseg.options import StreamOptions
from streamseg.replay import observe

OPTIONS = StreamOptions(hop_frames=15, latency_frames=59)
TRAILING_SAMPLES = 24_000


def observed(pipeline, audio, options=OPTIONS):
    """The observations of `audio` and of 1.5 s of silence after it."""
    return observe(pipeline, np.pad(audio, (0, TRAILING_SAMPLES)).astype(np.float32), options)


class Player:
    def __init__(self, pipeline, options=OPTIONS, gallery=None, **counts):
        self.diarizer, self.events = pipeline.live.add(options._replace(**counts), 1), []
        self.roster, self._event_builder = self.diarizer.roster, EventBuilder(pipeline.geometry)
        self._pipeline, self._gallery, self._frames, self._clips = pipeline, gallery, 0, 0

    @property
    def seconds(self):
        return self._frames * self._pipeline.geometry.frame_s

    def play(self, observations, *, gap_frames=None):
        """The events of some observations. With `gap_frames` they end in a cut, and that much is lost after it."""
        moved, share = self._moved(observations), (self.diarizer, len(observations.rows), self._gallery)
        moved.rows["cut"] *= gap_frames is not None
        (decisions,) = self._pipeline.live.decide([share], moved)
        self._frames = decisions[-1].start + decisions[-1].final + (gap_frames or 0)
        self._clips += len(moved.clips)
        self.events = [event for decision in decisions for event in self._event_builder.build(decision)]
        return self.events

    def _moved(self, observations):
        rows, clips, numbers = observations.rows.copy(), observations.clips.copy(), observations.clip_numbers
        rows["start"] += self._frames
        clips["number"] += self._clips
        clips["start"] += self._frames
        clips["stop"] += self._frames
        clips["age"] = np.log1p(clips["number"].clip(max=OLDEST_AGE_CLIPS)) / np.log1p(OLDEST_AGE_CLIPS)
        numbers = np.where(numbers < 0, numbers, numbers + self._clips)
        return observations._replace(rows=rows, clip_numbers=numbers, clips=clips)


def turns(events):
    return [Turn(event.speaker, event.start, event.end) for event in events if isinstance(event, TurnEnded)]


def merged_turns(events):
    """The turns under the ids that their speakers have in the end."""
    labels = LiveLabels()
    for event in events:
        labels.add(event)
    return labels.merged_turns
