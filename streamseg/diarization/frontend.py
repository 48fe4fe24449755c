"""The half of a stream's work that does not depend on who is who: from hops of audio to observations."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamseg.backends.base import Window, Write
from streamseg.diarization.base import Hop
from streamseg.diarization.bleed import Bleed
from streamseg.diarization.clips import UTTERANCE_FRAMES, Recent, cut_clips, longest_wait, nearest_clips, new_recent
from streamseg.diarization.constants import (
    CLIP_FRAMES,
    LIVE,
    SHORTEST_FRAMES,
    WHOLE_FILE,
    WHOLE_FILE_HOP_FRAMES,
    Schedule,
)
from streamseg.diarization.gain import Meter, apply_gain, new_meter
from streamseg.diarization.observations import ROW, Observations, Records
from streamseg.diarization.speech import (
    NO_WINDOW,
    Sound,
    Windows,
    add_window,
    find_speech,
    new_sound,
    new_windows,
    note_frames,
)
from streamseg.diarization.table import Table
from streamseg.jit import compiled, inner
from streamseg.models.diarizer import CLIP
from streamseg.options import StreamOptions
from streamseg.timebase import Flags, Floats, Geometry, Indices

_JOB = np.dtype(
    [(name, np.int64) for name in ("slot", "ring", "channel", "offset", "samples", "start", "end", "cut", "silent")]
)
"""A job is one channel of one hop. Its `samples` are at `offset` in the batch's audio, and the rest is as in `Hop`."""
_PROGRESS = np.dtype([(name, np.int64) for name in ("first", "horizon", "decided", "clips")])
"""The `first` frame since the last cut, the frames up to which clips are cut and frames are final, and a count."""
_NO_BLEED = np.zeros((2, 0), np.bool_)


class _Channel(NamedTuple):
    schedule: Schedule
    lag: int
    """Final frames are this far behind a window's end."""
    bleed_frames: int
    """This many frames before a hop are searched for bleed again. It is 0 for a mono stream."""
    progress: Records
    meter: Meter
    sound: Sound
    windows: Windows
    recent: Recent


class Frontend(NamedTuple):
    """One stream's part of `Frontends`."""

    rings: Sequence[int]
    """The backend's ring for each channel."""
    slots: Sequence[int]
    bleed: Bleed | None
    bleed_frames: int


Shares: TypeAlias = Sequence[tuple[Frontend, Sequence[Hop]]]
"""The hops of each stream in a batch. There is at least one, and they follow on without a hole."""


class Prepared(NamedTuple):
    """A batch after the gain: what the backend must score, and what `observe` needs besides the scores."""

    writes: list[Write]
    windows: list[Window]
    jobs: Records
    levels: tuple[Floats, Flags]
    bleed: Flags


def whole_file_options(geometry: Geometry) -> StreamOptions:
    """Return the whole-file schedule's options.

    A frame is final once it has left the window and its clip has been cut.
    """
    hop = min(WHOLE_FILE_HOP_FRAMES, geometry.window_frames // 2)
    return StreamOptions(hop, geometry.window_frames + geometry.blind_frames + CLIP_FRAMES)


class Frontends:
    """A batch is first given to `prepare`, and then to `observe`, once its windows have been scored."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._table = Table(self._new_channel(LIVE, 0, 0))

    def add(self, options: StreamOptions | None, rings: Sequence[int]) -> Frontend:
        """Add a stream. Without `options`, it gets the whole-file schedule."""
        schedule, options = (LIVE, options) if options else (WHOLE_FILE, whole_file_options(self._geometry))
        bleed = Bleed(len(rings), self._geometry) if len(rings) > 1 else None
        lag = options.latency_frames - options.hop_frames
        bleed_frames = min(lag, self._geometry.window_frames - options.hop_frames) + CLIP_FRAMES if bleed else 0
        slots = [self._table.add(self._new_channel(schedule, lag, bleed_frames)) for _ in rings]
        return Frontend(rings, slots, bleed, bleed_frames)

    def remove(self, frontend: Frontend) -> None:
        for slot in frontend.slots:
            self._table.remove(slot)

    def prepare(self, shares: Shares) -> Prepared:
        chunks: list[Any] = []
        windows, bleeds, fields, spans = [], [_NO_BLEED], list[int](), list[int]()
        size, first = self._geometry.frame_samples, 0
        for (rings, slots, bleed, bleed_frames), hops in shares:
            begin = hops[0].position
            length = hops[-1].position + len(hops[-1].samples) - begin
            for position, samples, start, end, silent, _, last_sample in hops:
                offset, count, cut = first + position - begin, len(samples), last_sample is not None
                for channel, ring in enumerate(rings):
                    fields += slots[channel], ring, channel, offset, count, start, end, cut, silent
                    offset += length
                    if not silent:
                        windows.append(Window(ring, start, end * size))
                if bleed:
                    bleed.add(samples, position)
                    stop = end - self._geometry.blind_frames
                    bleeds.extend(np.stack(bleed.find(position // size - bleed_frames, stop), axis=1))
            for channel, ring in enumerate(rings):
                for hop in hops:
                    chunks.append(np.ascontiguousarray(hop.samples[:, channel] if bleed else hop.samples, np.float32))
                spans += ring, begin, first, (first := first + length)
        # NumPy would give up the interpreter lock for each chunk, and getting it back costs more than the copy.
        audio, each = np.frombuffer(bytearray().join(chunks), np.float32), iter(spans)
        writes = [Write(ring, at, audio[start:stop]) for ring, at, start, stop in zip(*[each] * 4, strict=True)]
        jobs = np.array(fields, np.int64).view(_JOB)
        levels = _apply_gains(self._table.states, jobs, audio, size)
        return Prepared(writes, windows, jobs, levels, np.concatenate(bleeds, axis=1))

    def observe(self, prepared: Prepared, scores: Floats) -> tuple[Observations, Indices, Indices]:
        """Return observations without embeddings, each new clip's ring, and its frames as `[clips, CLIP_FRAMES]`."""
        jobs = prepared.jobs
        rows, numbers, probability, clips, frames = _observe(
            self._table.states, jobs, *prepared.levels, prepared.bleed, scores, self._geometry
        )
        # These are parts of far larger arrays, which must not be kept.
        kept = numbers.copy(), probability.copy(), clips.copy(), np.zeros((len(clips), 0), np.float32)
        return Observations(rows, *kept), jobs["ring"].repeat(rows["clips"]), frames

    def _new_channel(self, schedule: Schedule, lag: int, bleed_frames: int) -> _Channel:
        windows, recent = new_windows(self._geometry, schedule, lag), new_recent(self._geometry, schedule)
        return _Channel(schedule, lag, bleed_frames, np.zeros(1, _PROGRESS), new_meter(), new_sound(), windows, recent)


@inner
def _frames_in(samples: int, frame_samples: int) -> int:
    return -(-samples // frame_samples)


@compiled
def _apply_gains(channels: Sequence[_Channel], jobs: Records, audio: Floats, size: int) -> tuple[Floats, Flags]:
    """Raise `audio` in place. Returns the levels of the frames, job after job."""
    most = len(audio) // size + len(jobs)
    power, audible, first = np.ones(most, np.float32), np.zeros(most, np.bool_), 0
    for job in jobs:
        samples = audio[job["offset"] : job["offset"] + job["samples"]]
        stop = first + _frames_in(len(samples), size)
        apply_gain(channels[job["slot"]].meter, samples, size, power[first:stop], audible[first:stop])
        first = stop
    return power, audible


@compiled
def _observe(
    channels: Sequence[_Channel],
    jobs: Records,
    power: Floats,
    audible: Flags,
    bleed: Flags,
    scores: Floats,
    geometry: Geometry,
) -> tuple[Records, Any, Floats, Records, Indices]:
    """The arrays of `Observations`, with the frames of each clip in place of its embedding."""
    tracks, most_frames, most_clips = geometry.local_speakers + 1, 0, 0
    for job in jobs:
        frames = _frames_in(job["samples"], geometry.frame_samples) + channels[job["slot"]].lag
        most_frames, most_clips = most_frames + frames, most_clips + tracks * (frames + CLIP_FRAMES) // SHORTEST_FRAMES
    rows, silence = np.empty(len(jobs), ROW), np.zeros((geometry.local_speakers, geometry.window_frames), np.float32)
    numbers, probability = np.empty((most_frames, tracks), np.int32), np.empty((most_frames, tracks), np.float32)
    clips, clip_frames = np.empty(most_clips, CLIP), np.empty((most_clips, CLIP_FRAMES), np.int64)

    level = bleed_at = window = frame = clip = 0
    for index in range(len(jobs)):
        job, row, channel = jobs[index], rows[index], channels[jobs[index]["slot"]]
        sound, new = channel.sound, _frames_in(job["samples"], geometry.frame_samples)
        note_frames(sound.power, job["end"], power[level : level + new])
        note_frames(sound.audible, job["end"], audible[level : level + new])
        level += new
        if channel.bleed_frames:
            stop = bleed_at + channel.bleed_frames + new - geometry.blind_frames
            note_frames(sound.bleed_present, job["end"] - geometry.blind_frames, bleed[0, bleed_at:stop])
            note_frames(sound.bleed_alone, job["end"] - geometry.blind_frames, bleed[1, bleed_at:stop])
            bleed_at = stop
        own_scores = silence if job["silent"] else scores[window]
        window += not job["silent"]

        row["channel"], row["cut"], row["first_frame"], row["first_clip"] = job["channel"], job["cut"], frame, clip
        found = numbers[frame:], probability[frame:], clips[clip:], clip_frames[clip:]
        _observe_hop(channel, job, own_scores, geometry, row, found)
        frame, clip = frame + row["frames"], clip + row["clips"]
    return rows, numbers[:frame], probability[:frame], clips[:clip], clip_frames[:clip]


@inner
def _observe_hop(channel: _Channel, job: Any, scores: Floats, geometry: Geometry, row: Any, found: Any) -> None:
    """Fill in one channel's `row`, and the beginnings of the `found` arrays."""
    schedule, windows, sound, recent = channel.schedule, channel.windows, channel.sound, channel.recent
    progress, end, cut = channel.progress[0], job["end"], job["cut"] > 0
    if end * geometry.frame_samples - job["samples"] == job["start"]:  # The window holds no earlier audio.
        progress["first"] = progress["horizon"] = progress["decided"] = _frames_in(job["start"], geometry.frame_samples)
        windows.origins[:] = NO_WINDOW

    newest, start = end - geometry.blind_frames, progress["decided"]
    horizon = end - channel.lag + CLIP_FRAMES if schedule.whole_file and not cut else newest
    oldest = max(progress["horizon"] - longest_wait(schedule) - SHORTEST_FRAMES, progress["first"])
    origin = max(min(oldest - UTTERANCE_FRAMES, start - CLIP_FRAMES), progress["first"])
    progress["decided"] = max(newest if cut else end - channel.lag, start)
    progress["horizon"] = max(horizon, progress["horizon"])
    row["start"], row["final"] = start, progress["decided"] - start
    row["frames"] = row["final"] if schedule.whole_file else max(newest - start, 0)

    numbers, probability, clips, clip_frames = found
    add_window(windows, scores, newest - geometry.window_frames + schedule.early_frames)
    speech = find_speech(windows, sound, origin, newest, schedule.speech, channel.bleed_frames > 0)
    span = oldest, horizon
    row["clips"] = cut_clips(recent, progress["clips"], speech, windows, sound, schedule, span, cut, clips, clip_frames)
    progress["clips"] += row["clips"]
    nearest_clips(recent, progress["clips"], speech, start, numbers[: row["frames"]], probability[: row["frames"]])
