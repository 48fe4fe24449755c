"""Cuts each track's speech into clips for the embedder, describes them, and says which clip each frame belongs to.

This needs no embedding, so the clips of many hops can go through the embedder together.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.diarization.constants import (
    CLIP_FRAMES,
    LEAST_CLIP_FRAMES,
    SHORTEST_FRAMES,
    STEADY_FRAMES,
    Schedule,
)
from streamseg.diarization.speech import HISTORY_FRAMES, Sound, Speech, Windows
from streamseg.jit import inner
from streamseg.models.diarizer import CLIP, CONTEXT_CLIPS, OLDEST_AGE_CLIPS, Clips
from streamseg.timebase import Floats, Geometry, Indices

RECENT_CLIPS = 48
"""A frame belongs to one of the newest clips. So many cover the longest latency."""
UTTERANCE_FRAMES = 240
"""An utterance is followed back this far."""
REACH_FRAMES = CLIP_FRAMES * 3 // 2
"""A clip reaches this far back for speech without overlap. Across more, the network may have swapped two voices."""
NO_CLIP = -1
_BLANK = np.zeros(1, CLIP)


class Recent(NamedTuple):
    """A channel's newest clips. Clip `n` is at `n % RECENT_CLIPS`."""

    clips: Clips
    others: Floats
    """`[clips, tracks]`: the share of a clip's new frames in which each other track spoke."""
    covered: Indices
    """For each track, this gives the frame at which its clips end."""
    shares: Floats
    """`[windows, tracks]`: how much of the newest clip each window gives to each track."""


def new_recent(geometry: Geometry, schedule: Schedule) -> Recent:
    tracks = geometry.local_speakers
    others, shares = (np.zeros((count, tracks), np.float32) for count in (RECENT_CLIPS, schedule.windows))
    return Recent(np.zeros(RECENT_CLIPS, CLIP), others, np.zeros(tracks + 1, np.int64), shares)


@inner
def longest_wait(schedule: Schedule) -> int:
    """The frames between two clips of a steady utterance, or of overlap."""
    return schedule.clip_step_frames * (1 if schedule.whole_file else 2)


@inner
def cut_clips(
    recent: Recent,
    count: int,
    speech: Speech,
    windows: Windows,
    sound: Sound,
    schedule: Schedule,
    span: tuple[int, int],
    cut: bool,
    clips: Clips,
    frames: Indices,
) -> int:
    """Cut the clips that are due in the frames of `span`, after the `count` so far, and return how many they are.

    They go into `clips`, and their frames into `frames`. After a `cut` no audio follows, so every utterance ends.
    """
    (first, horizon), found = span, 0
    while True:
        track, start, stop = -1, 0, 0
        for each in range(len(recent.covered)):
            begin = max(recent.covered[each], first, speech.origin) - speech.origin
            due_start, due_stop = _next_span(speech, each, begin, horizon - speech.origin, schedule, cut)
            if due_stop and (track < 0 or due_stop < stop):
                track, start, stop = each, due_start, due_stop
        if track < 0:
            return found
        clips[found] = _BLANK[0]
        clip, place = clips[found], (count + found) % RECENT_CLIPS
        clip["number"], clip["track"], clip["whole_file"] = count + found, track, schedule.whole_file
        clip["start"], clip["stop"] = speech.origin + start, speech.origin + stop
        _choose_frames(clip, speech, frames[found])
        _describe(clip, speech, sound, frames[found], recent.others[place], cut)
        recent.clips[place], recent.covered[track] = clip, clip["stop"]
        _link(clip, recent, windows)
        found += 1


@inner
def _next_span(speech: Speech, track: int, start: int, horizon: int, schedule: Schedule, cut: bool) -> tuple[int, int]:
    """The columns from `start` on that the track's next clip adds. Both are 0 if none is due."""
    row = speech.probability[track]
    while start < horizon:
        if not row[start]:
            start += 1
            continue
        begin, end = _utterance(row, start)
        ended = cut or (end <= horizon and end < len(row))
        end, step = min(end, horizon), schedule.clip_step_frames
        if end - begin > STEADY_FRAMES or not _alone_frames(speech, track, start, end):
            step = longest_wait(schedule)
        needed = LEAST_CLIP_FRAMES if start == begin and not schedule.whole_file else step
        if end - start >= (SHORTEST_FRAMES if ended else needed):
            return start, (end if end - start < step + LEAST_CLIP_FRAMES else start + step)
        start = end
    return 0, 0


@inner
def _utterance(row: Floats, column: int) -> tuple[int, int]:
    """The run of speech that holds a column."""
    begin = end = column
    while begin > max(column - UTTERANCE_FRAMES, 0) and row[begin - 1]:
        begin -= 1
    while end < len(row) and row[end]:
        end += 1
    return begin, end


@inner
def _alone_frames(speech: Speech, track: int, start: int, stop: int) -> int:
    """Count the columns in which no other track speaks."""
    count = 0
    for column in range(start, stop):
        count += _is_alone(speech, track, column)
    return count


@inner
def _is_alone(speech: Speech, track: int, column: int) -> bool:
    alone: bool = speech.voices[column] == (speech.probability[track, column] > 0)
    return alone


@inner
def _choose_frames(clip: Any, speech: Speech, frames: Indices) -> None:
    """Fill `frames` with the utterance up to the clip's stop, without overlap if enough is left. Too few repeat."""
    track, start, stop = clip["track"], clip["start"] - speech.origin, clip["stop"] - speech.origin
    begin, end = _utterance(speech.probability[track], stop - 1)
    first, last = max(begin, stop - REACH_FRAMES), min(end, start + CLIP_FRAMES)
    alone = _alone_frames(speech, track, first, stop)
    clean = alone >= LEAST_CLIP_FRAMES and _alone_frames(speech, track, start, stop) > 0
    usable = alone if clean else stop - first
    count, skipped = 0, max(usable - CLIP_FRAMES, 0)
    for column in range(first, max(last, stop)):
        if count < CLIP_FRAMES and (not clean or _is_alone(speech, track, column)):
            if skipped:
                skipped -= 1
            else:
                frames[count], count = speech.origin + column, count + 1
    for index in range(count, CLIP_FRAMES):
        frames[index] = frames[index - count]
    clip["frames"], clip["elapsed"] = count, stop - begin


@inner
def _describe(clip: Any, speech: Speech, sound: Sound, frames: Indices, others: Floats, cut: bool) -> None:
    """Set the features that `CLIP_FEATURES` explains."""
    track, start, stop = clip["track"], clip["start"] - speech.origin, clip["stop"] - speech.origin
    probability, tracks, count = speech.probability, len(speech.means), clip["frames"]
    clip["length"], clip["span"] = count / CLIP_FRAMES, (stop - start) / CLIP_FRAMES
    clip["utterance"] = math.log1p(clip["elapsed"] / CLIP_FRAMES)
    clip["ended"] = cut if stop == probability.shape[1] else not probability[track, stop]
    clip["span_overlap"] = 1 - _alone_frames(speech, track, start, stop) / (stop - start)
    clip["unclaimed"] = track == tracks
    clip["age"] = math.log1p(min(clip["number"], OLDEST_AGE_CLIPS)) / math.log1p(OLDEST_AGE_CLIPS)

    begin = quiet_from = stop - clip["elapsed"]
    while quiet_from > max(begin - CLIP_FRAMES, 0) and _is_alone(speech, tracks, quiet_from - 1):
        quiet_from -= 1
    clip["pause"] = (begin - quiet_from) / CLIP_FRAMES

    spoken = clarity = power = 0.0
    overlapped = 0
    for frame in frames[:count]:
        column, total = frame - speech.origin, 0.0
        for each in range(tracks):
            total += speech.means[each, column]
        spoken, overlapped = spoken + min(total, 1), overlapped + (not _is_alone(speech, track, column))
        clarity += 2 * speech.means[track, column] - total if track < tracks else 0
        power += sound.power[frame % HISTORY_FRAMES]
    clip["speech"], clip["clarity"], clip["overlap"] = spoken / count, clarity / count, overlapped / count
    clip["quietness"] = -math.log10(max(power / count, 1e-6))
    for other in range(tracks):
        shared = 0
        for column in range(start, stop):
            shared += other != track and probability[other, column] > 0
        others[other] = shared / (stop - start)


@inner
def _link(clip: Any, recent: Recent, windows: Windows) -> None:
    """Note how surely the windows have a clip on the same track as each earlier one, and on another."""
    (count, tracks, width), place = windows.scores.shape, clip["number"] % RECENT_CLIPS
    for back in range(min(CONTEXT_CLIPS, clip["number"] + 1)):
        earlier_place = (clip["number"] - back) % RECENT_CLIPS
        earlier, same, both, seen = recent.clips[earlier_place], 0.0, 0.0, 0
        for index in range(count):
            origin = windows.origins[index]
            if min(clip["start"], earlier["start"]) < origin or max(clip["stop"], earlier["stop"]) > origin + width:
                continue
            ours = theirs = 0.0
            for track in range(tracks):
                if not back:
                    recent.shares[index, track] = _track_share(recent, place, windows, index, track)
                own, other = recent.shares[index, track], _track_share(recent, earlier_place, windows, index, track)
                same, ours, theirs = same + own * other, ours + own, theirs + other
            both, seen = both + ours * theirs, seen + 1
        if seen:
            clip["links"][back, 0] = int(255 * min(same / seen, 1) + 0.5)
            clip["links"][back, 1] = int(255 * min(max(both - same, 0) / seen, 1) + 0.5)


@inner
def _track_share(recent: Recent, place: int, windows: Windows, index: int, track: int) -> float:
    """Return the share of a clip that a window gives to a track, less what others said at the same time."""
    clip, score = recent.clips[place], np.float32(0)
    first, frames = clip["start"] - windows.origins[index], clip["stop"] - clip["start"]
    for column in range(frames):
        score += windows.scores[index, track, np.uint64(first + column)]
    share: float = max(score / frames - recent.others[place, track], 0)
    return share


@inner
def nearest_clips(
    recent: Recent, count: int, speech: Speech, start: int, numbers: NDArray[np.int32], probability: Floats
) -> None:
    """Fill in `[frames, tracks]` from the frame `start` on: the number of its clip or `NO_CLIP`, and its probability.

    That is the nearest clip, where one on another track counts as a whole clip further away. Unclaimed sound only
    belongs to clips of unclaimed sound that are close to it, and speech only to the other clips.
    """
    frames, tracks = numbers.shape
    distances = np.empty(frames, np.int64)
    for track in range(tracks):
        unclaimed, furthest = track == tracks - 1, 0
        for frame in range(frames):
            numbers[frame, track] = NO_CLIP
            probability[frame, track] = speech.probability[track, start + frame - speech.origin]
            distances[frame] = (CLIP_FRAMES // 2 + 1 if unclaimed else 1 << 60) * (probability[frame, track] > 0)
            furthest = max(furthest, distances[frame])
        for number in range(count - 1, max(count - RECENT_CLIPS, 0) - 1, -1):
            clip = recent.clips[number % RECENT_CLIPS]
            first, last = clip["start"] - start, clip["stop"] - 1 - start
            if max(-last, 0) >= furthest or (clip["track"] == tracks - 1) != unclaimed:
                continue
            extra, furthest = CLIP_FRAMES * (_current_track(clip, speech) != track), 0
            for frame in range(frames):
                distance = max(first - frame, frame - last, 0) + extra
                if distance < distances[frame]:
                    distances[frame], numbers[frame, track] = distance, number
                furthest = max(furthest, distances[frame])


@inner
def _current_track(clip: Any, speech: Speech) -> int:
    """A clip's own track, unless later windows have moved its speech to another."""
    own: int = clip["track"]
    middle = (clip["start"] + clip["stop"]) // 2 - speech.origin
    if middle >= 0 and own < len(speech.means) and not speech.probability[own, middle]:
        for track in range(len(speech.means)):
            if speech.probability[track, middle]:
                return track
    return own
