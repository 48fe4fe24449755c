"""Draws batches for the diarizer's network: runs of clips in blocks, each block with the keys that it would meet."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from streamseg.models.diarizer import CLIP_FEATURES, CONTEXT_CLIPS, OLDEST_AGE_CLIPS, clip_features
from training.turn_taking import TRUTHS

BLOCK = CONTEXT_CLIPS
BLOCKS = 12
"""A run has so many blocks. It holds excerpts of a few conversations."""
AHEAD, DISTANT = 16, 80
"""A block's keys are the block before it, itself, so many later clips, and so many from further away."""
LOOK_AHEADS = (0.15, 0.2, 0.3, 0.35)
"""The shares of live queries that see no later clip, one, two and three."""
WHOLE_FILE_SHARE, RECLUSTERING_SHARE = 0.2, 0.15
FEATURE_NOISE = 0.35
"""Up to this share of a feature's spread is added as noise, so that no decision hangs on one exact value."""
DROPPED_DIMENSIONS = 0.2
"""Up to this share of a run's dimensions is left out, which makes its people a little more or less alike."""
AGE = list(CLIP_FEATURES).index("age")


class Batch(NamedTuple):
    """`clips`, `features`, `vectors` and `truth` have a row for each clip. The others name rows, block by block."""

    clips: dict
    features: torch.Tensor
    vectors: torch.Tensor
    truth: torch.Tensor
    """A person of the conversation from 1 on, or 0 for no voice."""
    queries: torch.Tensor
    context: torch.Tensor
    in_context: torch.Tensor
    keys: torch.Tensor
    visible: torch.Tensor
    voters: torch.Tensor
    """`[blocks, queries, keys]`: the keys whose people a query is matched with."""


class Dataset:
    """All clips end to end on the device: first those of the live schedule, then those of the whole-file one."""

    def __init__(self, examples, tensors, device):
        parts = [(each, getattr(each, name)) for name in ("live", "offline") for each in examples]
        clips = np.concatenate([labelled.clips for _, labelled in parts])
        lengths = np.array([len(labelled.clips) for _, labelled in parts])
        truth = [
            np.searchsorted(["", *each.voices()], each.of_clips(labelled, "voice", "")) for each, labelled in parts
        ]

        def tensor(values):
            return torch.from_numpy(np.ascontiguousarray(values)).to(device)

        self._clips = {name: tensor(clips[name]) for name in ("number", "start", "stop", "frames", "elapsed", "links")}
        self._clips |= {name: tensor(clips[name]) for name in ("quietness", "overlap", "whole_file")}
        self._people, self._truth = truth, tensor(np.concatenate(truth))
        projected = tensor(np.concatenate([labelled.embeddings for _, labelled in parts])).float() @ tensor(
            tensors["projection"]
        )
        norms = projected.norm(dim=1, keepdim=True) + 1e-3
        self._vectors = projected / norms
        own = tensor(clip_features(clips))
        self.features = torch.cat([own, norms.log(), self._vectors @ tensor(tensors["probes"]).T], 1)
        self._firsts, self._device = lengths.cumsum() - lengths, device
        self._live_clips = lengths[: len(examples)].cumsum()

    def batch(self, random, runs, *, varied):
        """Unless it is `varied`, its features and embeddings are as they were observed."""
        table = np.array([self._run(random) for _ in range(runs)]).swapaxes(0, 1)
        rows, excerpts, ages = torch.from_numpy(np.ascontiguousarray(table)).to(self._device, non_blocking=True)
        features, vectors, truth = self.features[rows], self._vectors[rows], self._truth[rows]
        clips = {name: values[rows] for name, values in self._clips.items()}
        features[..., AGE] = ages.clamp(max=OLDEST_AGE_CLIPS).log1p() / math.log1p(OLDEST_AGE_CLIPS)
        if varied:
            noise, dropped = torch.rand(2, runs, 1, 1, device=self._device)
            features += FEATURE_NOISE * noise * features.std((0, 1)) * torch.randn_like(features)
            vectors = F.normalize(vectors * (torch.rand_like(vectors[:, :1]) >= DROPPED_DIMENSIONS * dropped), dim=-1)
        return _with_keys(clips, features, vectors, truth, excerpts)

    def _run(self, random):
        """Join excerpts end to end. Return each clip's row, the number of its excerpt, and its place in that.

        An excerpt begins anywhere and may leave people out, so that the network cannot learn a conversation by heart.
        """
        offset, excerpts, room = len(self._live_clips) * (random.random() < WHOLE_FILE_SHARE), [], BLOCKS * BLOCK
        while room:
            part = offset + self._live_clips.searchsorted(random.integers(self._live_clips[-1]), "right")
            first = int(max(random.uniform(-0.1, 0.8), 0) * len(self._people[part]))
            left_out = random.random(TRUTHS) < random.uniform(-0.5, 0.4)
            rows = self._firsts[part] + first + np.flatnonzero(~left_out[self._people[part][first:]])[:room]
            excerpts.append([rows, np.full(len(rows), len(excerpts)), np.arange(len(rows))])
            room -= len(rows)
        return np.concatenate(excerpts, axis=1)


def _with_keys(clips, features, vectors, truth, conversation):
    """The batch of `[runs, clips]`, where `conversation` tells a run's excerpts apart."""
    (runs, length), device = truth.shape, truth.device
    places = torch.arange(length, device=device)

    def chance(share, *shape):
        return torch.rand(runs, BLOCKS, *shape, device=device) < share

    def of(values, places):
        """Return `values[runs, clips]` at `places[runs, blocks, :]`."""
        return values.gather(1, places.clamp(0, length - 1).flatten(1)).view(places.shape)

    queries = places.view(BLOCKS, BLOCK).expand(runs, -1, -1)
    starts = queries[..., :1]
    context = starts + torch.arange(-BLOCK, BLOCK, device=device)
    back = queries[..., None] - context[:, :, None]
    in_context = (back >= 0) & (back < CONTEXT_CLIPS) & (context >= 0)[:, :, None]
    in_context &= of(conversation, queries)[..., None] == of(conversation, context)[:, :, None]

    # Distant keys are shared evenly among the people, and clear clips are preferred, as in a memory.
    whole_file = of(clips["whole_file"], starts) > 0
    hindsight = whole_file | chance(RECLUSTERING_SHARE, 1)
    distant = (places < starts - BLOCK) | (hindsight & (places >= starts + BLOCK + AHEAD))
    distant = distant & (conversation[:, None] == of(conversation, starts + BLOCK // 2)) & (truth > 0)[:, None]
    members = F.one_hot(truth, TRUTHS).float()
    rivals = distant.float() @ members @ members.mT
    quality = 0.15 + clips["frames"] / 72 * (1 - clips["overlap"])
    ranks = torch.where(distant, torch.rand_like(rivals) * rivals / quality[:, None], torch.inf)
    ranks, far = ranks.topk(DISTANT, largest=False)
    quota = torch.where(chance(0.7, 1), 64, 4 + 16 * torch.rand(runs, BLOCKS, 1, device=device))

    near = starts + torch.arange(-BLOCK, BLOCK + AHEAD, device=device)
    thinned = hindsight & ~whole_file & chance(0.6, 1) & chance(0.8, near.shape[2])
    keys, kept = torch.cat([near, far], 2), torch.cat([(near >= 0) & (near < length) & ~thinned, ranks < quota], 2)
    back, draws = queries[..., None] - keys[:, :, None], torch.rand(runs, BLOCKS, BLOCK, 1, device=device)
    ahead = sum((draws > share).long() for share in np.cumsum(LOOK_AHEADS)[:-1].tolist())
    visible = kept[:, :, None] & (hindsight[..., None] | (back >= -ahead))
    visible &= of(conversation, queries)[..., None] == of(conversation, keys)[:, :, None]
    voters = visible & torch.where(hindsight[..., None], back != 0, back > 0)
    visible |= (back == 0) & (torch.arange(keys.shape[2], device=device) < near.shape[2])

    def flat(places):
        return (places.clamp(0, length - 1) + length * torch.arange(runs, device=device)[:, None, None]).flatten(0, 1)

    return Batch(
        {name: values.flatten(0, 1) for name, values in clips.items()},
        *(each.flatten(0, 1) for each in (features, vectors, truth)),
        flat(queries),
        flat(context),
        in_context.flatten(0, 1),
        flat(keys),
        visible.flatten(0, 1),
        voters.flatten(0, 1),
    )
