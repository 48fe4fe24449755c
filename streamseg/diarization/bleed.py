"""Tells a channel's own speech from what only bleeds into it from another channel. No I/O and no clock.

Where two channels carry the same sound, the louder and earlier one is its origin, and the other shows how late and how
loud that origin arrives there. From then on, a channel has speech of its own only where it is louder than that.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamseg.timebase import SAMPLE_RATE, Flags, Floats, Geometry, Indices

# Lengths are in frames of about 17 ms.
BAND_EDGES_HZ = (170, 350, 530, 760, 1060, 1480, 2000, 2800, 3900)
LONGEST_DELAY = 30
COMPARED = 32
"""Two channels are compared over this many frames at a time."""
COMPARE_EVERY = 8
SAME_SOUND = 0.6
"""The correlation of two spectrograms from which they count as one sound. Different people stay under it."""
EARLIER_DB = 12.0
"""Coming first by `CLEARLY_EARLIER` counts as this much louder: loudspeakers can be louder than what they are sent."""
CLEARLY_EARLIER = 3
TIE_DB = 1.5
"""If two channels are this close in level, the first is taken for the origin."""
PROVEN, MOST_PROOF = 8, 20
"""Two people sound alike by chance now and then, so a leak must be seen this often, with one delay, to count."""
UNPROVEN_REACH = 60
"""A leak that is not yet proven counts only within this many frames of where it was seen."""
GONE = 0.1
"""A channel with less than this share of the expected bleed is proof against a leak: headphones have been put on."""
MEMORY = 0.95
"""Each new measurement of a leak keeps this share of the earlier ones."""
MARGIN = 3.0
"""A channel's own speech has this many times the power that bleed and noise explain."""
OWN_SHARE = 0.2
"""This share of a channel's power, within `NEARBY` frames, must be above that margin."""
NEARBY = 8
ECHO = 0.7
"""A room keeps this share of a sound's power after a frame, which is a loss of 60 dB in 0.65 s."""
PAUSE = 24
"""The network reports speech through pauses, so bleed counts as present this far around it."""
KEPT = 768
"""This history covers the longest latency, and all that is examined around a frame."""
_QUIET = 1e-10


class Masks(NamedTuple):
    """`[channels, frames]`: where another channel bleeds into a channel, and where the channel holds nothing else."""

    present: Flags
    alone: Flags


class Bleed:
    """Give it a stream's audio in order with `add`, and ask about recent frames with `find`.

    The first bleed of a stream is recognised once about half a second of it has been added.
    """

    def __init__(self, channels: int, geometry: Geometry) -> None:
        self._size = geometry.frame_samples
        self._taper = np.hanning(self._size).astype(np.float32)
        self._edges = np.rint(np.array(BAND_EDGES_HZ) * self._size / SAMPLE_RATE).astype(int)
        bands, bins = len(self._edges) - 1, self._edges[-1] - self._edges[0]
        self._spectra = np.zeros((channels, COMPARED + LONGEST_DELAY, bins), np.float32)  # It holds magnitudes.
        self._power = np.zeros((channels, KEPT, bands), np.float32)
        self._end = 0  # This is the frame after the newest.
        self._since_gap = 0  # So many frames have come since the last gap.
        # These are indexed by the origin, and by the channel that it leaks into.
        self._delays, self._proof, self._first_seen, self._last_seen = np.zeros((4, channels, channels), int)
        self._sent, self._arrived = np.zeros((2, channels, channels, bands))

    def add(self, samples: Floats, position: int) -> None:
        """Take `[samples, channels]`, which begin at the sample `position` and end with a frame."""
        first, missing = divmod(position, self._size)
        if first != self._end:
            self._spectra[:], self._power[:], self._end, self._since_gap = 0, 0, first, 0
        frames = np.pad(samples.T, ((0, 0), (missing, 0))).reshape(samples.shape[1], -1, self._size)
        spectra = np.abs(np.fft.rfft(frames * self._taper)[..., self._edges[0] : self._edges[-1]], dtype=np.float32)
        while count := min(spectra.shape[1], COMPARE_EVERY - self._end % COMPARE_EVERY):
            new, spectra = spectra[:, :count], spectra[:, count:]
            power = np.add.reduceat(np.square(new), self._edges[:-1] - self._edges[0], axis=2)
            self._spectra = np.concatenate([self._spectra[:, count:], new], axis=1)
            self._power = np.concatenate([self._power[:, count:], power], axis=1)
            self._end, self._since_gap = self._end + count, self._since_gap + count
            if not self._end % COMPARE_EVERY:
                self._compare()

    def find(self, first: int, end: int) -> Masks:
        """The bleed in the frames from `first` to `end`, with all that is known by now."""
        origins, channels = self._proof.nonzero()  # Each leak is one pair.
        if not len(origins) or first == end:
            return Masks(*np.zeros((2, len(self._power), end - first), bool))
        frames = np.arange(first - PAUSE, end + PAUSE) - self._end + KEPT
        power, noise = self._power[:, frames.clip(0, KEPT - 1)], self._noise()
        sent = self._with_echo(np.arange(frames[0] - LONGEST_DELAY, frames[-1] + LONGEST_DELAY + 1))
        places = LONGEST_DELAY - self._delays[origins, channels, None] + np.arange(len(frames))
        gains = self._arrived[origins, channels] / (self._sent[origins, channels] + _QUIET)
        expected = sent[origins[:, None], places] * gains[:, None]  # [leak, frame, band]
        expected *= self._is_confirmed(origins, channels, frames + self._end - KEPT)[..., None]
        into = np.eye(len(power))[:, channels]  # This sums the leaks into each channel.
        totals = _around(power.sum(axis=2), NEARBY) + _QUIET

        # Where each of two channels could be a copy of the other, only the likelier one is.
        explained = np.zeros((len(power), *totals.shape))
        explained[origins, channels] = _around(expected.sum(axis=2), NEARBY) / totals[channels]
        is_likelier = explained[origins, channels] > explained[channels, origins]
        bleed = np.tensordot(into, expected * is_likelier[..., None], 1)
        own = (power - MARGIN * (bleed + noise)).clip(min=0).sum(axis=2)
        alone = (_around((bleed > noise).sum(axis=2), PAUSE) > 0) & (_around(own, NEARBY) < OWN_SHARE * totals)
        audible = (expected > noise[channels]).sum(axis=2) * ~alone[origins]
        present = alone | (_around(into @ audible, NEARBY) > 0)
        return Masks(present[:, PAUSE:-PAUSE], alone[:, PAUSE:-PAUSE])

    def _compare(self) -> None:
        """Look for the newest sound of each channel in every other, up to the longest delay before."""
        count = len(self._spectra)
        if np.count_nonzero(self._spectra.any(axis=(1, 2))) < 2 and not self._proof.any():
            return
        # Evening out the frequencies keeps a loudspeaker's colour from mattering. The floor keeps noise from it.
        levels = np.sqrt(np.square(self._spectra).mean(axis=1, keepdims=True))
        even = np.sqrt(self._spectra / (levels + 0.1 * levels.max(axis=2, keepdims=True) + _QUIET))
        even -= even.mean(axis=2, keepdims=True)  # Else two people who start together would look alike.
        windows = sliding_window_view(even, COMPARED, axis=1)[:, ::-1]  # [channel, delay, bin, frame]
        shapes = (windows - windows.mean(axis=3, keepdims=True)).reshape(count, LONGEST_DELAY + 1, -1)
        shapes /= np.sqrt(np.einsum("cdn,cdn->cd", shapes, shapes))[..., None] + 1e-3
        similarity = shapes @ shapes[:, 0].T  # [earlier channel, delay, later channel]
        best, delays = similarity.max(axis=1), similarity.argmax(axis=1)
        one, other = np.triu(np.maximum(best, best.T) > SAME_SOUND, 1).nonzero()
        if len(one) or self._proof.any():
            recent = self._power[:, -COMPARED - LONGEST_DELAY :]
            sums = sliding_window_view(recent, COMPARED, axis=1).sum(axis=3)[:, ::-1]  # [channel, delay, band]
            self._doubt(sums)
            self._measure(sums, one, other, np.where(best >= best.T, delays, -delays.T)[one, other])

    def _doubt(self, sums: Floats) -> None:
        leaks = origins, channels = self._proof.nonzero()
        gains, delays = self._arrived[leaks] / (self._sent[leaks] + _QUIET), self._delays[leaks]
        expected = (sums[origins, delays.clip(min=0)] * gains).sum(axis=1)
        self._proof[leaks] -= sums[channels, (-delays).clip(min=0)].sum(axis=1) < GONE * expected

    def _measure(self, sums: Floats, one: Indices, other: Indices, delays: Indices) -> None:
        """Note a leak between pairs of channels, where `other` has the sound of `one` that many frames later."""
        first, second = sums[one, delays.clip(min=0)], sums[other, (-delays).clip(min=0)]
        louder_db = 10 * np.log10((first.sum(axis=1) + _QUIET) / (second.sum(axis=1) + _QUIET))
        swap = louder_db + EARLIER_DB * np.clip(delays / CLEARLY_EARLIER, -1, 1) < -TIE_DB
        origins, channels, delays = np.where(swap, [other, one, -delays], [one, other, delays])
        sent, arrived = np.where(swap[:, None], [second, first], [first, second])

        fits = (abs(delays - self._delays[origins, channels]) <= 2) & (self._proof[origins, channels] > 0)
        self._proof[origins[~fits], channels[~fits]] -= 3
        is_new = ~fits & (self._proof[origins, channels] < PROVEN)
        new, counts = (origins[is_new], channels[is_new]), fits | is_new
        self._proof[new], self._sent[new], self._arrived[new], self._first_seen[new] = 0, 0, 0, self._end
        leaks = origins[counts], channels[counts]
        self._delays[leaks], self._last_seen[leaks] = delays[counts], self._end
        self._proof[leaks] = np.minimum(self._proof[leaks] + 1, MOST_PROOF)
        self._sent[leaks] = MEMORY * self._sent[leaks] + sent[counts]
        self._arrived[leaks] = MEMORY * self._arrived[leaks] + arrived[counts]

    def _is_confirmed(self, origins: Indices, channels: Indices, frames: Indices) -> Flags:
        """Return whether each leak counts at each frame, as `[leaks, frames]`."""
        proof, first, last = (
            each[origins, channels, None] for each in (self._proof, self._first_seen, self._last_seen)
        )
        confirmed: Flags = (proof >= PROVEN) | ((first - UNPROVEN_REACH <= frames) & (frames < last + UNPROVEN_REACH))
        return confirmed

    def _with_echo(self, frames: Indices) -> Floats:
        """Return `[channels, frames, bands]`: the power that each channel can leak. A delay may be off by a frame."""
        power = np.max([self._power[:, (frames + shift).clip(0, KEPT - 1)] for shift in (-1, 0, 1)], axis=0)
        fading = ECHO ** np.arange(len(frames))[:, None]
        echoing: Floats = np.maximum.accumulate(power / fading, axis=1) * fading
        return echoing

    def _noise(self) -> Floats:
        """Return `[channels, 1, bands]`: the power at each channel's quietest."""
        channels, _, bands = self._power.shape
        recent = self._power[:, -max(self._since_gap // NEARBY, 1) * NEARBY :].reshape(channels, -1, NEARBY, bands)
        noise: Floats = 2 * recent.mean(axis=2).min(axis=1, keepdims=True) + _QUIET
        return noise


def _around(values: np.ndarray, reach: int) -> Floats:
    """Sum the values of `[rows, frames]` within `reach` frames of each frame."""
    frames = np.arange(values.shape[1])
    sums: Floats = values @ (abs(frames[:, None] - frames) <= reach).astype(float)
    return sums
