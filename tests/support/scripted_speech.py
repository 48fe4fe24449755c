"""The diarizer's host side on scripted conversations. Segmentation swaps its local speakers in every window."""

import itertools

import numpy as np
from scipy.special import expit

from streamseg.backends.requests import blank_scores, comparisons, stores
from streamseg.diarization.base import Hop, SpeakerCounts
from streamseg.diarization.constants import LIVE, WHOLE_FILE
from streamseg.diarization.frontend import Frontends, whole_file_options
from streamseg.diarization.live import LiveDiarizers
from streamseg.diarization.observations import Observations
from streamseg.diarization.offline import OfflineDiarizer
from streamseg.models.diarizer import DIMENSIONS, DiarizerWeights, Thresholds
from streamseg.options import StreamOptions
from streamseg.timebase import BLIND_FRAMES, FRAME_S, FRAME_SAMPLES, PYANNOTE, SLOTS, WINDOW_FRAMES, WINDOW_SAMPLES

VOICES = np.eye(DIMENSIONS, dtype=np.float32)
ORDERS = list(itertools.permutations(range(SLOTS)))
SHIPPED = DiarizerWeights.of("campplus")
WEIGHTS = DiarizerWeights(
    {**SHIPPED.tensors, "projection": VOICES, "probes": 0 * SHIPPED.tensors["probes"]},
    Thresholds(
        newcomer=0.3,
        seniority=0.0,
        split=0.2,
        merge=0.35,
        cluster=0.2,
        small_group_s=1.0,
        runner_up=0.2,
        non_speech=0.5,
    ),
)
"""The regressions that ship, for voices that are at right angles. The thresholds are fixed, as the scripts are."""


class ByCosine:
    """A network for which two clips are one person above a cosine of `middle`."""

    def __init__(self, middle=0.4):
        self.middle, self._memories = middle, []

    def open_memory(self, rows):
        self._memories.append(np.zeros((rows, DIMENSIONS), np.float32))
        return len(self._memories) - 1

    def close_memory(self, memory):
        self._memories[memory] = None

    def run(self, request):
        for memory, part in stores(request):
            embeddings = request.embeddings[part]
            self._memories[memory][request.context[part, 0]] = embeddings / np.linalg.norm(embeddings, axis=1)[:, None]
        scores = blank_scores(request)
        for memory, part, keys in comparisons(request):
            cosines = self._memories[memory][request.queries[part]] @ self._memories[memory][keys].T
            scores.same[part, : len(keys)], scores.weight[part] = expit(20 * (cosines - self.middle)), 1
        return scores


class Script:
    """Turns of (local speaker, voice, start, stop) in frames. A voice is a vector."""

    def __init__(self, *turns):
        self.frames = max(stop for *_, stop in turns)
        self._slots = np.zeros((SLOTS, self.frames + 2 * WINDOW_FRAMES), np.float32)
        self._sound = np.zeros((self.frames + WINDOW_FRAMES, DIMENSIONS), np.float32)
        for slot, voice, start, stop in turns:
            self._slots[slot, WINDOW_FRAMES + start : WINDOW_FRAMES + stop] = 1
            self._sound[start:stop] += voice

    def observe(self, options=None, *, first=None, last=None):
        """The observations of each hop from the frame `first` to a cut at `last`. `clip_frames` then has each hop's.

        With `first`, the stream goes on from the last call.
        """
        if first is None:
            first, self._frontends = 0, Frontends(PYANNOTE)
            self._frontend = self._frontends.add(options, [0])
        schedule, options = (LIVE, options) if options else (WHOLE_FILE, whole_file_options(PYANNOTE))
        last = self.frames if last is None else last
        ends = [*range(first + options.hop_frames, last + 1, options.hop_frames), last + BLIND_FRAMES]
        hops, self.clip_frames = [], []
        for index, (before, end) in enumerate(itertools.pairwise([first, *ends]), 1):
            start = max(first * FRAME_SAMPLES, end * FRAME_SAMPLES - WINDOW_SAMPLES)
            samples = np.zeros((end - before) * FRAME_SAMPLES, np.float32)
            hop = Hop(
                before * FRAME_SAMPLES,
                samples,
                start,
                end,
                False,
                0,
                last * FRAME_SAMPLES if index == len(ends) else None,
            )
            column = end - BLIND_FRAMES + schedule.early_frames
            scores = self._slots[ORDERS[end % 97 % len(ORDERS)], column : column + WINDOW_FRAMES]
            prepared = self._frontends.prepare([(self._frontend, [hop])])
            observations, _, frames = self._frontends.observe(prepared, scores[None].copy())
            hops.append(observations._replace(embeddings=self._embed(frames)))
            self.clip_frames.append((end, frames))
        return hops

    def _embed(self, clips):
        noise = [np.random.default_rng(clip.sum()).normal(0, 0.03, DIMENSIONS) for clip in clips]
        return (self._sound[clips].mean(axis=1) + np.reshape(noise, (-1, DIMENSIONS))).astype(np.float32)


def in_turn(voices, frames=180, every=200, slots=1):
    """A script in which each of the voices speaks after the last."""
    return Script(*((n % slots, voice, every * n, every * n + frames) for n, voice in enumerate(voices)))


class Live:
    def __init__(self, hop=15, latency=59, max_speakers=None, speakers=None, *, network=None, gallery=None):
        self.options, self.network = StreamOptions(hop, latency, max_speakers, speakers), network or ByCosine()
        self._diarizers = LiveDiarizers(self.network, WEIGHTS, FRAME_S)
        self.diarizer = self._diarizers.add(self.options, 1)
        self.roster, self.gallery = self.diarizer.roster, gallery

    def decide(self, hops):
        return self._diarizers.decide([(self.diarizer, len(hops), self.gallery)], Observations.join(hops))[0]

    def play(self, script):
        return self.decide(script.observe(self.options))


def offline(script, least=1, most=64, gallery=None):
    diarizer = OfflineDiarizer(Observations.join(script.observe()), WEIGHTS.thresholds, FRAME_S)
    return diarizer.run(ByCosine(), SpeakerCounts(least, most), gallery)
