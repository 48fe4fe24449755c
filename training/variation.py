"""Random changes to a batch's runs of clips, `[runs, clips, ...]`, so that the network meets more than was simulated.

They also let one network serve every embedder, although each spreads voices in its own way.
"""

import torch
import torch.nn.functional as F

from training.turn_taking import TRUTHS

FEATURE_NOISE = 0.35
"""Up to this share of a feature's spread is added as noise, so that no decision hangs on one exact value."""
DROPPED_DIMENSIONS = 0.2
"""Up to this share of a run's dimensions is left out, which makes its people a little more or less alike."""
LIKENESS = 0.5
"""People move up to this share of the way towards the mean of their conversation."""
OFFSET = 0.5
"""All clips of a run move by one vector of up to this length, as they would through another microphone."""
WANDERING = {40: 0.5, 150: 0.45, 1500: 0.3}
"""Over so many frames, a voice drifts by up to this length."""
CHANCE = 0.55
"""Each of the last three changes is made to this share of the runs."""
_EXCERPTS, _KNOTS = 6, 512


def varied_features(features):
    amounts = FEATURE_NOISE * torch.rand_like(features[:, :1, :1])
    return features + amounts * features.std((0, 1)) * torch.randn_like(features)


def varied_vectors(vectors, truth, excerpts, stops):
    """`truth` and `excerpts` say whose each clip is and from which conversation, and `stops` is its last frame."""
    (runs, _, dimensions), device = vectors.shape, vectors.device
    own = torch.arange(runs, device=device)[:, None]

    def amount(most, chance=CHANCE):
        size, draw = torch.rand(2, runs, 1, 1, device=device)
        return most * size * (draw < chance)

    def noise(count):
        return torch.randn(runs, count, dimensions, device=device) / dimensions**0.5

    def means(groups, count):
        return (F.normalize(F.one_hot(groups, count).float().mT, p=1, dim=2) @ vectors)[own, groups]

    vectors = F.normalize(vectors * (torch.rand_like(vectors[:, :1]) >= amount(DROPPED_DIMENSIONS, 1)), dim=-1)
    excerpts = excerpts.clamp(max=_EXCERPTS - 1)
    people, count = truth + TRUTHS * excerpts, TRUTHS * _EXCERPTS
    shares = amount(LIKENESS) * torch.rand(runs, count, 1, device=device)[own, people] * (truth > 0)[..., None]
    vectors = vectors + shares * (means(excerpts, _EXCERPTS) - means(people, count)) + amount(OFFSET) * noise(1)
    for frames, most in WANDERING.items():
        knots = noise(_KNOTS) * (0.4 * torch.randn(runs, _KNOTS, 1, device=device)).exp()
        places = stops / frames + 79 * truth  # Each person drifts along other knots.
        before, after = (knots[own, (places.long() + step) % _KNOTS] for step in (0, 1))
        vectors = vectors + amount(most) * torch.lerp(before, after, places.frac()[..., None])
    return F.normalize(vectors, dim=-1)
