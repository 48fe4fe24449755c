"""Takes a made-up second of speech through every compiled loop, to compile or load it before any stream starts."""

import numpy as np

from streamseg.diarization.base import Hop, SpeakerCounts
from streamseg.diarization.by_track import ByTrack
from streamseg.diarization.constants import CLIP_FRAMES
from streamseg.diarization.frontend import Frontends
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.live import LiveDiarizers
from streamseg.diarization.memory import forget, last_frames
from streamseg.diarization.offline import OfflineDiarizer
from streamseg.models.diarizer import DiarizerWeights
from streamseg.options import StreamOptions
from streamseg.timebase import Geometry


def warm_up(weights: DiarizerWeights, geometry: Geometry) -> None:
    options, samples = StreamOptions(CLIP_FRAMES, 2 * CLIP_FRAMES), CLIP_FRAMES * geometry.frame_samples
    frontends, hop = Frontends(geometry), Hop(0, np.zeros(samples, np.float32), 0, CLIP_FRAMES, False, 0, samples)
    scores = np.zeros((1, geometry.local_speakers, geometry.window_frames), np.float32)
    scores[0, 0] = 1
    observations, rings, _ = frontends.observe(frontends.prepare([(frontends.add(options, [0]), [hop])]), scores)
    embeddings = np.ones((len(rings), len(weights.tensors["projection"])), np.float32)
    observations = observations._replace(embeddings=embeddings)

    network, gallery = ByTrack(), Gallery(weights, {})
    live = LiveDiarizers(network, weights, geometry.frame_s)
    diarizer = live.add(options, 1)
    live.decide([(diarizer, 1, gallery)], observations)
    forget(diarizer.channels[0].memory, 0)
    last_frames(diarizer.channels[0].memory)
    OfflineDiarizer(observations, weights.thresholds, geometry.frame_s).run(network, SpeakerCounts(1, 1), gallery)
