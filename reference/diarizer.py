"""The arithmetic of the diarizer's network in float64, one query at a time. Both backends and training are held to it.

The encoder lets a clip attend to the clips before it. The decoder then lets a query attend to any keys, and says for
each key whether it is the same person. Every matrix is `[outputs, inputs]`.
"""

from typing import NamedTuple

import numpy as np

from streamseg.models.diarizer import CLIP_FEATURES, CONTEXT_CLIPS, DECODER_LAYERS, ENCODER_LAYERS, HEADS, PAIR_FEATURES


class Token(NamedTuple):
    clip: np.void
    state: np.ndarray
    vector: np.ndarray
    """The clip's embedding in the projection, at unit length."""
    mean: np.ndarray
    """This is the mean of the embeddings that the encoder's first head attended to. Until then it is `vector`."""


class Reference:
    def __init__(self, tensors):
        self._tensors = {name: np.asarray(value, np.float64) for name, value in tensors.items()}

    def encode(self, clips, embeddings):
        """Return a token for each of a channel's clips, which come in order."""
        plain, encoded = list(map(self._token, clips, embeddings)), []
        for index, token in enumerate(plain):
            keys = plain[max(index + 1 - CONTEXT_CLIPS, 0) : index + 1]
            state, means = self._attend("encoder", ENCODER_LAYERS, token, keys)
            encoded.append(token._replace(state=state, mean=means[0]))
        return encoded

    def compare(self, query, keys):
        """Return how likely each key is the query's person, the query's weight, and how likely it is no voice."""
        state, means = self._attend("decoder", DECODER_LAYERS, query, keys)
        same = [self._dense("same", self._pair("final", query, state, means, key))[0] for key in keys]
        weight, non_speech = self._dense("output", _normalised(state))
        return _sigmoid(np.array(same)), np.logaddexp(0, weight) + 0.01, _sigmoid(non_speech)

    def _dense(self, name, x):
        return self._tensors[f"{name}.weight"] @ x + self._tensors.get(f"{name}.bias", 0)

    def _token(self, clip, embedding):
        projected = embedding.astype(np.float64) @ self._tensors["projection"]
        length = np.linalg.norm(projected) + 1e-3
        vector = projected / length
        features = [*(clip[name] for name in CLIP_FEATURES), np.log(length), *self._tensors["probes"] @ vector]
        return Token(clip, self._dense("input", np.array(features)), vector, vector)

    def _attend(self, part, layers, query, keys):
        state, means = query.state, [query.mean] * HEADS
        for layer in (f"{part}.{index}" for index in range(layers)):
            pairs = np.array([self._pair(layer, query, state, means, key) for key in keys])
            odds = np.exp([self._dense(f"{layer}.heads", pair) for pair in pairs]).T
            attention = odds / odds.sum(axis=1, keepdims=True)
            sums = attention @ np.array([key.vector for key in keys])
            lengths = np.sqrt(np.square(sums).sum(axis=1) + 1e-6)
            means, summary = sums / lengths[:, None], list(_normalised(state))
            for head in range(HEADS):
                summary += [*attention[head] @ pairs, lengths[head], means[head] @ query.vector]
                summary += [means[head] @ means[(head + 1) % HEADS], np.linalg.norm(attention[head])]
            state = state + self._dense(f"{layer}.down", np.maximum(self._dense(f"{layer}.up", np.array(summary)), 0))
        return state, means

    def _pair(self, layer, query, state, means, key):
        features = _pair_features(query.clip, key.clip)
        cosines = [ours @ theirs for theirs in (key.vector, key.mean) for ours in (query.vector, *means)]
        first = self._dense(f"{layer}.pair", np.array([*(features[name] for name in PAIR_FEATURES), *cosines]))
        first += self._dense(f"{layer}.query", _normalised(state)) + self._dense(f"{layer}.key", _normalised(key.state))
        return np.maximum(self._dense(f"{layer}.hidden", np.maximum(first, 0)), 0)


def _pair_features(query, key):
    earlier, later = sorted([query, key], key=lambda clip: clip["number"])
    back, apart = later["number"] - earlier["number"], abs(int(query["stop"] - key["stop"]))
    same_track, other_track = later["links"][back] / 255 if back < CONTEXT_CLIPS else (0, 0)

    def shared(field):
        return max(min(query["stop"], key["stop"]) - max(query["stop"] - query[field], key["stop"] - key[field]), 0)

    concurrent = shared("elapsed") > 0
    return {
        "same_track": same_track,
        "other_track": other_track,
        "itself": back == 0,
        "later": key["number"] > query["number"],
        "shared_audio": shared("frames") / 72,
        "concurrent": concurrent,
        "same_utterance": concurrent * same_track,
        "interruption": concurrent * other_track,
        "within_half_a_second": 1 / (1 + apart / 30),
        "within_seconds": 1 / (1 + apart / 180),
        "within_a_minute": 1 / (1 + apart / 1800),
        "level_difference": abs(query["quietness"] - key["quietness"]),
    }


def _normalised(state):
    return (state - state.mean()) / np.sqrt(state.var() + 1e-5)


def _sigmoid(odds):
    return 1 / (1 + np.exp(-odds))
