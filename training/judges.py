"""Fits one of the tracker's judges to questions whose answers are known."""

import numpy as np
import torch
import torch.nn.functional as F

from streamseg.tracking.fitted import Judge

HIDDEN = 40
RETOUCHING_RATE = 0.001
DEVICE = "cuda" if torch.cuda.device_count() else "cpu"
BATCH = 4096 if DEVICE == "cuda" else 512


def fit_judge(questions, *, chooses, steps, start=None):
    """`questions` are batches of different widths. A judge who `chooses` picks one candidate; others rate each."""
    sets = [[torch.from_numpy(part).to(DEVICE) for part in each] for each in questions]
    sets = [[part[each[4].sum(1) > 0] for part in each] for each in sets]
    sizes = np.array([len(each[0]) for each in sets])
    own, shared = sets[0][0].shape[1], sets[0][1].shape[1]
    shapes = (HIDDEN, own), (HIDDEN, shared), (HIDDEN, HIDDEN), (HIDDEN, HIDDEN + shared), (1, HIDDEN)
    weights = [torch.tensor(part) for part in start] if start else [torch.randn(n, m) / m**0.5 / 2 for n, m in shapes]
    weights = [part.to(DEVICE) for part in weights]
    standard = _Standard(sets[sizes.argmax()])
    if start:
        weights = standard.into(weights)
    optimiser = torch.optim.AdamW([part.requires_grad_() for part in weights], weight_decay=0.1, fused=True)
    random, losses = np.random.default_rng(0), []
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = (RETOUCHING_RATE if start else 0.01) * min((step + 1) / 50, 1 - step / steps)
        chosen = random.choice(len(sets), p=sizes / sizes.sum())
        rows = torch.randint(sizes[chosen], (BATCH,), device=DEVICE)
        own, shared, rivals, right, weight = (part[rows] for part in sets[chosen])
        odds = _judge(standard.out_of(weights), own.float(), shared, rivals)
        if chooses:
            odds = odds.masked_fill(weight == 0, -1e4).log_softmax(1)
            loss = (-odds.masked_fill(~right, -1e4).logsumexp(1) * weight[:, 0]).mean()
        else:
            loss = F.binary_cross_entropy_with_logits(odds, right.float(), weight, reduction="sum") / BATCH
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        losses.append(loss.detach())
    return Judge(*(part.detach().cpu().numpy() for part in standard.out_of(weights))), torch.stack(
        losses[-200:]
    ).mean().item()


class _Standard:
    """Weights are learned for features of zero mean and unit spread, and then folded to take them as they are."""

    def __init__(self, questions):
        own, shared = questions[0].float().mT[questions[4] > 0], questions[1]
        self._means = own.mean(0), torch.cat([shared.mean(0)[:-1], own.new_zeros(1)])
        self._spreads = own.std(0) + 0.1, torch.cat([shared.std(0)[:-1] + 0.1, own.new_ones(1)])

    def out_of(self, weights):
        own, shared = weights[0] / self._spreads[0], weights[1] / self._spreads[1]
        return [own, shared - self._offsets(own, shared), *weights[2:]]

    def into(self, weights):
        own, shared = weights[:2]
        return [own * self._spreads[0], (shared + self._offsets(own, shared)) * self._spreads[1], *weights[2:]]

    def _offsets(self, own, shared):
        return F.pad((own @ self._means[0] + shared @ self._means[1])[:, None], (shared.shape[1] - 1, 0))


def _judge(weights, own, shared, rivals):
    """As `Judge.__call__`."""
    to_own, to_shared, hidden, pooled, output = weights
    first = (own.mT @ to_own.T + (shared @ to_shared.T)[:, None]).relu()
    context = torch.cat([(first * rivals[..., None]).amax(1), shared], 1) @ pooled.T
    return ((first @ hidden.T + context[:, None]).relu() @ output.T)[..., 0]
