"""Follows the level of a channel, and raises quiet speech before the networks get it."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamseg.diarization.constants import (
    AUDIBLE_DB,
    FAINT_STREAM_DB,
    MOST_TALKER_GAIN_DB,
    NOISE_MARGIN_DB,
    QUIET_TALKER_DB,
)
from streamseg.jit import inner
from streamseg.timebase import SAMPLE_RATE, Flags, Floats

# The meter's ballistics, in dB a second: a syllable's decay, a room's change of noise, and a minute's memory.
ENVELOPE_FALL, FLOOR_RISE, LOUDEST_FALL = 30.0, 3.0, 0.25
SMOOTHED_FRAMES = 4
QUIET_ROOM_DB = -60.0
SILENT_POWER = 1e-14

Meter: TypeAlias = NDArray[np.float64]
"""The smoothed power, and then the envelope, the noise floor and the loudest sound in dBFS."""


def new_meter() -> Meter:
    return np.array([0.0, -np.inf, np.inf, -np.inf])


@inner
def apply_gain(meter: Meter, samples: Floats, frame_samples: int, powers: Floats, audible: Flags) -> None:
    """Raise `samples` in place. They end with a frame, and the result does not depend on how they are divided.

    For each frame that is not digital silence, it notes the power as a share of the loudest sound's, and whether the
    frame was audible.
    """
    count, frame_s = len(audible), frame_samples / SAMPLE_RATE
    smoothed, envelope, floor, loudest = meter[0], meter[1], meter[2], meter[3]
    for index in range(count):
        stop = len(samples) - (count - 1 - index) * frame_samples
        frame = samples[max(stop - frame_samples, 0) : stop]
        power = _variance(frame)
        if power < SILENT_POWER:
            continue
        smoothed = smoothed + (power - smoothed) / SMOOTHED_FRAMES if smoothed else power
        level = 10 * math.log10(smoothed)
        envelope = max(10 * math.log10(power), envelope - ENVELOPE_FALL * frame_s)
        floor = min(level, floor + FLOOR_RISE * frame_s)
        loudest = max(level, loudest - LOUDEST_FALL * frame_s)
        powers[index] = math.exp((level - loudest) * math.log(10) / 10)
        audible[index] = level > floor + AUDIBLE_DB[0] and level > loudest - AUDIBLE_DB[1]

        stream_db = min(FAINT_STREAM_DB - loudest, QUIET_ROOM_DB - floor)
        talker_db = min(loudest - QUIET_TALKER_DB - envelope, loudest - NOISE_MARGIN_DB - floor, MOST_TALKER_GAIN_DB)
        if stream_db > 0 or talker_db > 0:
            factor = np.float32(10 ** ((max(stream_db, 0) + max(talker_db, 0)) / 20))
            for place in range(len(frame)):
                frame[place] *= factor
    meter[0], meter[1], meter[2], meter[3] = smoothed, envelope, floor, loudest


@inner
def _variance(frame: Floats) -> float:
    total = squares = 0.0
    for place in range(len(frame)):
        sample = float(frame[place])
        total, squares = total + sample, squares + sample * sample
    return squares / len(frame) - (total / len(frame)) ** 2
