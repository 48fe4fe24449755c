"""The batched tracker interface, over one Python tracker for each stream."""

import numpy as np

from streamseg.settings import MAX_SPEAKERS
from streamseg.timebase import Flags, Floats, Geometry, Indices
from streamseg.tracking.base import Clips, StreamOptions
from streamseg.tracking.decision import Decisions, Voiceprint, speaker_id
from streamseg.tracking.tracker import CLIP_FRAMES, Step, Tracker, make_tracker


class TrackerPerStream:
    """See `base.Tracker`."""

    def __init__(self, geometry: Geometry, embedder: str) -> None:
        self._blind_frames, self._embedder = geometry.blind_frames, embedder
        self._trackers: dict[int, Tracker] = {}
        self._max_speakers: dict[int, int] = {}
        self._observed: list[tuple[Tracker, Step]] = []

    def open(self, slot: int, options: StreamOptions) -> None:
        hop, latency, limit = *options[:2], options.speakers or options.max_speakers or MAX_SPEAKERS
        self._trackers[slot] = make_tracker(
            hop_frames=hop, latency_frames=latency, max_speakers=limit, embedder=self._embedder
        )
        self._max_speakers[slot] = limit

    def restart(self, slot: int, frame: int) -> None:
        self._trackers[slot].restart(frame)

    def observe(self, slots: Indices, ends: Indices, cuts: Flags, scores: Floats) -> Clips:
        self._observed, owners, clips = [], [], []
        for hop, (slot, end, cut) in enumerate(zip(slots.tolist(), ends.tolist(), cuts.tolist(), strict=True)):
            tracker = self._trackers[slot]
            step = tracker.observe(end, scores[hop], end - self._blind_frames if cut else None)
            self._observed.append((tracker, step))
            if step.about:
                owners += [slot] * len(step.clips)
                clips.append(step.clips)
        frames = np.concatenate(clips) if clips else np.zeros((0, CLIP_FRAMES), np.int64)
        return Clips(np.array(owners, np.int64), frames)

    def decide(self, embeddings: Floats) -> Decisions:
        decisions, first = [], 0
        for tracker, step in self._observed:
            decisions.append(tracker.decide(step, embeddings[first : first + len(step.clips)]))
            first += len(step.clips)
        return Decisions.join(decisions)

    def merge(self, slot: int, speaker: int, into: int) -> None:
        self._trackers[slot].merge(speaker_id(speaker), speaker_id(into))

    def voiceprints(self, slot: int) -> dict[int, Voiceprint]:
        tracker, numbers = self._trackers[slot], range(1, self._max_speakers[slot] + 1)
        return {number: voice for number in numbers if (voice := tracker.voiceprint(speaker_id(number)))}
