"""Decides how much of a window the CPU computes: all of it, its newest frames, or nothing.

The choice rests on the stream's audio alone, never on the network's output, so a call's work is known before it starts.
"""

from typing import NamedTuple

import numpy as np

from streamseg.backends.base import Window
from streamseg.backends.cpu.sinc import Level
from streamseg.timebase import FRAME_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES, Floats

WHOLE_EVERY_SAMPLES = 120 * FRAME_SAMPLES
LONGEST_MOVE_SAMPLES = 60 * FRAME_SAMPLES
"""A window that has moved further is computed whole, as are those of the whole-file schedule."""
MOST_GAIN = 2.0
"""A window whose variance has grown by more no longer fits the normalisation of the last whole one."""

BLOCK_SAMPLES, BLOCKS = 2048, 16
BAND_EDGES_HZ = np.array([100, 450, 900, 1800, 3600, 7200])
STEADY = 2.0
"""Noise is steady if, for two seconds, no block has had this many times the usual power of any band."""


class Anchor(NamedTuple):
    """The last whole window, whose normalisation the partial windows after it keep."""

    end: int
    level: Level


class Plan(NamedTuple):
    """A plan says what to compute for a window."""

    window: Window
    whole: bool
    moved_frames: int
    """Unless the window is `whole`, it lies this many frames after the one before."""
    anchor: Anchor | None
    """This is None if nothing needs computing, because the audio is steady noise or zeros."""


def whole(window: Window, audio: Floats) -> Plan:
    return Plan(window, True, 0, Anchor(window.end, Level.of(audio)) if audio.any() else None)


def follow(last: Plan, window: Window, audio: Floats) -> Plan:
    """Plan the least work that will do for the `window` after the `last` one. `audio` holds its samples."""
    moved = window.end - last.window.end
    unbroken = window.start == max(last.window.start, window.end - WINDOW_SAMPLES)
    if not (unbroken and 0 < moved <= LONGEST_MOVE_SAMPLES and moved % FRAME_SAMPLES == 0):
        return whole(window, audio)
    if is_steady(audio):
        return Plan(window, False, moved // FRAME_SAMPLES, None)
    if last.anchor and window.end - last.anchor.end < WHOLE_EVERY_SAMPLES:
        then, now = last.anchor.level, Level.of(audio)
        if now.variance + (now.mean - then.mean) ** 2 <= MOST_GAIN * then.variance:
            return Plan(window, False, moved // FRAME_SAMPLES, last.anchor)
    return whole(window, audio)


def is_steady(audio: Floats) -> bool:
    """Tell whether the newest audio is only a room's hiss or hum. Speech rises and falls, however faint it is."""
    # Taking differences keeps rumble from leaking into the higher bands.
    blocks = np.diff(audio[-BLOCKS * BLOCK_SAMPLES - 1 :]).reshape(BLOCKS, -1)
    energies = np.sort(np.vecdot(blocks, blocks))
    if energies[-1] > 2 * STEADY * energies[BLOCKS // 2]:  # This settles most speech without a spectrum.
        return False
    power = np.abs(np.fft.rfft(blocks)) ** 2
    bands = np.add.reduceat(power, BAND_EDGES_HZ * BLOCK_SAMPLES // SAMPLE_RATE, axis=1)[:, :-1]
    bands.sort(axis=0)
    return bool((bands[-1] <= STEADY * bands[BLOCKS // 2]).all())
