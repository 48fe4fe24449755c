"""Changes to batches of audio, `[clips, samples]`, drawn at random for each clip: other voices, and other channels."""

import math

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len

RATE = 16_000
ROOM_SAMPLES = 9600


def uniform(like, least=0.0, most=1.0):
    """Draw one number for each clip."""
    return least + (most - least) * torch.rand(len(like), 1, device=like.device)


def chance(like, share):
    return uniform(like) < share


def at_speed(audio, speeds, samples):
    """The first `samples` of each clip when it is played at its speed, which moves pitch and formants together."""
    spectrum = torch.fft.rfft(audio)
    spectrum = spectrum * (torch.linspace(0, 1, spectrum.shape[1], device=audio.device) * speeds <= 1)
    fine = 4 * torch.fft.irfft(spectrum, 4 * audio.shape[1])
    return _interpolate(fine, 4 * speeds.double() * torch.arange(samples, device=audio.device))


def with_formants(audio, factors):
    """Move each clip's formants by a factor, and keep its pitch."""
    window = torch.hann_window(512, device=audio.device)
    spectra = torch.stft(audio, 512, 128, window=window, return_complex=True).transpose(1, 2)
    cepstra = torch.fft.irfft((spectra.abs() + 1e-4).log())
    cepstra[..., 26:-25] = 0
    envelopes = torch.fft.rfft(cepstra).real
    places = (torch.arange(257, device=audio.device) / factors)[:, None].expand_as(envelopes)
    gains = (_interpolate(envelopes, places) - envelopes).clamp(-3, 3).exp()
    return torch.istft((spectra * gains).transpose(1, 2), 512, 128, window=window, length=audio.shape[1])


def with_effort(audio, efforts):
    """A raised voice has more of the high frequencies, and a soft one less. An effort of 1 adds 6 dB an octave."""
    hertz = torch.fft.rfftfreq(audio.shape[1], 1 / RATE, device=audio.device)
    return torch.fft.irfft(torch.fft.rfft(audio) * (hertz.clamp(250, 3000) / 500) ** efforts)


def whispered(audio, size):
    """Replace the voicing with noise in the shape of each spectrum of `size` samples.

    The noise has little of the low frequencies.
    """
    window = torch.hann_window(size, device=audio.device)
    spectra = torch.stft(audio, size, size // 4, window=window, return_complex=True).abs()
    shapes = F.avg_pool1d(spectra.mT.square(), 2 * (size // 128) - 1, 1, size // 128 - 1).mT.sqrt()
    hertz = torch.fft.rfftfreq(size, 1 / RATE, device=audio.device)
    shapes = shapes * (1 + (uniform(audio, 250, 700) / (hertz + 1)) ** 4)[..., None] ** -0.5
    noise = torch.randn_like(shapes, dtype=torch.complex64)
    return torch.istft(shapes * noise, size, size // 4, window=window, length=audio.shape[1])


def convolved(audio, responses):
    """Convolve each clip with its impulse response. The result is `ROOM_SAMPLES` longer."""
    size = audio.shape[1] + ROOM_SAMPLES
    return torch.fft.irfft(torch.fft.rfft(audio, size) * torch.fft.rfft(responses, size))


def room_responses(like, share):
    """Make impulse responses, which give a room to `share` of the clips and a late echo to a few."""
    times = torch.arange(ROOM_SAMPLES, device=like.device) / RATE
    tail = torch.randn(len(like), ROOM_SAMPLES, device=like.device) * 10 ** (-3 * times / uniform(like, 0.15, 0.8))
    responses = F.normalize(tail * (times > 0.002)) * 10 ** (uniform(like, -15, 4) / 20) * chance(like, share)
    responses[:, 0] = 1
    delays = uniform(like, 400, 5000).long()
    return responses.scatter_add(1, delays, uniform(like, 0.2, 0.8) * chance(like, 0.03))


def through_channel(audio, responses, noises, telephone, quieter_db=0):
    """Pass audio through a room, a noisy microphone and, where `telephone` says so, a line. The result has unit power.

    `noises` is one long recording of sounds. All noise is `quieter_db` under its usual range.
    """
    count, samples = audio.shape
    size = next_fast_len(samples + ROOM_SAMPLES, real=True)
    size += size % 2
    hertz = torch.fft.rfftfreq(size, 1 / RATE, device=audio.device)
    audio = _unit(torch.fft.irfft(torch.fft.rfft(audio, size) * torch.fft.rfft(responses, size)))

    places = uniform(audio, 0, len(noises)).long() + torch.arange(size, device=audio.device)
    audio = audio + _unit(noises[places % len(noises)]) * 10 ** ((uniform(audio, -30, -8) - quieter_db) / 20) * chance(
        audio, 0.2
    )
    hiss = torch.randn(count, len(hertz), dtype=torch.complex64, device=audio.device)
    hiss = F.normalize(hiss * (1 + hertz / 200) ** -uniform(audio, 0, 1.3)) * size / math.sqrt(2)
    spectrum = torch.fft.rfft(audio) + hiss * 10 ** ((uniform(audio, -38, -8) - quieter_db) / 20) * chance(audio, 0.55)

    ripple = torch.randn(count, 1, 8, device=audio.device) * 0.45
    colour = F.interpolate(ripple, len(hertz), mode="linear")[:, 0].exp()
    lowest = torch.where(telephone, uniform(audio, 80, 380), uniform(audio, 10, 140))
    highest = torch.where(chance(audio, 0.25), uniform(audio, 4500, 8000), 20_000)
    highest = torch.where(telephone, uniform(audio, 3300, 4300), highest)
    band = (1 + (lowest / (hertz + 1)) ** 8 + (hertz / highest) ** 24) ** -0.5
    audio = _unit(torch.fft.irfft(spectrum * colour * band))

    # Mu-law's error follows the level of each sample, and low-rate codecs are rougher still.
    error = audio * torch.randn_like(audio) * 10 ** (uniform(audio, -40, -18) / 20) * (telephone | chance(audio, 0.2))
    spectrum = torch.fft.rfft(audio + error) * ~(telephone & (hertz > uniform(audio, 3700, 4000)))
    return _unit(torch.fft.irfft(spectrum)[:, :samples])


def sharply_filtered(audio):
    """Keep only a telephone's band, with edges as steep as a digital filter leaves them."""
    hertz = torch.fft.rfftfreq(audio.shape[1], 1 / RATE, device=audio.device)
    inside = torch.minimum(hertz - uniform(audio, 150, 400), uniform(audio, 3200, 3900) - hertz)
    return torch.fft.irfft(torch.fft.rfft(audio) * (inside / uniform(audio, 5, 50)).sigmoid())


def switched(buses):
    """Return, for `[channels, samples]`, whether each channel is the one that has sounded last, or is sounding too."""
    power = buses.unflatten(1, (-1, RATE // 100)).square().mean(2)
    last = ((power > 1e-4 * power.mean()) * torch.arange(power.shape[1], device=buses.device)).cummax(1).values
    return (last == last.amax(0)).repeat_interleave(RATE // 100, 1)


def _unit(audio):
    return audio / (audio.std(1, keepdim=True) + 1e-6)


def _interpolate(values, places):
    places = places.clamp(max=values.shape[-1] - 1.001)
    below = places.long()
    return torch.lerp(values.gather(-1, below), values.gather(-1, below + 1), (places - below).float())
