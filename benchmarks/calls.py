"""Two-channel calls made of the bundled speech, with the ways in which one side gets into the other's channel."""

from typing import NamedTuple

import numpy as np
from scipy.signal import butter, fftconvolve, sosfilt

from tests.support import lines, speech

RATE = 16_000


class Leak(NamedTuple):
    """How a channel's sound arrives in the other. `room` is the power of the reverberation against the direct sound."""

    gain_db: float
    delay_s: float = 0.0
    room: float = 0.0
    loudspeaker: bool = False


CONDITIONS = {
    "no bleed": (None, None),
    "bleed -20 dB": (Leak(-20), Leak(-20)),
    "bleed -10 dB, room": (Leak(-10, 0.005, 1.0), Leak(-10, 0.005, 1.0)),
    "line echo -15 dB, 300 ms": (Leak(-15, 0.3), None),
    "loudspeaker -10 dB, 120 ms": (None, Leak(-10, 0.12, 0.5, loudspeaker=True)),
    "loudspeaker +3 dB, 200 ms": (None, Leak(3, 0.2, 0.5, loudspeaker=True)),
}
"""The leak of the first channel into the second, and of the second into the first."""


def call(sides, seed=0):
    """Return `[samples, channels]` and its turns as (speaker, start, end). `sides` has each channel's speakers.

    The sides take turns, a sentence each, and every third starts before the last has ended.
    """
    random = np.random.default_rng(seed)
    sentences = [[(name, *line[1:3]) for n in range(3) for name in side for line in lines(f"solo-{name}")[n : n + 1]]
                 for side in sides]  # fmt: skip
    order = sorted((n, channel) for channel, side in enumerate(sentences) for n in range(len(side)))
    audio, turns, at = np.zeros((120 * RATE, len(sides)), np.float32), [], 0.5
    for count, (n, channel) in enumerate(order, 1):
        name, start, end = sentences[channel][n]
        voice = speech(f"solo-{name}", start, end)
        audio[round(at * RATE) :][: len(voice), channel] += voice * 0.05 / voice.std()
        turns.append((name, at, at + len(voice) / RATE))
        at = turns[-1][2] + (random.uniform(0.1, 0.7) if count % 3 else -random.uniform(0.8, 1.6))
    return audio[: round((turns[-1][2] + 1) * RATE)], turns


def leaked(audio, leaks, seed=0):
    """The two channels of `audio` with `leaks` between them, and faint noise."""
    random = np.random.default_rng(seed)
    recorded = audio + random.normal(0, 2e-4, audio.shape)
    for origin, leak in enumerate(leaks):
        if leak:
            response = random.normal(size=RATE // 2) * 10 ** (-3 * np.arange(RATE // 2) / (0.4 * RATE))
            response *= np.sqrt(leak.room / np.square(response).sum())
            response[0] = 1
            sound = fftconvolve(audio[:, origin], np.pad(response, (round(leak.delay_s * RATE), 0)))[: len(audio)]
            if leak.loudspeaker:
                sound = np.tanh(4 * sosfilt(butter(2, (400, 5000), "band", fs=RATE, output="sos"), sound))
            recorded[:, 1 - origin] += sound * 10 ** (leak.gain_db / 20) * audio[:, origin].std() / sound.std()
    return recorded.astype(np.float32)
