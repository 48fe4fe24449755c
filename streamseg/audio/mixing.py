"""Mixes channels to mono without losing the talk.

This does no I/O, and the result does not depend on how the input is cut.
"""

import math

import numpy as np

from streamseg.audio.items import Notice
from streamseg.timebase import Floats

MAX_SPLIT_CHANNELS = 32
OPPOSITE = -0.8
"""This is the correlation below which a channel is another one upside down, so that their sum would cancel."""
_BLOCK_S = 0.1
_BLOCK_SAMPLES = 400  # At most this many of a block's samples are examined.
_WINDOW_BLOCKS = 50
_TALK_RANGE, _STEADY_RANGE = 30.0, 10.0  # These are ratios of power between a channel's loud blocks and its quiet ones.
_AUDIBLE = 1e-7


def fit_channels(audio: Floats, count: int) -> Floats:
    """Return `[samples, count]`. Missing channels are silent, and further ones are added to the last."""
    audio = audio if audio.ndim == 2 else audio[:, None]
    if audio.shape[1] > count:
        return np.column_stack([audio[:, : count - 1], audio[:, count - 1 :].sum(axis=1)])
    return audio if audio.shape[1] == count else np.pad(audio, ((0, 0), (0, count - audio.shape[1])))


class Mixer:
    """The mixer averages the channels. It inverts one that opposed the loudest in the last tenth of a second."""

    def __init__(self, channels: int, rate: int) -> None:
        self._every = math.ceil(rate * _BLOCK_S / _BLOCK_SAMPLES)
        self._sampled = round(rate * _BLOCK_S / self._every)
        # These are a block's length, and how many of its samples have come.
        self._block, self._held = self._every * self._sampled, 0
        self._signs = np.ones(channels, np.float32)
        self._rest = np.zeros((0, channels), np.float32)
        self._powers = np.zeros((0, channels))
        self._warned = False

    def mix(self, audio: Floats) -> tuple[Floats, list[tuple[int, Notice]]]:
        """Return the mono of `[samples, channels]`, and any warning with the index of the sample that it follows."""
        held = self._held
        whole, self._held = divmod(held + len(audio), self._block)
        joined = np.concatenate([self._rest, audio[-held % self._every :: self._every]])
        blocks = joined[: whole * self._sampled].reshape(whole, self._sampled, audio.shape[1])
        self._rest, notices = joined[whole * self._sampled :], []
        signs = self._signs
        if whole:
            waves = np.ascontiguousarray(blocks.transpose(0, 2, 1), np.float64)
            waves -= waves.mean(axis=2, keepdims=True)
            powers = np.einsum("bcs,bcs->bc", waves, waves) / waves.shape[2]
            if (by_block := self._follow_signs(waves, powers)) is not None:
                signs = by_block[np.arange(held, held + len(audio)) // self._block]
            notices = [(blocks * self._block - held - 1, notice) for blocks, notice in self._find_masked(powers)]
        if signs.min() < 0:
            audio = audio * signs
        # One channel at a time: the order of a NumPy reduction, and so its rounding, may depend on the length.
        mono = audio[:, 0].copy()
        for channel in audio.T[1:]:
            mono += channel
        mono /= np.float32(audio.shape[1])
        return mono, notices

    def _follow_signs(self, waves: np.ndarray, powers: np.ndarray) -> Floats | None:
        """Return the signs in each of these blocks and in the next, or None if none is or was negative."""
        rows, loudest = np.arange(len(waves)), powers.argmax(axis=1)
        shared = np.einsum("bcs,bs->bc", waves, waves[rows, loudest]) / waves.shape[2]
        correlations = shared / (np.sqrt(powers * powers[rows, loudest, None]) + 1e-20)
        if self._signs.min() > 0 and correlations.min() >= OPPOSITE:
            return None
        signs = [self._signs]
        for channel, row in zip(loudest, correlations, strict=True):
            last = signs[-1]
            signs.append(np.where(abs(row) > -OPPOSITE, np.sign(row) * last[channel], last).astype(np.float32))
        self._signs = signs[-1]
        return np.array(signs)

    def _find_masked(self, powers: np.ndarray) -> list[tuple[int, Notice]]:
        """Return a channel that rises and falls as talk does, under a steady one such as hum, music or a time code."""
        if self._warned:
            return []
        before, powers = len(self._powers), np.concatenate([self._powers, powers])
        whole = len(powers) - len(powers) % _WINDOW_BLOCKS
        self._powers = powers[whole:]
        if not whole:
            return []
        ranked = np.sort(powers[:whole].reshape(-1, _WINDOW_BLOCKS, powers.shape[1]), axis=1)
        quiet, loud = ranked[:, 1], ranked[:, -_WINDOW_BLOCKS // 10]
        steady = np.where(loud < _STEADY_RANGE * quiet, ranked[:, _WINDOW_BLOCKS // 2], 0)
        drowned = (loud > np.maximum(_TALK_RANGE * quiet, _AUDIBLE)) & (loud < 3 * steady.sum(axis=1, keepdims=True))
        for stretch, channel in np.argwhere(drowned)[:1].tolist():
            self._warned = True
            message = (
                f"A steady sound on channel {steady[stretch].argmax() + 1} drowns channel {channel + 1} in their mix. "
                f"If the talk is there, give --channel {channel + 1} or --split-channels. This is said only once."
            )
            return [((stretch + 1) * _WINDOW_BLOCKS - before, Notice("drowned", message))]
        return []
