"""The diarizer's network in PyTorch, for whole batches. reference/diarizer.py explains its arithmetic."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from streamseg.models.diarizer import (
    CLIP_FEATURES,
    COSINES,
    DECODER_LAYERS,
    EMBEDDING_FEATURES,
    ENCODER_LAYERS,
    HEADS,
    PAIR_FEATURES,
    PAIR_WIDTH,
    SUMMARY,
    WIDTH,
)

COSINE_GAIN, ODDS_GAIN, SUMMARY_GAIN = 4.0, 3.0, 2.0
"""They bring inputs and outputs to the size at which training is quickest. `exported` folds them into the weights."""
DROPOUT = 0.15
PAIR_INPUTS = len(PAIR_FEATURES) + COSINES
TILE = 8
"""Narrow matrices are padded to a multiple of this, which tensor cores need."""


class Tokens(NamedTuple):
    """Each field is `[blocks, clips, ...]`."""

    state: torch.Tensor
    vector: torch.Tensor
    mean: torch.Tensor

    def take(self, rows):
        """The tokens at `rows` of all blocks in turn."""
        return Tokens(*(each.flatten(0, -2)[rows] for each in self))


def _normalised(state):
    return F.layer_norm(state, (WIDTH,))


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.pair = nn.Linear(PAIR_INPUTS + -PAIR_INPUTS % TILE, PAIR_WIDTH, bias=False)
        self.query, self.key = nn.Linear(WIDTH, PAIR_WIDTH), nn.Linear(WIDTH, PAIR_WIDTH, bias=False)
        self.hidden = nn.Linear(PAIR_WIDTH, PAIR_WIDTH)

    def pairs(self, state, views, keys, features):
        """Return `[blocks, queries, keys, PAIR_WIDTH]`, where `views` is `[blocks, queries, 1 + HEADS, DIMENSIONS]`."""
        cosines = [(views.flatten(1, 2) @ theirs.mT).unflatten(1, views.shape[1:3]).mT for theirs in keys[1:]]
        inputs = F.pad(torch.cat([features, *(COSINE_GAIN * each for each in cosines)], -1), (0, -PAIR_INPUTS % TILE))
        first = (
            self.pair(inputs) + self.query(_normalised(state))[:, :, None] + self.key(_normalised(keys.state))[:, None]
        )
        return self.hidden(first.relu()).relu()


class Layer(Pairs):
    def __init__(self):
        super().__init__()
        self.heads = nn.Linear(PAIR_WIDTH, TILE, bias=False)
        self.up, self.down = nn.Linear(WIDTH + HEADS * SUMMARY, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, state, views, keys, features, visible):
        pairs, vector = self.pairs(state, views, keys, features), views[:, :, :1]
        odds = ODDS_GAIN * self.heads(pairs)[..., :HEADS].float()
        attention = odds.masked_fill(~visible[..., None], -1e4).mT.softmax(-1)  # [blocks, queries, heads, keys]
        sums = (attention.flatten(1, 2) @ keys.vector).unflatten(1, (-1, HEADS)).float()
        lengths = (sums.square().sum(-1) + 1e-6).sqrt()
        means = sums / lengths[..., None]
        scalars = [
            lengths,
            (means * vector).sum(-1),
            (means * means.roll(-1, 2)).sum(-1),
            attention.square().sum(-1).sqrt(),
        ]
        summary = torch.cat([attention @ pairs, SUMMARY_GAIN * torch.stack(scalars, -1)], -1)
        up = self.up(torch.cat([_normalised(state), summary.flatten(2)], -1)).relu()
        state = state + self.down(F.dropout(up, DROPOUT, self.training))
        return state, torch.cat([vector, means], 2)


def scales_of(features):
    """The usual value and the spread of each of `features[clips, features]`."""
    return torch.stack([features.mean(0), features.std(0).clamp(min=0.05) * 2])


class Network(nn.Module):
    """It standardises its features by their `scales`."""

    def __init__(self, scales):
        super().__init__()
        self.register_buffer("centre", scales[0].clone())
        self.register_buffer("spread", scales[1].clone())
        self.input = nn.Linear(len(CLIP_FEATURES) + len(EMBEDDING_FEATURES), WIDTH)
        self.encoder = nn.ModuleList(Layer() for _ in range(ENCODER_LAYERS))
        self.decoder = nn.ModuleList(Layer() for _ in range(DECODER_LAYERS))
        self.final, self.same, self.output = Pairs(), nn.Linear(PAIR_WIDTH, TILE), nn.Linear(WIDTH, 2)

    def embed(self, features, vectors):
        return Tokens(self.input((features - self.centre) / self.spread).float(), vectors, vectors)

    def encode(self, queries, keys, features, visible):
        state, views = self._attend(self.encoder, queries, keys, features, visible)
        return Tokens(state, queries.vector, views[:, :, 1])

    def compare(self, queries, keys, features, visible):
        """The log odds that a query and a key are one person, each query's weight, and its log odds of no voice."""
        state, views = self._attend(self.decoder, queries, keys, features, visible)
        same = self.same(self.final.pairs(state, views, keys, features))[..., 0].float()
        weight, non_speech = self.output(_normalised(state)).float().unbind(-1)
        return ODDS_GAIN * same, F.softplus(weight) + 0.01, non_speech

    def _attend(self, layers, queries, keys, features, visible):
        state, views = queries.state, torch.stack([queries.vector, *[queries.mean] * HEADS], 2)
        for layer in layers:
            state, views = layer(state, views, keys, features, visible)
        return state, views

    def rescale(self, scales):
        """Take another embedder's scales for the `EMBEDDING_FEATURES`, which then look as they did in training."""
        own = slice(len(CLIP_FEATURES), None)
        self.centre[own], self.spread[own] = scales[:, own]

    def exported(self):
        """The tensors as the product runs them."""
        tensors = {name: value.detach().cpu().double() for name, value in self.state_dict().items()}
        centre, spread = tensors.pop("centre"), tensors.pop("spread")
        tensors["input.weight"] /= spread
        tensors["input.bias"] -= tensors["input.weight"] @ centre
        for name, value in tensors.items():
            if name.endswith("pair.weight"):
                tensors[name] = value[:, :PAIR_INPUTS]
                value[:, len(PAIR_FEATURES) :] *= COSINE_GAIN
            elif name.endswith("heads.weight") or name.startswith("same"):
                tensors[name] = ODDS_GAIN * value[: 1 if name.startswith("same") else HEADS]
            elif name.endswith("up.weight"):
                value[:, WIDTH:].unflatten(1, (HEADS, SUMMARY))[..., PAIR_WIDTH:] *= SUMMARY_GAIN
        return {name: value.float().numpy() for name, value in tensors.items()}
