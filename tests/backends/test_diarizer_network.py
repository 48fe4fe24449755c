"""The diarizer's network on either backend, with the weights that ship, against reference/diarizer.py."""

import functools
from typing import NamedTuple

import numpy as np
import pytest

from reference.diarizer import Reference
from streamseg import load_settings
from streamseg.backends.base import NO_KEY, Request, Scores
from streamseg.diarization.base import SpeakerCounts
from streamseg.diarization.observations import ROW, Observations
from streamseg.diarization.offline import OfflineDiarizer
from streamseg.loading import open_pipeline
from streamseg.models.diarizer import CONTEXT_CLIPS, MOST_KEYS, DiarizerWeights
from streamseg.options import StreamOptions
from streamseg.replay import observe
from streamseg.timebase import FRAME_S
from tests.support import speech

GPUS = [pytest.param(arch, id=f"cuda-{arch or 'own'}", marks=pytest.mark.gpu) for arch in (None, 80, 75)]
CPU_TOLERANCE, GPU_TOLERANCE = 1e-4, 2e-3
"""The GPU keeps a clip's vectors in FP16."""
NO_ROWS = np.zeros(0, np.int64)


class Channel(NamedTuple):
    """Clips in the order of their numbers, with their embeddings."""

    embedder: str
    clips: np.ndarray
    embeddings: np.ndarray

    def request(self, memory, queries=NO_ROWS, keys=NO_ROWS, *, store=slice(None), rows=None):
        """It stores some of the clips. The clip `n` has the row `rows[n]`, which is `n` unless that is given."""
        rows = np.arange(len(self.clips)) if rows is None else rows
        earlier = np.arange(len(self.clips))[store, None] - np.arange(CONTEXT_CLIPS)
        context = np.where(earlier < 0, -1, rows[earlier.clip(0)])
        blocks = min(len(queries), 1)
        padded = np.full((blocks, MOST_KEYS), NO_KEY, np.int32)
        padded[:, : len(keys)] = rows[keys]
        stored = self.clips[store], self.embeddings[store], np.full(len(context), memory), context
        return Request(*stored, np.full(blocks, memory), padded, rows[queries], np.zeros(len(queries), np.int64))

    def repeated(self, count):
        """So many clips, as if the recording played in a loop. No two have the same embedding."""
        laps, places = np.divmod(np.arange(count), len(self.clips))
        clips, embeddings = self.clips[places], self.embeddings[places]
        clips["number"] = np.arange(count)
        for field in ("start", "stop"):
            clips[field] += laps * (self.clips["stop"].max() + 100)
        noise = np.random.default_rng(0).standard_normal(embeddings.shape, np.float32)
        return self._replace(clips=clips, embeddings=embeddings + 0.3 * embeddings.std() * noise)


def run(network, requests):
    """The scores for each of some requests, with a column for each key, from one call that holds them all."""
    firsts = np.cumsum([0, *(len(each.memories) for each in requests)])
    moved = [each._replace(blocks=each.blocks + first) for each, first in zip(requests, firsts, strict=False)]
    scores = network.run(Request(*map(np.concatenate, zip(*moved, strict=True))))
    assert all(each.flags.c_contiguous for each in scores)
    parts = (np.split(each, np.cumsum([len(request.queries) for request in requests])) for each in scores)
    return [
        Scores(same[:, : (request.keys != NO_KEY).sum()], weight, non_speech)
        for request, same, weight, non_speech in zip(requests, *parts, strict=False)
    ]


class Expected:
    """The reference's answers for a channel."""

    def __init__(self, channel):
        self.channel, self._reference = channel, Reference(DiarizerWeights.of(channel.embedder).tensors)
        self._tokens = self._reference.encode(channel.clips, channel.embeddings)

    def check(self, scores, queries, keys, tolerance):
        answers = [self._reference.compare(self._tokens[row], [self._tokens[key] for key in keys]) for row in queries]
        same, weight, non_speech = map(np.array, zip(*answers, strict=True))
        assert [(each.shape, each.dtype) for each in scores] == [(e.shape, np.float32) for e in (same, weight, weight)]
        np.testing.assert_allclose(scores.same, same, rtol=0, atol=tolerance)
        np.testing.assert_allclose(scores.weight, weight, rtol=10 * tolerance)
        np.testing.assert_allclose(scores.non_speech, non_speech, rtol=0, atol=tolerance)
        # Most probabilities are close to 0 or 1, where a wrong sum would hide.
        np.testing.assert_allclose(log_odds(scores.same), log_odds(same), rtol=0, atol=10 * tolerance)


def log_odds(probabilities):
    """Up to where a float32 probability still has them to four places."""
    inside = probabilities.astype(np.float64).clip(1e-3, 1 - 1e-3)
    return np.log(inside / (1 - inside))


def assert_same_bits(scores, expected):
    for found, wanted in zip(scores, expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.fixture(scope="module")
def spoken(models):
    """What the product's pipeline cuts from two people who take turns and overlap, on the CPU."""

    @functools.cache
    def spoken(embedder, *, whole_file=False):
        pipeline = open_pipeline(load_settings(embedder=embedder, device="cpu"))
        observations = observe(pipeline, speech(start_s=7, end_s=23), None if whole_file else StreamOptions(30, 59))
        pipeline.close()
        return Channel(embedder, observations.clips, observations.embeddings)

    return spoken


@pytest.fixture(scope="module")
def live(spoken):
    """The reference for live clips, by embedder."""
    return functools.cache(lambda embedder: Expected(spoken(embedder).repeated(2 * CONTEXT_CLIPS)))


@pytest.fixture(scope="module")
def whole_file(spoken):
    """The reference for more clips than one request stores, or has as keys."""
    return Expected(spoken("campplus", whole_file=True).repeated(MOST_KEYS + 20))


class Bench(NamedTuple):
    network: object
    """It gives the device's network for an embedder."""
    tolerance: float


@pytest.fixture(scope="module", params=["cpu", *GPUS])
def bench(request):
    if request.param == "cpu":
        from streamseg.backends.cpu.diarizer import CpuNetwork
        from streamseg.backends.cpu.workers import Workers

        workers = Workers(2)
        yield Bench(functools.cache(lambda name: CpuNetwork(DiarizerWeights.of(name), workers)), CPU_TOLERANCE)
        workers.close()
    else:
        from streamseg.backends.cuda.device import Device
        from streamseg.backends.cuda.diarizer import CudaNetwork

        device = Device(arch=request.param)
        yield Bench(functools.cache(lambda name: CudaNetwork(device, DiarizerWeights.of(name))), GPU_TOLERANCE)


def answer(network, channel, queries, keys):
    """The scores from a new memory that has all of a channel's clips."""
    memory = network.open_memory(len(channel.clips))
    (scores,) = run(network, [channel.request(memory, queries, keys)])
    network.close_memory(memory)
    return scores


@pytest.mark.parametrize("embedder", ["campplus", "builtin"])
def test_live_clips_meet_the_reference(bench, live, embedder):
    expected = live(embedder)
    keys = np.arange(len(expected.channel.clips))
    queries = np.array([0, 1, 9, 20, CONTEXT_CLIPS - 1, CONTEXT_CLIPS, keys[-1]])
    scores = answer(bench.network(embedder), expected.channel, queries, keys)
    expected.check(scores, queries, keys, bench.tolerance)
    assert scores.same.min() < 0.1 < 0.9 < scores.same.max(), "the excerpt has two people"
    assert expected.channel.clips["span_overlap"].max() > 0, "and overlap"


def test_the_widest_embeddings_meet_the_reference(bench, spoken):
    _, clips, embeddings = spoken("campplus").repeated(8)
    expected, rows = Expected(Channel("resnet34", clips, np.hstack([embeddings, embeddings[:, :64]]))), np.arange(8)
    expected.check(answer(bench.network("resnet34"), expected.channel, rows, rows), rows, rows, bench.tolerance)


def test_a_clip_without_an_embedding_and_clips_years_apart_meet_the_reference(bench, spoken):
    channel, rows = spoken("campplus").repeated(8), np.arange(8)
    channel.embeddings[2] = 0
    for field in ("number", "start", "stop"):
        channel.clips[field][4:] += 1 << 33
    Expected(channel).check(answer(bench.network("campplus"), channel, rows, rows), rows, rows, bench.tolerance)


@pytest.mark.parametrize("count", [1, 31, 33, MOST_KEYS - 1, MOST_KEYS])
def test_any_number_of_keys_in_any_order(bench, whole_file, count):
    keys = np.random.default_rng(count).permutation(len(whole_file.channel.clips))[:count]
    queries = np.array([keys[-1], 3])
    scores = answer(bench.network("campplus"), whole_file.channel, queries, keys)
    whole_file.check(scores, queries, keys, bench.tolerance)


def test_the_requests_of_a_whole_file_meet_the_reference(bench, whole_file):
    """They store without asking, and then ask for a block of clips at a time without storing."""
    network, (_, clips, embeddings), asked = bench.network("campplus"), whole_file.channel, []

    class Recorder:
        open_memory, close_memory = network.open_memory, network.close_memory

        def run(self, request):
            asked.append((request, network.run(request)))
            return asked[-1][1]

    rows = np.zeros(1, ROW)
    rows["final"], rows["frames"], rows["clips"] = 1, 1, len(clips)
    observations = Observations(rows, np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32), clips, embeddings)
    diarizer = OfflineDiarizer(observations, DiarizerWeights.of("campplus").thresholds, FRAME_S)
    diarizer.run(Recorder(), SpeakerCounts(1, 64), None)

    assert [(len(request.clips), len(scores.same)) for request, scores in asked[:2]] == [(256, 0), (20, 0)]
    assert max(len(request.queries) for request, _ in asked) == 64
    for request, scores in asked[2], asked[-1]:
        keys, ends = request.keys[request.keys != NO_KEY], scores._make(each[[0, -1]] for each in scores)
        whole_file.check(ends._replace(same=ends.same[:, : len(keys)]), request.queries[[0, -1]], keys, bench.tolerance)


def test_a_memory_that_grows_clip_by_clip_and_reuses_its_rows(bench, live):
    network, expected, size = bench.network("campplus"), live("campplus"), CONTEXT_CLIPS + 8
    rows = np.resize(np.random.default_rng(0).permutation(size), len(expected.channel.clips))
    memory = network.open_memory(size)
    for newest in range(len(rows)):
        keys = np.arange(max(newest + 1 - size, 0), newest + 1)
        request = expected.channel.request(memory, keys[-2:], keys, store=slice(newest, newest + 1), rows=rows)
        (scores,) = run(network, [request])
        if newest in (0, 1, size - 1, size, len(rows) - 1):
            expected.check(scores, keys[-2:], keys, bench.tolerance)
    network.close_memory(memory)


def test_a_new_memory_holds_nothing_of_a_closed_one_and_harms_no_other(bench, live, whole_file):
    network, channel, rows = bench.network("campplus"), live("campplus").channel, np.arange(40)
    kept = network.open_memory(len(channel.clips))
    (first,) = run(network, [channel.request(kept, rows[-4:], rows)])
    copy = [each.copy() for each in first]
    answer(network, whole_file.channel, rows, rows)
    network.close_memory(network.open_memory(0))
    assert_same_bits(answer(network, channel, rows[-4:], rows), copy)
    assert_same_bits(run(network, [channel.request(kept, rows[-4:], rows, store=slice(0))])[0], copy)
    assert_same_bits(first, copy)
    network.close_memory(kept)


def test_an_answer_has_the_same_bits_in_any_batch(bench, live, whole_file):
    """One of the requests has NaN for its embeddings, one only stores, and one does nothing."""
    network, short, long = bench.network("campplus"), live("campplus").channel, whole_file.channel
    broken = short._replace(embeddings=np.full_like(short.embeddings, np.nan))
    work = [
        (short, np.arange(60, 64), np.arange(64)),
        (broken, np.arange(3), np.arange(9)),
        (long, NO_ROWS, NO_ROWS),
        (long, np.arange(17), np.arange(MOST_KEYS)),
        (short, np.array([5]), np.array([7])),
    ]
    alone = [answer(network, *each) for each in work]
    memories = [network.open_memory(len(long.clips)) for _ in range(len(work) + 1)]
    requests = [channel.request(memory, *rows) for memory, (channel, *rows) in zip(memories[1:], work, strict=True)]
    idle, *together = run(network, [short.request(memories[0], store=slice(0)), *requests])
    for scores, expected in zip(together, alone, strict=True):
        assert_same_bits(scores, expected)
    assert idle.same.shape == (0, 0)
    assert np.isfinite(together[0].same).all()
    for memory in memories:
        network.close_memory(memory)


@pytest.mark.parametrize("bench", GPUS, indirect=True)
def test_more_clips_and_queries_than_one_launch_takes(bench, whole_file):
    from streamseg.backends.cuda.diarizer import MOST_CLIPS, MOST_QUERIES

    network, channel, rows = bench.network("campplus"), whole_file.channel, np.arange(MOST_KEYS)
    alone = answer(network, channel, rows, rows)
    memories = [network.open_memory(len(channel.clips)) for _ in range(2 * MOST_QUERIES // MOST_KEYS + 1)]
    assert len(memories) * len(channel.clips) > 2 * MOST_CLIPS
    run(network, [channel.request(memory) for memory in memories])
    asked = [np.roll(rows, index) for index in range(len(memories))]
    together = run(
        network,
        [channel.request(memory, own, rows, store=slice(0)) for memory, own in zip(memories, asked, strict=True)],
    )
    for scores, own in zip(together, asked, strict=True):
        assert_same_bits(scores, [each[own] for each in alone])
    for memory in memories:
        network.close_memory(memory)


@pytest.mark.gpu
def test_closed_memories_go_back_to_the_card_and_one_too_large_is_a_device_error(live):
    import cupy

    from streamseg.backends.cuda.device import Device
    from streamseg.backends.cuda.diarizer import CudaNetwork
    from streamseg.errors import DeviceError

    network, channel = CudaNetwork(Device(), DiarizerWeights.of("campplus")), live("campplus").channel
    rows = np.arange(len(channel.clips))
    before, (free, _) = answer(network, channel, rows, rows), cupy.cuda.runtime.memGetInfo()
    for _ in range(4):
        for memory in [network.open_memory(MOST_KEYS) for _ in range(256)]:
            network.close_memory(memory)
    assert free - cupy.cuda.runtime.memGetInfo()[0] < 50e6
    with pytest.raises(DeviceError, match="out of memory"):
        network.open_memory(1 << 30)
    assert_same_bits(answer(network, channel, rows, rows), before)
