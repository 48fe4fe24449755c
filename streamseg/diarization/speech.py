"""Follows the segmentation network's local speakers from window to window, and says when each of them speaks.

A track is one of those local speakers, with the swaps between windows undone. It is not a person: the network often
gives a newcomer the track that someone else had a few seconds ago. One further track holds unclaimed sound, which is
audible although the network found no speech in it. The diarizer decides whether that is a voice, such as a whisper.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from streamseg.diarization.constants import SHORTEST_FRAMES, SMOOTHING_PER_FRAME, UNCLAIMED_FRAMES, Schedule
from streamseg.jit import inner
from streamseg.timebase import Flags, Floats, Geometry, Indices

HISTORY_FRAMES = 2048
"""What is known of a frame is kept at `frame % HISTORY_FRAMES`."""
NO_WINDOW = -(1 << 40)


class Windows(NamedTuple):
    """The newest windows of a channel, oldest first."""

    scores: Floats
    """`[windows, tracks, frames]`, each smoothed with the window before it."""
    origins: Indices
    """The frame of each window's first column."""
    taper: Floats
    """These weigh the columns in an average, because the network is surest in the middle of its window."""
    recency: Floats
    """These weigh the columns when two windows are aligned."""
    orders: Indices
    """This lists every permutation of the tracks."""
    smoothing: float
    """The weight that is left to earlier windows for each frame of hop."""


class Sound(NamedTuple):
    """These are measurements of each recent frame, taken from the audio itself."""

    power: Floats
    """This is a frame's power, as a share of the loudest sound's."""
    audible: Flags
    bleed_present: Flags
    bleed_alone: Flags


class Speech(NamedTuple):
    """A channel's recent frames. Column `i` is the frame `origin + i`."""

    origin: int
    means: Floats
    """`[tracks, frames]`: the average of the windows."""
    probability: Floats
    """`[tracks + 1, frames]`: at least the threshold where a track speaks, or 0. The last row is unclaimed sound."""
    voices: Indices
    """This counts the rows of `probability` that are not 0 in each frame."""


def new_windows(geometry: Geometry, schedule: Schedule, lag: int) -> Windows:
    """A live frame that waits over a second, its `lag`, is smoothed over as many more windows."""
    tracks, width = geometry.local_speakers, geometry.window_frames
    return Windows(
        scores=np.zeros((schedule.windows, tracks, width), np.float32),
        origins=np.full(schedule.windows, NO_WINDOW),
        taper=np.sin(np.pi * np.arange(1, width + 1) / (width + 1), dtype=np.float32),
        recency=np.linspace(0, 1, width, dtype=np.float32) ** (0 if schedule.whole_file else 3),
        orders=np.array(list(permutations(range(tracks)))),
        smoothing=SMOOTHING_PER_FRAME ** (1 if schedule.whole_file else 1 / max(lag * geometry.frame_s, 1)),
    )


def new_sound() -> Sound:
    return Sound(np.zeros(HISTORY_FRAMES, np.float32), *np.zeros((3, HISTORY_FRAMES), np.bool_))


@inner
def note_frames(history: Floats | Flags, end: int, values: Floats | Flags) -> None:
    """Note in a field of `Sound` the values of the frames that stop at `end`."""
    for index in range(len(values)):
        history[(end - len(values) + index) % HISTORY_FRAMES] = values[index]


@inner
def add_window(windows: Windows, scores: Floats, origin: int) -> None:
    """Take in `[local speakers, frames]` scores whose first column is the frame `origin`."""
    kept, (count, tracks, width) = windows.scores, windows.scores.shape
    order, moved = _best_order(windows, scores, origin), min(origin - windows.origins[-1], width)
    for index in range(count - 1):
        windows.origins[index] = windows.origins[index + 1]
        for track in range(tracks):
            for column in range(width):
                kept[index, track, column] = kept[index + 1, track, column]
    windows.origins[-1], smoothing = origin, np.float32(windows.smoothing**moved)
    for track in range(tracks):
        row, old, new = kept[-1, track], kept[-1, track, moved:], scores[order[track]]
        for column in range(width):
            row[column] = new[column] + smoothing * (old[column] - new[column]) if column < len(old) else new[column]


@inner
def _best_order(windows: Windows, scores: Floats, origin: int) -> Indices:
    """Match each track with the local speaker who agrees with it best on the frames that the windows share."""
    tracks, width = scores.shape
    agreement = np.zeros((tracks, tracks), np.float32)
    for index in range(len(windows.origins)):
        moved = min(origin - windows.origins[index], width)
        for track in range(tracks):
            for local in range(tracks):
                old, new, weights = windows.scores[index, track, moved:], scores[local], windows.recency[moved:]
                total = np.float32(0)
                for column in range(len(old)):
                    total += weights[column] * old[column] * new[column]
                agreement[track, local] += total
    best, best_total = 0, -1.0
    for index in range(len(windows.orders)):
        fit = 0.0
        for track in range(tracks):
            fit += agreement[track, windows.orders[index, track]]
        if fit > best_total:
            best, best_total = index, fit
    order: Indices = windows.orders[best]
    return order


@inner
def find_speech(windows: Windows, sound: Sound, origin: int, stop: int, threshold: float, split: bool) -> Speech:
    """Find when each track speaks, in the frames from `origin` to `stop`. Only `split` channels can have bleed."""
    means = _average(windows, origin, max(stop, origin))
    tracks, frames = means.shape
    probability = np.zeros((tracks + 1, frames), np.float32)
    # The sum of the tracks says how many speak. It stays high while the network doubts whose voice that is.
    total, higher, unclaimed = np.zeros(frames, np.float32), np.empty(frames, np.int32), probability[tracks]
    for track in range(tracks):
        for column in range(frames):
            total[column] += means[track, column]
    for track in range(tracks):
        higher[:] = 0
        for other in range(tracks):
            for column in range(frames):
                higher[column] += means[other, column] > means[track, column]
        for column in range(frames):
            left = total[column] - np.float32(higher[column])
            probability[track, column] = min(left, np.float32(1)) if left > threshold else 0
    for column in range(frames):
        if total[column] <= threshold and sound.audible[(origin + column) % HISTORY_FRAMES]:
            unclaimed[column] = threshold
    if split:
        _mask_bleed(probability, sound, origin)

    voices = np.zeros(frames, np.int64)
    _bridge_pauses(unclaimed, 2 * SHORTEST_FRAMES, threshold)
    for track in range(tracks):
        if _has_any(probability[track]):
            _bridge_pauses(probability[track], SHORTEST_FRAMES, threshold)
            _drop_short_runs(probability[track], SHORTEST_FRAMES)
            for column in range(frames):
                voices[column] += probability[track, column] > 0
    for column in range(frames):
        unclaimed[column] *= voices[column] == 0
    if _has_any(unclaimed):
        _drop_short_runs(unclaimed, UNCLAIMED_FRAMES)
        for column in range(frames):
            voices[column] += unclaimed[column] > 0
    return Speech(origin, means, probability, voices)


@inner
def _has_any(row: Floats) -> bool:
    """Most rows are silent, and this loop is far quicker than those that branch."""
    count = 0
    for column in range(len(row)):
        count += row[column] > 0
    return count > 0


@inner
def _average(windows: Windows, origin: int, stop: int) -> Floats:
    count, tracks, width = windows.scores.shape
    means, totals = np.zeros((tracks, stop - origin), np.float32), np.zeros(stop - origin, np.float32)
    for index in range(count):
        at = windows.origins[index]
        first, last = max(origin, at), min(stop, at + width)
        if first < last:
            taper, total = windows.taper[first - at : last - at], totals[first - origin :]
            for column in range(len(taper)):
                total[column] += taper[column]
            for track in range(tracks):
                mean, scores = means[track, first - origin :], windows.scores[index, track, first - at :]
                for column in range(len(taper)):
                    mean[column] += taper[column] * scores[column]
    for track in range(tracks):
        for column in range(len(totals)):
            means[track, column] /= max(totals[column], np.float32(1e-9))
    return means


@inner
def _mask_bleed(probability: Floats, sound: Sound, origin: int) -> None:
    """Silence every track where there is only bleed.

    Where the channel has speech of its own over bleed, the network may find both voices. The levels cannot tell which
    is which there, so the track that is silenced is the one that has mostly been bleed.
    """
    tracks, frames = probability.shape
    balance = np.zeros(tracks, np.int64)  # It counts a track's frames of only bleed, less those without any.
    for column in range(frames):
        place = (origin + column) % HISTORY_FRAMES
        for track in range(tracks):
            if probability[track, column]:
                balance[track] += 1 if sound.bleed_alone[place] else 0 if sound.bleed_present[place] else -1
    for column in range(frames):
        place = (origin + column) % HISTORY_FRAMES
        if sound.bleed_present[place]:
            cleanest = -1
            for track in range(tracks - 1):
                if probability[track, column] and (cleanest < 0 or balance[track] < balance[cleanest]):
                    cleanest = track
            for track in range(tracks):
                if sound.bleed_alone[place] or (track != cleanest and balance[track] > 0):
                    probability[track, column] = 0
    for track in range(tracks):  # What is left of bleed at its edges is short, and lies wholly within it.
        start, free = 0, False
        for column in range(frames + 1):
            if column < frames and probability[track, column]:
                free |= not sound.bleed_present[(origin + column) % HISTORY_FRAMES]
                continue
            if column - start < UNCLAIMED_FRAMES and not free and balance[track] > 0:
                probability[track, start:column] = 0
            start, free = column + 1, False


@inner
def _bridge_pauses(row: Floats, longest: int, value: float) -> None:
    last = -longest - 2
    for column in range(len(row)):
        if row[column]:
            if column - last - 1 <= longest:
                for paused in range(last + 1, column):
                    row[paused] = value
            last = column


@inner
def _drop_short_runs(row: Floats, shortest: int) -> None:
    start = 0
    for column in range(len(row) + 1):
        if column == len(row) or not row[column]:
            if column - start < shortest:
                for short in range(start, column):
                    row[short] = 0
            start = column + 1
