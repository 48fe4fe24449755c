"""What the engine may expect of either backend."""

import functools

import numpy as np
import pytest

from streamseg.backends.base import Window, Write
from streamseg.models.load import load_embedder, load_segmentation
from tests.support import embedder_oracle, exact, speech

WINDOW = 160_000


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend_with(request, models):
    """The device's backend with a given embedder."""
    if request.param == "cpu":
        from streamseg.backends.cpu.backend import CpuBackend

        make = functools.partial(CpuBackend, threads=1)
    else:
        from streamseg.backends.cuda.backend import CudaBackend as make
    made = {}

    def get(embedder):
        if embedder not in made:
            made[embedder] = make(load_segmentation(models), embedder and load_embedder(embedder, models))
        return made[embedder]

    yield get
    for backend in made.values():
        backend.close()


@pytest.fixture
def backend(backend_with):
    return backend_with("campplus")


def ring_of(backend, audio, *, position=0, capacity=1 << 20):
    ring = backend.open_ring(capacity)
    assert backend.score([Write(ring, position, audio)], []).shape == (0, 3, 589)
    return ring


def embed(backend, ring, starts, samples):
    pieces = np.array([np.arange(start, start + samples, 270) for start in starts], np.int64)
    return backend.embedder.embed(np.full(len(starts), ring, np.int64), pieces, samples)


def cosine(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def assert_within_tolerance(log_probabilities, expected):
    assert (log_probabilities.argmax(-1) == expected.argmax(-1)).mean() >= 0.9995
    assert np.abs(np.exp(log_probabilities) - np.exp(expected)).mean() <= 1e-4


def assert_same_scores(scores, expected):
    assert np.abs(scores - expected).mean() <= 1e-4


def test_segmentation_meets_the_goldens(backend, goldens):
    ring = ring_of(backend, speech())
    windows = [Window(ring, *span) for span in goldens["window_spans"].tolist()]
    order = np.argsort([window.end for window in windows])
    found = backend.log_probabilities([], [windows[i] for i in order])
    assert_within_tolerance(found, goldens["log_probabilities"][order])


def test_the_float64_network_meets_the_goldens(models, goldens):
    found = exact.log_probabilities(load_segmentation(models), [speech()[:WINDOW]])
    np.testing.assert_allclose(found, goldens["log_probabilities"][:1], atol=1e-3)


def test_audio_that_magnifies_rounding_stays_within_tolerance(backend, models):
    voice = speech(start_s=17, end_s=27)
    voice /= np.sqrt(np.mean(voice**2))
    kinds = {
        "silence": 0 * voice,
        "a constant": 0 * voice + 0.25,
        "DC offset": 0.05 * voice + 0.3,
        "-60 dBFS": 1e-3 * voice,
        "-60 dBFS on a DC offset": 1e-3 * voice + 0.3,
        "clipping": (4 * voice).clip(-1, 1),
        "integer scale": 3000 * voice,
    }
    windows = [Window(ring_of(backend, audio, capacity=1 << 18), 0, WINDOW) for audio in kinds.values()]
    found = backend.log_probabilities([], windows)
    expected = exact.log_probabilities(load_segmentation(models), list(kinds.values()))
    assert_within_tolerance(found, expected)
    errors = dict(zip(kinds, np.abs(np.exp(found) - np.exp(expected)).mean((1, 2)), strict=True))
    assert {kind: error for kind, error in errors.items() if not error <= 1e-4} == {}


def test_scores_are_the_powerset_summed_by_slot(backend):
    ring = ring_of(backend, speech(start_s=8, end_s=18))
    _, one, two, three, one_two, one_three, two_three = np.exp(
        backend.log_probabilities([], [Window(ring, 0, WINDOW)])
    )[0].T
    scores = backend.score([], [Window(ring, 0, WINDOW)])
    assert scores.dtype == np.float32
    assert (scores > 0.5).sum(axis=1).max() == 2, "the excerpt has overlap"
    expected = [one + one_two + one_three, two + one_two + two_three, three + one_three + two_three]
    np.testing.assert_allclose(scores, [expected], atol=1e-5)


def test_a_short_window_is_padded_with_zeros_not_with_what_the_ring_holds(backend):
    audio = speech(start_s=7, end_s=17)
    padded = np.concatenate([np.zeros(WINDOW - 40_500, np.float32), audio[-40_500:]])
    windows = [Window(ring_of(backend, audio), WINDOW - 40_500, WINDOW), Window(ring_of(backend, padded), 0, WINDOW)]
    assert_same_scores(*backend.score([], windows))


@pytest.mark.parametrize("position", [200_001, 2**33 - 50_000], ids=["wrapped", "after six days"])
def test_rings_wrap_around(backend, position):
    audio = speech(start_s=7, end_s=17)
    plain, wrapped = ring_of(backend, audio), ring_of(backend, audio, position=position, capacity=1 << 18)
    assert_same_scores(*backend.score([], [Window(plain, 0, WINDOW), Window(wrapped, position, position + WINDOW)]))
    clips = embed(backend, plain, [45_000], 19_200), embed(backend, wrapped, [position + 45_000], 19_200)
    assert cosine(*clips) >= 0.9999


def test_streams_that_share_a_call_get_their_own_results(backend):
    recordings = [speech(start_s=start, end_s=start + 3) for start in (7, 12, 21)]
    solo = [backend.score([], [Window(ring_of(backend, audio), 0, 48_000)])[0] for audio in recordings]
    rings = [backend.open_ring(1 << 18) for _ in recordings]
    writes = [
        Write(ring, start, audio[start : start + 24_000])
        for start in (0, 24_000)
        for ring, audio in zip(rings, recordings, strict=True)
    ]
    together = backend.score(writes, [Window(ring, 0, end) for end in (24_000, 48_000) for ring in rings])
    assert_same_scores(together[3:], np.array(solo))


def test_a_new_ring_remembers_nothing_of_a_closed_one(backend):
    first, second = speech(start_s=7, end_s=10), speech(start_s=20, end_s=23)
    expected = backend.score([], [Window(ring_of(backend, second), 0, 48_000)])
    ring = ring_of(backend, first)
    backend.score([], [Window(ring, 0, 48_000 - 4050)])
    backend.close_ring(ring)
    assert_same_scores(backend.score([], [Window(ring_of(backend, second), 0, 48_000)]), expected)


def test_results_are_the_callers_to_keep(backend):
    ring = ring_of(backend, speech(end_s=20))
    kept = backend.score([], [Window(ring, 0, WINDOW)]), embed(backend, ring, [120_000], 19_200)
    copies = [array.copy() for array in kept]
    backend.score([], [Window(ring, WINDOW, 2 * WINDOW)])
    embed(backend, ring, [250_000], 19_200)
    assert all(map(np.array_equal, kept, copies))


@pytest.mark.parametrize(
    ("embedder", "key"), [("campplus", "campplus"), ("builtin", "builtin"), ("resnet34", "resnet34_seeded")]
)
def test_embeddings_meet_the_goldens(backend_with, goldens, embedder, key):
    backend = backend_with(embedder)
    ring = ring_of(backend, speech())
    for (start, end), expected in zip(goldens["clip_spans"].tolist(), goldens[key], strict=True):
        (found,) = embed(backend, ring, [start], end - start)
        assert cosine(found, expected) >= 0.9999
        assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(expected), rel=0.01)


def test_the_builtin_embedder_equals_float64_all_through_a_meeting(backend_with):
    backend, audio, weights = backend_with("builtin"), speech("meeting"), load_embedder("builtin", None)
    ring = ring_of(backend, audio)
    for start, samples in zip(range(20_000, 900_000, 150_000), [8001, 19_440, 32_400] * 2, strict=True):
        expected = embedder_oracle.embed(audio[start : start + samples], weights)
        assert cosine(embed(backend, ring, [start], samples)[0], expected) >= 0.9999


def test_a_clip_is_its_pieces_joined(backend):
    audio = speech(end_s=20)
    pieces = np.tile(270 * np.r_[430:445, 700:709], 3)
    joined = np.concatenate([audio[start : start + 270] for start in pieces])
    found = backend.embedder.embed(np.array([ring_of(backend, audio)]), pieces[None], len(joined))
    assert cosine(found, embed(backend, ring_of(backend, joined), [0], len(joined))) >= 0.9999


def test_any_number_of_clips(backend):
    ring, starts = ring_of(backend, speech()), range(110_000, 440_000, 30_000)
    together = embed(backend, ring, starts, 19_200)
    alone = np.concatenate([embed(backend, ring, [start], 19_200) for start in starts])
    assert cosine(together, alone).min() >= 0.9999
    assert backend.embedder.embed(np.zeros(0, np.int64), np.zeros((0, 72), np.int64), 19_200).shape == (0, 192)


@pytest.mark.parametrize("embedder", ["campplus", "builtin", "resnet34"])
def test_silence_and_the_loudest_audio_give_finite_embeddings(backend_with, embedder):
    backend = backend_with(embedder)
    audio = np.concatenate([np.zeros(8100, np.float32), 32768 * np.sign(speech(start_s=11, end_s=12))])
    assert np.isfinite(embed(backend, ring_of(backend, audio), [0, 4000, 8100], 8000)).all()


def test_it_describes_itself(backend_with):
    backend = backend_with(None)
    assert backend.embedder is None
    assert backend.device in ("cpu", "cuda:0")
    assert backend.batch >= 1
