"""What is particular to the CUDA backend. tests/backends/test_contract.py has what both backends promise."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamseg.backends.base import Window, Write
from streamseg.errors import DeviceError
from streamseg.models.load import load_segmentation
from tests.support import exact, speech

pytestmark = pytest.mark.gpu

WINDOW = 160_000
HOP = 4050
DISTINCT = 33


@pytest.fixture(scope="module")
def weights(models):
    return load_segmentation(models)


@pytest.fixture
def make(weights):
    from streamseg.backends.cuda.backend import CudaBackend

    made = []

    def make(**options):
        made.append(CudaBackend(weights, None, **options))
        return made[-1]

    yield make
    for backend in made:
        backend.close()


@pytest.fixture(scope="module")
def meeting():
    return speech("meeting")


@pytest.fixture(scope="module")
def starts():
    return [5 * HOP * index for index in range(DISTINCT)]


@pytest.fixture(scope="module")
def expected(weights, meeting, starts):
    return exact.log_probabilities(weights, [meeting[start : start + WINDOW] for start in starts])


def windows_of(backend, audio, starts):
    ring = backend.open_ring(1 << 20)
    backend.score([Write(ring, 0, audio)], [])
    return [Window(ring, start, start + WINDOW) for start in starts]


def in_batches(backend, windows, size):
    firsts = range(0, len(windows), size)
    return np.concatenate([backend.log_probabilities([], windows[first : first + size]) for first in firsts])


def assert_within_tolerance(found, expected):
    assert (found.argmax(-1) == expected.argmax(-1)).mean() >= 0.9995
    assert np.abs(np.exp(found) - np.exp(expected)).mean() <= 1e-4


@pytest.mark.parametrize("arch", [None, 80, 75])
def test_every_variant_is_within_tolerance_with_the_same_bits_in_any_batch(make, meeting, starts, expected, arch):
    backend = make(arch=arch)
    windows = windows_of(backend, meeting, starts)
    alone = in_batches(backend, windows, 1)
    assert_within_tolerance(alone, expected)
    for size in (7, 32, 33):
        np.testing.assert_array_equal(in_batches(backend, windows, size), alone, f"in batches of {size}")


@pytest.mark.parametrize("arch", [None, 75])
def test_more_windows_than_a_batch_holds(make, meeting, starts, expected, arch):
    """A full batch takes `recur_batch`, and a lone window `recur_single`."""
    backend = make(arch=arch)
    chosen = np.sort(np.arange(2 * backend.batch + 5) % DISTINCT)
    windows = windows_of(backend, meeting, starts)
    together = [windows[index] for index in chosen]
    found = backend.log_probabilities([], together)
    assert_within_tolerance(found, expected[chosen])
    np.testing.assert_array_equal(found, in_batches(backend, windows, 1)[chosen])
    alone = np.concatenate([backend.score([], [window]) for window in windows])
    np.testing.assert_array_equal(backend.score([], together), alone[chosen])


@pytest.mark.parametrize("multiprocessors", [1, 14])
def test_the_grids_of_a_small_card(make, meeting, starts, expected, monkeypatch, multiprocessors):
    from streamseg.backends.cuda import backend as module

    class SmallCard(module.Device):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.multiprocessors = multiprocessors

    monkeypatch.setattr(module, "Device", SmallCard)
    backend = make()
    windows = windows_of(backend, meeting, starts)
    found = backend.log_probabilities([], windows)
    assert_within_tolerance(found, expected)
    np.testing.assert_array_equal(found, in_batches(backend, windows, 1))


def test_backends_that_crowd_one_card_finish_with_the_same_results(make, meeting):
    def run(count):
        backend = make()
        windows = windows_of(backend, meeting, range(0, 810 * count, 810))
        first = backend.score([], windows)
        return all(np.array_equal(backend.score([], windows), first) for _ in range(60))

    with ThreadPoolExecutor(5) as pool:
        assert all(pool.map(run, [1, 3, 40, 48, 300]))


@pytest.mark.parametrize("batch", [1, 7, 32, 33, 200])
def test_the_graph_equals_eager_launches_bit_for_bit(make, meeting, batch):
    results = []
    for backend in make(), make(eager=True):
        ring = backend.open_ring(1 << 20)
        for shift in (0, 270, 540):
            windows = [Window(ring, start, start + WINDOW) for start in range(shift, shift + 810 * batch, 810)]
            position = windows[-1].end - 270 if shift else 0
            results.append(backend.score([Write(ring, position, meeting[position : windows[-1].end])], windows))
    assert np.array_equal(results[:3], results[3:])
    assert not np.array_equal(results[0], results[1])


def test_a_driver_before_12_3_gets_no_early_launch_and_the_same_bits(make, meeting, monkeypatch):
    from streamseg.backends.cuda import device

    def scores():
        backend = make()
        return backend.score([], windows_of(backend, meeting, [HOP]))

    expected = scores()
    monkeypatch.setattr(device.runtime, "driverGetVersion", lambda: 12020)
    monkeypatch.setattr(device, "EarlyKernel", None)
    assert np.array_equal(scores(), expected)


@pytest.mark.parametrize("streams", [129, 300, 700])
def test_many_live_streams_get_their_own_new_audio_in_every_part_of_a_batch(make, meeting, streams):
    """The writes come in another order than the windows, and the first ring has a window in the last part too."""
    backend = make()
    rings, starts = [backend.open_ring(1 << 18) for _ in range(streams)], 270 * np.arange(streams)
    backend.score([Write(ring, 0, meeting[start:][:WINDOW]) for ring, start in zip(rings, starts, strict=True)], [])
    for end in (WINDOW + HOP, WINDOW + 2 * HOP):
        writes = [
            Write(ring, end - HOP, meeting[start:][end - HOP : end]) for ring, start in zip(rings, starts, strict=True)
        ]
        found = backend.score(writes[::-1], [Window(ring, end - WINDOW, end) for ring in [*rings, rings[0]]])
        expected = backend.score([], windows_of(backend, meeting, (starts + end - WINDOW).tolist()))
        np.testing.assert_array_equal(found, [*expected, expected[0]])


@pytest.mark.parametrize("arch", [None, 75])
def test_the_lstm_input_meets_its_golden(make, goldens, arch):
    backend = make(arch=arch)
    backend.score([], windows_of(backend, speech("dialogue"), [goldens["window_spans"][2, 0]]))
    features = backend._device.download(backend._workspace.features)[0, :, :60]
    assert np.linalg.norm(features - goldens["lstm_input"]) <= 2e-3 * np.linalg.norm(goldens["lstm_input"])


@pytest.mark.parametrize("arch", [None, 75])
@pytest.mark.parametrize("copies", [1, 25], ids=["few", "many"])
def test_awkward_audio_is_within_tolerance(make, weights, arch, copies):
    voice = speech(start_s=17, end_s=27)
    voice /= voice.std()
    click = np.where(np.arange(WINDOW) == 80_000, np.float32(1), 0)
    kinds = [0 * voice, 0.05 * voice + 0.3, 1e-3 * voice, (4 * voice).clip(-1, 1), click]
    backend = make(arch=arch)
    windows = [window for audio in kinds for window in windows_of(backend, audio, [0] * copies)]
    found, expected = backend.log_probabilities([], windows)[::copies], exact.log_probabilities(weights, kinds)
    assert_within_tolerance(found, expected)
    assert np.abs(np.exp(found) - np.exp(expected)).mean(axis=(1, 2)).max() <= 1e-4


def test_a_live_stream_goes_round_its_ring_with_one_replay_a_hop_and_no_allocation(make, meeting, monkeypatch):
    backend = make()
    ends = range(HOP, 160 * HOP, HOP)
    whole = backend.open_ring(1 << 20)
    backend.score([Write(whole, 0, meeting)], [])
    expected = [backend.score([], [Window(whole, max(0, end - WINDOW), end)]) for end in ends]

    ring = backend.open_ring(1 << 18)
    for name in ("zeros", "pinned", "record", "copy"):
        monkeypatch.setattr(backend._device, name, None)
    monkeypatch.setattr(backend._uploaders[0], "_receive", None)
    for end, scores in zip(ends, expected, strict=True):
        hop = [Write(ring, end - HOP, meeting[end - HOP : end])], [Window(ring, max(0, end - WINDOW), end)]
        assert np.array_equal(backend.score(*hop), scores)


@pytest.mark.parametrize(("rings", "length"), [(2, 0), (1, 1), (3, 4097), (2100, 7), (2, 5_000_000)])
def test_writes_of_any_number_and_length_reach_their_rings(make, rings, length):
    backend, random = make(), np.random.default_rng(0)
    capacity = 1 << length.bit_length()
    writes = [
        Write(backend.open_ring(capacity), int(random.integers(1 << 40)), random.random(length, np.float32))
        for _ in range(rings)
    ]
    backend.score(writes, [Window(writes[0].ring, 0, 0)])
    for ring, position, samples in writes:
        held = np.roll(backend._device.download(backend._rings.array(ring)), -position % capacity)
        assert np.array_equal(held[:length], samples)
        assert not held[length:].any()


def test_the_later_of_two_writes_to_one_place_wins(make):
    backend = make()
    ring, ones = backend.open_ring(1 << 16), np.ones(20_000, np.float32)
    backend.score([Write(ring, 0, ones), Write(ring, (1 << 16) + 5000, 2 * ones)], [])
    held = backend._device.download(backend._rings.array(ring))
    assert np.array_equal(held[:25_000], np.repeat([1, 2], [5000, 20_000]))


@pytest.mark.parametrize("batch", [2, 80])
def test_nan_neither_hangs_nor_reaches_another_window(make, meeting, batch):
    backend = make()
    good = windows_of(backend, meeting, [0] * batch)
    (bad,) = windows_of(backend, np.full(WINDOW, np.nan, np.float32), [0])
    before = backend.score([], good)
    assert np.array_equal(backend.score([], [bad, *good[1:]])[1:], before[1:])
    assert np.array_equal(backend.score([], good), before)


def test_memory_is_bounded_and_close_returns_it(make, meeting):
    import cupy

    def used_mb():
        free, total = cupy.cuda.runtime.memGetInfo()
        return (total - free) / 1e6

    make().close()
    before, backend = used_mb(), make()
    (window,) = windows_of(backend, meeting, [0])
    for count in range(1, backend.batch + 8, 7):
        backend.score([], [window] * count)
    assert used_mb() - before < 100 + 2.1 * backend.batch
    backend.close()
    assert used_mb() - before < 50


def test_a_ring_too_large_for_the_card_is_a_device_error_and_harms_nothing(make, meeting):
    backend = make()
    windows = windows_of(backend, meeting, [0])
    before = backend.score([], windows)
    with pytest.raises(DeviceError, match="out of memory"):
        backend.open_ring(1 << 40)
    assert np.array_equal(backend.score([], windows), before)


FAULT = """
import sys
from pathlib import Path
from streamseg.backends.base import Window
from streamseg.backends.cuda.backend import CudaBackend
from streamseg.errors import DeviceError
from streamseg.models.load import load_segmentation

backend = CudaBackend(load_segmentation(Path(sys.argv[1])), None)
ring = backend.open_ring(1 << 18)
backend._rings.places[ring] = (0, 0)
for _ in range(2):
    try:
        backend.score([], [Window(ring, 0, 1000)] * int(sys.argv[2]))
    except DeviceError as error:
        print(error)
backend.close()
"""


@pytest.mark.parametrize("windows", ["1", "2"])
def test_a_fault_on_the_device_is_a_device_error_from_then_on(models, windows):
    """This runs in a process of its own, since CUDA does not recover from a kernel that reads a null pointer."""
    result = subprocess.run([sys.executable, "-c", FAULT, models, windows], capture_output=True, text=True, check=True)
    assert result.stdout.count("The GPU failed") == 2
    assert "Traceback" not in result.stderr


def test_probe_names_the_card_and_refuses_one_that_is_not_there(make):
    from streamseg.backends.cuda.probe import probe

    assert probe(0).strip()
    with pytest.raises(DeviceError, match="no cuda:99"):
        probe(99)
    with pytest.raises(DeviceError):
        make(index=99)
