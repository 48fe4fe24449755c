"""The diarizer's network on ONNX Runtime. reference/diarizer.py explains its arithmetic."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from streamseg.backends.base import Request, Scores
from streamseg.backends.cpu.graph import Graph, Network
from streamseg.backends.cpu.workers import Workers
from streamseg.backends.requests import blank_scores, comparisons, stores
from streamseg.models.diarizer import (
    CLIP,
    CLIP_FEATURES,
    COSINES,
    DECODER_LAYERS,
    DIMENSIONS,
    ENCODER_LAYERS,
    HEADS,
    PAIR_FEATURES,
    PAIR_WIDTH,
    WIDTH,
    DiarizerWeights,
    clip_features,
    pair_features,
)
from streamseg.timebase import Floats, Indices

ENCODER = [f"encoder.{index}" for index in range(ENCODER_LAYERS)]
DECODER = [f"decoder.{index}" for index in range(DECODER_LAYERS)]
QUERIES_PER_CALL = 16
"""The pairs of more queries would not stay in the processor's cache."""


class _Memory:
    """Each array has a row for each clip. `terms` are a key's shares of the first step of each layer's pairs."""

    def __init__(self, rows: int) -> None:
        self.clips = np.zeros(rows, CLIP)
        self.vectors, self.means = np.zeros((2, rows, DIMENSIONS), np.float32)
        self.states = np.zeros((rows, WIDTH), np.float32)
        self.encoder_terms = np.zeros((rows, ENCODER_LAYERS * PAIR_WIDTH), np.float32)
        self.decoder_terms = np.zeros((rows, (DECODER_LAYERS + 1) * PAIR_WIDTH), np.float32)


class CpuNetwork:
    """See `Network` in `backends/base.py`."""

    def __init__(self, weights: DiarizerWeights, workers: Workers) -> None:
        self._embed, self._encode, self._decode = (
            build(_Builder(weights.tensors)) for build in (_embed, _encode, _decode)
        )
        self._workers, self._ids = workers, itertools.count()
        self._memories: dict[int, _Memory] = {}

    def open_memory(self, rows: int) -> int:
        memory = next(self._ids)
        self._memories[memory] = _Memory(rows)
        return memory

    def close_memory(self, memory: int) -> None:
        del self._memories[memory]

    def run(self, request: Request) -> Scores:
        scores = blank_scores(request)
        self._workers.run([partial(self._store, request, *each) for each in stores(request)])
        self._workers.run([partial(self._compare, request, scores, *each) for each in comparisons(request)])
        return scores

    def _compare(self, request: Request, scores: Scores, memory_id: int, block: slice, keys: Indices) -> None:
        memory, (same, weight, non_speech) = self._memories[memory_id], scores
        vectors, means, terms = memory.vectors[keys], memory.means[keys], memory.decoder_terms[keys]
        for first in range(block.start, block.stop, QUERIES_PER_CALL):
            part = slice(first, min(first + QUERIES_PER_CALL, block.stop))
            rows = request.queries[part]
            same[part, : len(keys)], weight[part, None], non_speech[part, None] = self._decode.outputs(
                state=memory.states[rows],
                vector=memory.vectors[rows, None],
                mean=memory.means[rows, None],
                pairs=pair_features(np, memory.clips, rows, keys),
                key_vectors=vectors,
                key_means=means,
                key_terms=terms,
            )

    def _store(self, request: Request, memory_id: int, part: slice) -> None:
        memory, clips, context = self._memories[memory_id], request.clips[part], request.context[part]
        rows = context[:, 0]
        memory.clips[rows] = clips
        states, memory.vectors[rows], memory.encoder_terms[rows] = self._embed.outputs(
            features=clip_features(clips), embeddings=request.embeddings[part]
        )
        keys = np.where(context < 0, rows[:, None], context)
        memory.states[rows], memory.means[rows], memory.decoder_terms[rows] = self._encode.outputs(
            state=states,
            vector=memory.vectors[rows, None],
            pairs=pair_features(np, memory.clips, rows[:, None], keys)[:, 0],
            key_vectors=memory.vectors[keys],
            key_terms=memory.encoder_terms[keys],
            mask=np.where(context < 0, np.float32(-1e4), np.float32(0))[:, None],
        )


class _Builder(Graph):
    """Keys are either `[keys, ...]`, which all queries share, or `[queries, keys, ...]`."""

    def __init__(self, tensors: Mapping[str, Floats]) -> None:
        super().__init__()
        self.tensors = tensors

    def linear(self, name: str, x: str) -> str:
        x = self.op("MatMul", x, self.tensors[f"{name}.weight"].T)
        return self.op("Add", x, self.tensors[f"{name}.bias"]) if f"{name}.bias" in self.tensors else x

    def normalised(self, state: str) -> str:
        return self.op("LayerNormalization", state, np.ones(WIDTH, np.float32), epsilon=1e-5)

    def dot(self, one: str, other: str) -> str:
        return self.reduce("Sum", self.op("Mul", one, other), -1)

    def times_transposed(self, one: str, other: str) -> str:
        return self.op("FusedMatMul", one, other, transB=1, domain="com.microsoft")

    def key_terms(self, layers: Sequence[str], state: str) -> str:
        matrices = [self.tensors[f"{layer}.key.weight"] for layer in layers]
        return self.op("MatMul", self.normalised(state), np.concatenate(matrices).T)

    def pairs(self, layer: str, state: str, views: str, keys: Sequence[str], features: str, terms: str) -> str:
        """Return `[queries, keys, PAIR_WIDTH]`, from normalised states and their `[queries, 1 + HEADS, :]` views."""
        cosines = self.op("Concat", *(self.times_transposed(views, key) for key in keys), axis=1)
        inputs = self.op("Concat", features, self.op("Transpose", cosines, perm=[0, 2, 1]), axis=2)
        weight = self.tensors[f"{layer}.pair.weight"]
        if len(keys) == 1:  # Before the encoder, a key's mean is its vector.
            own, half = len(PAIR_FEATURES), COSINES // 2
            weight = np.hstack([weight[:, :own], weight[:, own:-half] + weight[:, -half:]])
        query = self.reshape(self.linear(f"{layer}.query", state), -1, 1, PAIR_WIDTH)
        first = self.op("Add", self.op("Add", self.op("MatMul", inputs, weight.T), terms), query)
        return self.op("Relu", self.linear(f"{layer}.hidden", self.op("Relu", first)))

    def attend(
        self,
        layers: Sequence[str],
        state: str,
        vector: str,
        mean: str,
        keys: Sequence[str],
        features: str,
        terms: str,
        mask: str = "",
    ) -> tuple[str, str]:
        """Return the queries' states and views after the layers."""
        views = self.op("Concat", vector, *[mean] * HEADS, axis=1)
        for index, layer in enumerate(layers):
            normalised, own_terms = (
                self.normalised(state),
                self.slice(terms, -1, index * PAIR_WIDTH, (index + 1) * PAIR_WIDTH),
            )
            pairs = self.pairs(layer, normalised, views, keys, features, own_terms)
            odds = self.times_transposed(self._constant(self.tensors[f"{layer}.heads.weight"]), pairs)
            attention = self.op("Softmax", self.op("Add", odds, mask) if mask else odds)  # [queries, heads, keys]
            sums = self.op("MatMul", attention, keys[0])
            lengths = self.op("Sqrt", self.op("Add", self.dot(sums, sums), np.array(1e-6)))
            means = self.op("Div", sums, lengths)
            next_means = self.op("Gather", means, np.roll(np.arange(HEADS), -1), axis=1)
            summary = [self.op("MatMul", attention, pairs), lengths, self.dot(means, vector)]
            summary += [self.dot(means, next_means), self.reduce("L2", attention, -1)]
            inputs = self.op("Concat", normalised, self.op("Flatten", self.op("Concat", *summary, axis=2)), axis=1)
            state = self.op(
                "Add", state, self.linear(f"{layer}.down", self.op("Relu", self.linear(f"{layer}.up", inputs)))
            )
            views = self.op("Concat", vector, means, axis=1)
        return state, views


def _embed(graph: _Builder) -> Network:
    """Build the graph that gives new clips their first states, unit vectors and terms as keys of the encoder."""
    features = graph.input("features", "clips", len(CLIP_FEATURES))
    projection = graph.tensors["projection"]
    projected = graph.op("MatMul", graph.input("embeddings", "clips", len(projection)), projection)
    length = graph.op("Add", graph.reduce("L2", projected, 1), np.array(1e-3))
    vector = graph.op("Div", projected, length)
    probes = graph.op("MatMul", vector, graph.tensors["probes"].T)
    state = graph.linear("input", graph.op("Concat", features, graph.op("Log", length), probes, axis=1))
    return graph.compile(state, vector, graph.key_terms(ENCODER, state))


def _encode(graph: _Builder) -> Network:
    """Build the graph that gives each clip, from its context, its state, its mean and its terms for the decoder."""
    state, vector = graph.input("state", "queries", WIDTH), graph.input("vector", "queries", 1, DIMENSIONS)
    features = graph.input("pairs", "queries", "keys", len(PAIR_FEATURES))
    keys = graph.input("key_vectors", "queries", "keys", DIMENSIONS)
    terms = graph.input("key_terms", "queries", "keys", ENCODER_LAYERS * PAIR_WIDTH)
    state, views = graph.attend(
        ENCODER, state, vector, vector, [keys], features, terms, graph.input("mask", "queries", 1, "keys")
    )
    return graph.compile(
        state, graph.op("Flatten", graph.slice(views, 1, 1, 2)), graph.key_terms([*DECODER, "final"], state)
    )


def _decode(graph: _Builder) -> Network:
    """Build the graph that gives the fields of `Scores` for queries that share their keys."""
    state = graph.input("state", "queries", WIDTH)
    vector, mean = (graph.input(name, "queries", 1, DIMENSIONS) for name in ("vector", "mean"))
    features = graph.input("pairs", "queries", "keys", len(PAIR_FEATURES))
    keys = [graph.input(name, "keys", DIMENSIONS) for name in ("key_vectors", "key_means")]
    terms = graph.input("key_terms", "keys", (DECODER_LAYERS + 1) * PAIR_WIDTH)
    state, views = graph.attend(DECODER, state, vector, mean, keys, features, terms)
    state = graph.normalised(state)
    pairs = graph.pairs("final", state, views, keys, features, graph.slice(terms, -1, -PAIR_WIDTH))
    own = graph.linear("output", state)
    return graph.compile(
        graph.op("Sigmoid", graph.op("Flatten", graph.linear("same", pairs))),
        graph.op("Add", graph.op("Softplus", graph.slice(own, 1, 0, 1)), np.array(0.01)),
        graph.op("Sigmoid", graph.slice(own, 1, 1)),
    )
