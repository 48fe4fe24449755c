"""Trains the diarizer's network."""

import time

import numpy as np
import torch
import torch.nn.functional as F

from streamseg.models.diarizer import pair_features
from training.muon import Muon
from training.network import TILE
from training.turn_taking import TRUTHS

LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.1
WARM_UP_STEPS = 50
REPORTS, VALIDATION_BATCHES = 8, 16
MOST_GRADIENT_ERROR = 0.05


def outputs(network, batch):
    """Return what `Network.compare` gives for each block."""
    tokens = network.embed(batch.features, batch.vectors)
    features = pair_features(torch, batch.clips, batch.queries, batch.context)
    tokens = network.encode(tokens.take(batch.queries), tokens.take(batch.context), features, batch.in_context)
    features = pair_features(torch, batch.clips, batch.queries, batch.keys)
    return network.compare(tokens, tokens.take(batch.keys), features, batch.visible)


def losses(network, batch):
    """The three losses: of pairs, of the votes that a clip would get if all voters were right, and of non-speech."""
    with torch.autocast(batch.vectors.device.type, torch.bfloat16, enabled=batch.vectors.is_cuda):
        same, weight, non_speech = outputs(network, batch)
    clips, voters = batch.clips, batch.voters.float()
    members = F.one_hot(batch.truth, TRUTHS)[:, 1:].float()
    ours, theirs = members[batch.queries], members[batch.keys]

    def by_person(values, weights):
        """The weighted mean of `[blocks, queries, keys]` values over each person's voters."""
        weighted = theirs * weights[batch.keys][..., None]
        return (values * voters) @ weighted / (voters @ weighted + 1e-6)

    met, frames = voters @ theirs > 0, (clips["stop"] - clips["start"]).clamp(max=30)[batch.queries]
    wrong = F.binary_cross_entropy_with_logits(same, ours @ theirs.mT, reduction="none")
    pairs = by_person(wrong, clips["frames"] * (1.05 - clips["overlap"]))
    matches = by_person(same.sigmoid(), weight.flatten()).clamp(1e-5, 1 - 1e-5)
    votes = -torch.where(ours > 0, matches, 1 - matches).log()
    counts = frames * ours.sum(-1)
    pairs, votes = (((each * met).sum(-1) * counts).sum() / counts.sum() for each in (pairs, votes))
    return torch.stack([pairs, votes, F.binary_cross_entropy_with_logits(non_speech, 1 - ours.sum(-1))])


def fit(network, training, validation, *, steps, runs, compiled):
    """Train for so many steps, with so many runs of clips in each. Returns the last losses on `validation`."""
    matrices = [each for each in network.parameters() if each.ndim == 2 and min(each.shape) > TILE]
    others = [each for each in network.parameters() if not any(each is matrix for matrix in matrices)]
    muon, adam = Muon(matrices, WEIGHT_DECAY), torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True)
    random = np.random.default_rng(torch.initial_seed())
    forward = _compiled_losses(network, training.batch(random, runs, varied=True)) if compiled else losses
    unseen = [
        validation.batch(random, runs, varied=False) for _ in range(min(steps // REPORTS + 1, VALIDATION_BATCHES))
    ]
    began, seen = time.monotonic(), []
    for step in range(1, steps + 1):
        pairs, votes, non_speech = each = forward(network, training.batch(random, runs, varied=True))
        network.zero_grad()
        (0.5 * pairs + votes + non_speech).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        adam.param_groups[0]["lr"] = now = LEARNING_RATE * min(step / WARM_UP_STEPS, 1, 1.3 * (1 - (step - 1) / steps))
        adam.step()
        muon.step(now)
        seen.append(each.detach())
        if step * REPORTS % steps < REPORTS:
            with torch.no_grad():
                validated = _means([losses(network.eval(), batch) for batch in unseen])
            network.train()
            print(f"Step {step}, {time.monotonic() - began:.0f} s: {_means(seen)}, validation {validated}", flush=True)
            seen = []
    return validated


def _compiled_losses(network, batch):
    """The compiler picks its kernels by timing them, so they can differ between runs. Their gradients are checked."""
    compiled = torch.compile(losses, dynamic=False, options={"fallback_random": True})

    def gradients(forward):
        with torch.random.fork_rng():  # Both get the same dropout.
            return torch.autograd.grad(forward(network, batch).sum(), list(network.parameters()))

    expected, found = gradients(losses), gradients(compiled)
    sizes = torch.stack([each.norm() for each in expected])
    errors = torch.stack([(one - other).norm() for one, other in zip(expected, found, strict=True)])
    error = float((errors / (sizes + 0.01 * sizes.norm())).max())
    print(f"The compiled gradients are off by at most {error:.1%}.", flush=True)
    if error > MOST_GRADIENT_ERROR:
        raise SystemExit("That is too much. Empty PyTorch's compile cache and try again, or use --eager.")
    return compiled


def _means(rows):
    means = torch.stack(rows).mean(0).tolist()
    return {name: round(mean, 4) for name, mean in zip(("pairs", "votes", "non_speech"), means, strict=True)}
