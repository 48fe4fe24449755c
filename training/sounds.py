"""Sounds that are nobody's speech, for simulated conversations. `noises` is one long recording of such sounds."""

import numpy as np
import torch

from training import effects
from training.effects import RATE


def add_breaths_and_knocks(random, noises, bus):
    """Half of the conversations get short sounds here and there: excerpts of the recorded noises, and shaped hiss."""
    if random.random() < 0.5:
        return
    count, size = 32, 2 * RATE
    like, times = bus[:count, None], torch.linspace(0, 2, size, device=bus.device)
    recorded = noises[effects.uniform(like, 0, len(noises) - size).long() + torch.arange(size, device=bus.device)]
    sounds = torch.where(effects.chance(like, 0.5), 0.05 * _hiss(like, size), recorded)
    sounds = sounds * (torch.pi * (times / effects.uniform(like, 0.3, 2)).clamp(max=1)).sin()
    sounds = sounds * 10 ** (effects.uniform(like, -26, -2) / 20)
    for sound in sounds[: round(random.uniform(0.2, 1) * min(count, len(bus) / RATE / 5))]:
        bus[random.integers(len(bus) - size) :][:size] += sound


def interlude_sound(random, noises):
    """Return some seconds of recorded noise, of bursts or of music."""
    times = torch.arange(round(random.uniform(4, 14) * RATE), device=noises.device) / RATE
    if random.random() < 0.25:
        return noises[random.integers(len(noises) - len(times)) :][: len(times)] * random.uniform(0.4, 1.5)
    sound = _bursts(random, times) if random.random() < 0.35 else _music(random, times)
    return sound / sound.std() * random.uniform(0.02, 0.12)


def _hiss(like, size):
    """Return noise of unit power with three broad peaks, for each row of `like`."""
    hertz = torch.fft.rfftfreq(size, 1 / RATE, device=like.device)
    peaks = sum(
        (-(((hertz - effects.uniform(like, 200, 3500)) / effects.uniform(like, 150, 1500)) ** 2)).exp()
        for _ in range(3)
    )
    hiss = torch.fft.irfft(torch.fft.rfft(torch.randn(len(like), size, device=like.device)) * peaks)
    return hiss / hiss.std(1, keepdim=True)


def _bursts(random, times):
    """Return hiss that starts sharply and dies away again and again, as in coughing, clapping or hammering."""
    every_s = random.uniform(0.25, 1.2)
    envelope = (-(times % every_s) / (every_s * random.uniform(0.05, 0.3))).exp()
    return _hiss(times[:1], 16 * RATE)[0, : len(times)] * envelope


def _music(random, times):
    harmonics, sound = torch.arange(1, 25, device=times.device)[:, None], torch.zeros_like(times)
    for _ in range(random.integers(1, 4)):  # instruments
        beat_s, base = random.uniform(0.15, 1.2) if random.random() < 0.85 else 3, random.uniform(90, 500)
        notes = torch.tensor(base * 2 ** (random.integers(0, 13, 100) / 12), device=times.device)
        hertz = notes[(times / beat_s).long()] * (1 + random.choice([0, 0.004, 0.02]) * torch.sin(35 * times))
        weights = harmonics ** -(random.uniform(0.7, 2.6) ** 2) * (0.3 + torch.rand(24, 1, device=times.device))
        weights = weights * (harmonics * hertz < random.uniform(1500, 7000))
        tone = (weights * torch.sin(harmonics * (2 * np.pi * hertz / RATE).cumsum(0))).sum(0).float()
        since = times % beat_s
        shape = (since / random.uniform(0.003, 0.06)).clamp(max=1) * ((beat_s - since) / 0.04).clamp(max=1)
        sound += tone * shape * (-since * random.uniform(0, 6 / max(beat_s, 1) ** 2)).exp()
    return sound
