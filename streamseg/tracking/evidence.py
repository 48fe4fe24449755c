"""What the judges are told of a new clip: how alike things are, how much speech is behind them, and the tracks.

They see no embedding, so they set one likeness against another and need no threshold that suits one channel alone.
Any change to these features, or to their order, needs a new fit.
"""

import numpy as np

from streamseg.timebase import Floats, Indices
from streamseg.tracking.fitted import TINY, lengths
from streamseg.tracking.memory import NOBODY, STRANGER, People, Recent
from streamseg.tracking.observer import CLIP_FRAMES, ClipTable

CLIP, BEFORE, OWN_TRACK, OTHER_TRACKS, TELEPHONE, NO_VOICE = range(6)
"""The vectors that are compared: the clip, three sums of recent clips, and the two probes."""

_LONG_AGO = 1000
_FRAME_HALVES = np.array([8, 120, 40, 60, 15, 40, 50, 50, 50, 40], np.float32)
_VOTE_HALVES = np.array([100, 100, 15, 40, 25], np.float32)[:, None]
_LEARNED_HALVES = np.array([50, 500], np.float32)[:, None]


def saturate(values: Floats, half: float | Floats) -> Floats:
    """From 0 towards 1, so that a long meeting looks like those that the judges were fitted on."""
    return values / (values + half)


class Evidence:
    """For one clip of each of some streams, which have one `People.width`.

    `shared` is `[streams, features]`, and `own` is `[streams, features, candidates]`.
    """

    def __init__(
        self, probes: Floats, recent: Recent, people: People, slots: Indices, clips: ClipTable, vectors: Floats
    ) -> None:
        self._recent, self._people, self._slots, self._clips = recent, people, slots, clips
        width, rows = people.width[slots[0]], np.arange(len(slots))
        self.present, self.hindsight = people.present[slots, :width], recent.hindsight[slots, :width]
        self.fresh = (clips["stop"] - clips["start"]).astype(np.float32)
        self.weight = np.minimum(self.fresh, clips["frames"]) * clips["frames"] / CLIP_FRAMES

        tracks, self._stops = recent.track[slots], recent.stop[slots]
        self._own_track = tracks == clips["track"][:, None] + 1
        self._other_track = (tracks > 0) & ~self._own_track
        self._ages = (clips["start"][:, None] - self._stops).astype(np.float32)
        self._last = np.where(self._own_track, self._stops, -1).argmax(axis=1)
        self.follows = self._own_track[rows, self._last]
        """Whether the track has an earlier clip. The next two are that clip's."""
        self.last_belief = recent.belief[slots, :width, self._last] * self.follows[:, None]
        self.chain = recent.chain[slots, self._last] * self.follows[:, None]

        weights, earlier = recent.weight[slots], recent.vector[slots]
        unlearned, fading = (weights + TINY) * (recent.passage[slots] == 0), weights / (1 + np.abs(self._ages) / 100)
        mixes = np.stack([self.chain * unlearned, self._own_track * fading, self._other_track * fading], axis=1)
        self._mixed_frames = mixes.sum(axis=2)
        self._vectors = np.empty((len(slots), NO_VOICE + 1, vectors.shape[1]), np.float32)
        self._vectors[:, CLIP], self._vectors[:, BEFORE:TELEPHONE] = vectors, mixes @ earlier
        self._vectors[:, TELEPHONE:] = probes
        self._sizes = lengths(self._vectors)
        self.shared = self._of_the_clip(np.vecdot(vectors, earlier[rows, self._last]) * self.follows)
        self.own = self._of_the_candidates(people.total[slots, :width])

    def add_utterance(self, same: Floats) -> tuple[Floats, Floats]:
        """Add the features of the clip together with those before it, which have its speaker by the chance `same`.

        Returns their sum, and their frames.
        """
        weight = self.weight * (1 - 0.7 * self._clips["overlap"])
        utterance = same[:, None] * self._vectors[:, BEFORE] + weight[:, None] * self._vectors[:, CLIP]
        size, frames = lengths(utterance), same * self._mixed_frames[:, 0] + self.weight
        dots = same[:, None] * self._dots[:, BEFORE] + weight[:, None] * self._dots[:, CLIP]
        self.own = self.own.copy()
        self.own[:, -2], self.own[:, -1] = dots / size[:, None], same[:, None] * self.last_belief
        no_voice = np.vecdot(utterance, self._vectors[:, NO_VOICE]) / (size * self._sizes[:, NO_VOICE])
        self.shared = np.concatenate([np.array([same, saturate(frames, 60), no_voice]).T, self.shared], axis=1)
        return utterance, frames

    def _of_the_clip(self, cosine_to_last: Floats) -> Floats:
        clips, sizes, last = self._clips, self._sizes, (self._slots, self._last)
        pause = np.where(self.follows, np.maximum(clips["start"] - self._recent.stop[last], 0), _LONG_AGO)
        others_stop = np.where(self._other_track, self._stops, -_LONG_AGO).max(axis=1)
        others_pause = np.minimum(np.maximum(clips["start"] - others_stop, 0), _LONG_AGO)
        dots = self._vectors[:, : BEFORE + 1] @ self._vectors.mT
        learned = self._people.weight[self._slots, : self.present.shape[1]].sum(axis=1)
        frames = [pause, pause, others_pause, clips["utterance"], self.fresh, clips["frames"], *self._mixed_frames.T]
        features = [
            *frames,
            self._recent.frames[last],
            *(dots[:, CLIP, BEFORE:] / sizes[:, BEFORE:]).T,
            cosine_to_last,
            clips["overlap"],
            self._recent.overlap[last],
            clips["clarity"],
            clips["last"],
            sizes[:, BEFORE] / (self._mixed_frames[:, 0] + TINY),  # how well the clips before agree
            dots[:, BEFORE, OTHER_TRACKS] / (sizes[:, BEFORE] * sizes[:, OTHER_TRACKS]),
            saturate(self.present.sum(axis=1), 3),
            saturate(np.minimum(learned, 8000), 1500),
            np.ones(len(clips)),
        ]
        shared: Floats = np.array(features, np.float32).T.copy()
        shared[:, : len(_FRAME_HALVES)] = saturate(shared[:, : len(_FRAME_HALVES)], _FRAME_HALVES)
        return shared

    def _of_the_candidates(self, totals: Floats) -> Floats:
        people, slots, width, sizes = self._people, self._slots, totals.shape[1], lengths(totals)
        self._dots: Floats = self._vectors[:, :NO_VOICE] @ totals.mT / sizes[:, None]
        cosines: Floats = self._dots / self._sizes[:, :NO_VOICE, None]
        own, other, ages = self._own_track, self._other_track, self._ages
        voters = np.stack([own, other, other & (ages < 0), own & (ages < 120), (own | other) & (ages < 45)], axis=1)
        votes = (voters * np.minimum(self._stops - self._recent.start[slots], 30)[:, None]).astype(np.float32)
        lately, learned = people.lately[slots, :width], people.weight[slots, :width]
        line = np.vecdot(self._vectors[:, CLIP], self._vectors[:, TELEPHONE]) / self._sizes[:, TELEPHONE]
        features: list[Floats] = [
            cosines,
            saturate(votes @ self.hindsight.mT, _VOTE_HALVES),  # who has lately been on this track, and on the others
            self.last_belief[:, None],
            np.log(self.last_belief[:, None] + 1e-3) / 7,
            saturate(np.minimum(learned, 4000)[:, None], _LEARNED_HALVES),
            (sizes / (learned + 1))[:, None],  # how well their clips agree
            people.shape[slots, :, :width],
            np.log((lately + 20) / (lately.sum(axis=1, keepdims=True) + 100))[:, None] / 5,
            (np.abs(cosines[:, TELEPHONE] - line[:, None]) * (learned > 1))[:, None],
            np.zeros((len(slots), 4, width), np.float32),  # two mark the stranger and nobody; two are the utterance's
        ]
        joined: Floats = np.concatenate(features, axis=1)
        joined[:, -4, STRANGER] = joined[:, -3, NOBODY] = 1
        return joined
