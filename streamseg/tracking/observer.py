"""The half of a hop that needs no voiceprint: when each track speaks, and which clips of that speech to embed.

A track gets a clip of the newest 1.2 s of its utterance every quarter of a second, without overlap if it can. Clips are
cut from cells of three frames: rounding on another device can move an edge of speech by a frame, and two times in
three the clip then stays the same.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamseg.timebase import Flags, Floats, Geometry, Indices
from streamseg.tracking.slots import Slotted, in_rounds
from streamseg.tracking.tracks import EARLY_FRAMES, Tracks, speech

CELL_FRAMES = 3
CLIP_CELLS = 24
CLIP_FRAMES = CLIP_CELLS * CELL_FRAMES
"""Every clip is this long: a shorter one is repeated."""
FIRST_CELLS = 4
"""An utterance gets its first clip at this length, or when it ends."""
REFRESH_CELLS = 5
"""It gets another after this many. Overlap waits twice as long, as does an utterance of over `SETTLED_CELLS`."""
SETTLED_CELLS = 60
REACH_CELLS = 34
"""How far back a clip goes for speech without overlap. Across more, the network may have swapped two voices."""
STRIDE_CELLS = 6
"""A longer hop is gone through in steps of this length."""
OLDEST_CELLS = 18
"""Speech that a window finds further back than this gets no clip."""
_SEEN_CELLS = OLDEST_CELLS + SETTLED_CELLS
_NEVER = np.iinfo(np.int64).max

ClipTable: TypeAlias = NDArray[np.void]
CLIP = np.dtype(
    [
        ("hop", np.int64),  # its index in the batch
        ("track", np.int64),
        ("start", np.int64),  # `start` to `stop` are the frames that no earlier clip of the track had
        ("stop", np.int64),
        ("frames", np.float32),  # how many different frames it holds
        ("utterance", np.float32),  # the frames of its utterance so far, up to about 4 s
        ("last", np.float32),  # 1 if the utterance ends with it
        ("overlap", np.float32),  # the share of it in which another track speaks too
        ("clarity", np.float32),  # how sure the network is that it holds this voice and no other
    ]
)


class Observed(NamedTuple):
    """What some hops showed. Column `i` of a hop is the frame `origins[hop] + i`."""

    origins: Indices
    means: Floats
    """The tracks' scores, as `Tracks.advance` gives them."""
    speaking: Flags
    """`[hops, tracks, frames]`"""
    clips: ClipTable
    """Of the type `CLIP`, in the order of their hops and then of time."""
    pieces: Indices
    """`[clips, CLIP_FRAMES]`: the frames to join and embed."""


class Observer(Slotted):
    def __init__(self, geometry: Geometry, *, embeds: bool) -> None:
        self._geometry, self._embeds = geometry, embeds
        self._tracks = Tracks(geometry)
        self._floors: Indices = np.zeros(0, np.int64)  # the first frame since the last cut
        self._covered: Indices = np.zeros((0, geometry.local_speakers), np.int64)  # where each track's clips end

    def restart(self, slot: int, frame: int) -> None:
        """Forget the slot's past. Its audio begins at `frame`."""
        self.clear(slot)
        self._tracks.clear(slot)
        self._floors[slot] = self._tracks.ends[slot] = frame

    def observe(self, slots: Indices, ends: Indices, cuts: Flags, scores: Floats) -> Observed:
        """As `Tracker.observe`."""
        means, moved = self._tracks.advance(slots, ends, scores)
        origins = ends - self._geometry.blind_frames - (self._geometry.window_frames - EARLY_FRAMES)
        speaking = speech(means, self._floors[slots] - origins)
        if not self._embeds:
            return Observed(origins, means, speaking, np.zeros(0, CLIP), np.zeros((0, CLIP_FRAMES), np.int64))

        skipped = speaking.shape[2] % CELL_FRAMES
        middles = slice(skipped + 1, speaking.shape[2], CELL_FRAMES)
        cells, firsts = np.ascontiguousarray(speaking[..., middles]), origins + skipped
        clips, begins, stops = self._choose(slots, firsts, cells, moved, cuts)
        columns = _contents(clips, begins, stops, cells, means[..., middles])
        pieces = (firsts[clips["hop"], None] + CELL_FRAMES * columns)[..., None] + np.arange(CELL_FRAMES)
        pieces = np.maximum(pieces.reshape(-1, CLIP_FRAMES), self._floors[slots[clips["hop"]], None])
        return Observed(origins, means, speaking, clips, pieces)

    def _choose(
        self, slots: Indices, firsts: Indices, cells: Flags, moved: Indices, cuts: Flags
    ) -> tuple[ClipTable, Indices, Indices]:
        """The clips that are due, with the cells at which their new speech begins and stops.

        `firsts` is the first frame of each hop's cells.
        """
        width, steps = cells.shape[2], np.maximum(-(-moved // (STRIDE_CELLS * CELL_FRAMES)), 1)
        hops = np.repeat(np.arange(len(slots)), steps)
        horizons = width - STRIDE_CELLS * (steps.cumsum()[hops] - 1 - np.arange(len(hops)))
        seen = sliding_window_view(cells, _SEEN_CELLS, axis=2)[hops, :, horizons - _SEEN_CELLS]
        heard = seen[..., -OLDEST_CELLS:].any(axis=(1, 2))
        hops, horizons = hops[heard], horizons[heard]
        due, news, lengths, last = _due_from(seen[heard], cuts[hops] & (horizons == width))

        # Each track takes the first clip that begins where its earlier ones end, or later.
        columns = horizons[:, None, None] + np.arange(-OLDEST_CELLS, 0)
        starts = firsts[hops, None, None] + CELL_FRAMES * columns
        stops, owners = starts + CELL_FRAMES * news, slots[hops]
        for rows in in_rounds(owners):
            covered = self._covered[owners[rows]]
            due[rows] = open_ = due[rows] & (starts[rows] >= covered[..., None])
            earliest = np.where(open_, stops[rows], _NEVER).min(axis=2)
            self._covered[owners[rows]] = np.where(earliest < _NEVER, earliest, covered)
        rows, tracks = np.nonzero(due.any(axis=2))
        at = rows, tracks, due[rows, tracks].argmax(axis=1)
        order = np.lexsort((stops[at], rows))
        at = rows, tracks, begins = rows[order], tracks[order], at[2][order]

        clips = np.zeros(len(rows), CLIP)
        clips["hop"], clips["track"], clips["last"] = hops[rows], tracks, last[at]
        clips["start"], clips["stop"] = starts[rows, 0, begins], stops[at]
        clips["utterance"] = CELL_FRAMES * lengths[at]
        return clips, columns[rows, 0, begins], columns[rows, 0, begins] + news[at]


def _due_from(cells: Flags, ending: Flags) -> tuple[Flags, Indices, Indices, Flags]:
    """For each of the newest cells of each track: whether a clip is due if this is the first that no clip has had.

    Then how many new cells that clip has, how many its utterance has, and whether that has ended.
    """
    earlier = cells[..., -OLDEST_CELLS - 1 :: -1]
    before = np.where(earlier.all(axis=2), SETTLED_CELLS, earlier.argmin(axis=2))
    cells, places = cells[..., -OLDEST_CELLS:], np.arange(OLDEST_CELLS)
    alone = cells & (cells.sum(axis=1, keepdims=True) == 1)

    def next_place(flags: Flags) -> Indices:
        return np.minimum.accumulate(np.where(flags, places, OLDEST_CELLS)[..., ::-1], axis=2)[..., ::-1]

    stops = next_place(~cells)
    begins = np.maximum.accumulate(np.where(cells, -before[..., None], places + 1), axis=2)
    news, lengths, last = stops - places, stops - begins, (stops < OLDEST_CELLS) | ending[:, None, None]
    unhurried = (next_place(alone) >= stops) | (lengths > SETTLED_CELLS)
    needed = np.where(news == lengths, FIRST_CELLS, REFRESH_CELLS * (1 + unhurried))
    return news >= np.where(last, 2, needed), news, lengths, last


def _contents(clips: ClipTable, begins: Indices, stops: Indices, cells: Flags, means: Floats) -> Indices:
    """The cells of each clip, `[clips, CLIP_CELLS]`. Fills in what `clips` say of them."""
    hops, tracks, places = clips["hop"][:, None], clips["track"][:, None], np.arange(REACH_CELLS)
    columns = stops[:, None] - REACH_CELLS + places
    utterance = places >= REACH_CELLS - clips["utterance"][:, None] / CELL_FRAMES
    crowded = (cells.sum(axis=1, dtype=np.uint8) > 1)[hops, columns]
    clean = utterance & ~crowded
    enough = (clean.sum(axis=1) >= FIRST_CELLS) & (clean & (columns >= begins[:, None])).any(axis=1)
    used = np.where(enough[:, None], clean, utterance)
    counts = np.minimum(used.sum(axis=1, keepdims=True), CLIP_CELLS)
    rows = np.arange(len(clips))[:, None]
    picked = np.argsort(used, axis=1, kind="stable")[rows, REACH_CELLS - counts + np.arange(CLIP_CELLS) % counts]
    chosen: Indices = columns[rows, picked]
    clips["frames"], clips["overlap"] = CELL_FRAMES * counts[:, 0], crowded[rows, picked].mean(axis=1)
    clips["clarity"] = (1.5 * means[hops, tracks, chosen] - 0.5 * means.sum(axis=1)[hops, chosen]).mean(axis=1)
    return chosen
