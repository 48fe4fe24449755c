"""Turns the network's anonymous speakers into people, for many streams at once. See docs/contributing/tracker.md."""

from collections.abc import Callable

import numpy as np

from streamseg.timebase import Flags, Floats, Geometry, Indices
from streamseg.tracking.base import Clips, StreamOptions
from streamseg.tracking.decision import Decisions, Voiceprint
from streamseg.tracking.fitted import Fitted
from streamseg.tracking.gallery import Gallery
from streamseg.tracking.labellers import ByTrack, ByVoice, Spoken
from streamseg.tracking.observer import Observed, Observer
from streamseg.tracking.slots import Slotted
from streamseg.tracking.tracks import probabilities


class BatchTracker(Slotted):
    """See `base.Tracker`. Without an embedder there is nothing `fitted`, and ids follow tracks."""

    def __init__(self, geometry: Geometry, fitted: Fitted | None) -> None:
        self._geometry, self._observer = geometry, Observer(geometry, embeds=bool(fitted))
        self._labeller = ByVoice(fitted, geometry) if fitted else ByTrack(geometry)
        self._lags: Indices = np.zeros(0, np.int64)  # how far behind a window's end frames become final
        self._decided: Indices = np.zeros(0, np.int64)  # the first frame that is not final
        self._pending: tuple[Indices, Indices, Flags, Observed] | None = None

    def expect(self, gallery: Callable[[], Gallery | None]) -> None:
        if isinstance(self._labeller, ByVoice):
            self._labeller.identities.gallery = gallery

    def open(self, slot: int, options: StreamOptions) -> None:
        self.clear(slot)
        self._labeller.open(slot, options)
        self._lags[slot] = options.latency_frames - options.hop_frames

    def restart(self, slot: int, frame: int) -> None:
        self._observer.restart(slot, frame)
        self._labeller.restart(slot)
        self._decided[slot] = frame

    def observe(self, slots: Indices, ends: Indices, cuts: Flags, scores: Floats) -> Clips:
        seen = self._observer.observe(slots, ends, cuts, scores)
        self._pending = slots, ends, cuts, seen
        return Clips(slots[seen.clips["hop"]], seen.pieces)

    def decide(self, embeddings: Floats) -> Decisions:
        assert self._pending
        (slots, ends, cuts, seen), self._pending = self._pending, None
        newest = ends - self._geometry.blind_frames
        finals = np.maximum(np.where(cuts, newest, ends - self._lags[slots]), self._decided[slots])
        starts = self._decided[slots]
        starts[1:] = np.where(slots[1:] == slots[:-1], finals[:-1], starts[1:])
        np.maximum.at(self._decided, slots, finals)
        totals = np.maximum(newest - starts, 0)

        # Every frame of speech that is not final yet, in the order of hops, frames and tracks.
        longest = max(int(totals.max()), 1)
        undecided = np.arange(longest, 0, -1) <= totals[:, None]
        hops, columns, tracks = np.nonzero(seen.speaking[..., -longest:].mT & undecided[..., None])
        frames = newest[hops] - longest + columns
        ids, merged, learned = self._labeller.label(slots, seen, embeddings, Spoken(hops, frames, tracks))

        spoken = np.flatnonzero(ids)
        hops, ids, most = hops[spoken], ids[spoken], int(ids.max(initial=0)) + 1
        is_key = np.bincount(hops * most + ids) > 0
        keys, rows = is_key.nonzero()[0], is_key.cumsum()[hops * most + ids] - 1
        activity = np.zeros((len(keys), longest), np.float32)
        levels = probabilities(seen.means, longest)[hops, tracks[spoken], columns[spoken]]
        activity[rows, frames[spoken] - starts[hops]] = levels
        spans = np.stack([starts, finals - starts, totals, np.bincount(keys // most, minlength=len(slots))], axis=1)
        return Decisions(spans, keys % most, activity, merged, learned)

    def merge(self, slot: int, speaker: int, into: int) -> None:
        self._labeller.merge(slot, speaker, into)

    def voiceprints(self, slot: int) -> dict[int, Voiceprint]:
        return self._labeller.voiceprints(slot)
