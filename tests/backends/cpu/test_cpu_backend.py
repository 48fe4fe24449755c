"""What the CPU promises beyond the protocol: the same bits, however the work is arranged."""

import dataclasses
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from streamseg.backends.base import Window, Write
from streamseg.backends.cpu import backend as cpu
from streamseg.backends.cpu import scorer
from streamseg.backends.cpu.campplus import CampPlus
from streamseg.backends.cpu.filterbank import Filterbank
from streamseg.backends.cpu.sinc import Sinc
from streamseg.models.load import load_embedder, load_segmentation
from streamseg.models.weights import Affine
from tests.support import speech

WINDOW = 160_000
# The start of a stream, whole windows at several hops, one off the grid, and a restart after a gap.
SPANS = [(0, 4050), (0, 8100), (0, 157_950), (2000, 162_000), (2270, 162_270), (6320, 166_320), (6327, 166_327)]
SPANS += [(168_000, 170_377), (168_000, 174_427)]


@pytest.fixture(scope="module")
def weights(models):
    return load_segmentation(models), load_embedder("campplus", models)


@pytest.fixture(scope="module")
def audio():
    return speech(start_s=7) + np.float32(0.01)


@pytest.fixture(scope="module")
def fresh_scores(weights, audio):
    """Each window alone, on a ring that has seen no other."""
    backend, scores = cpu.CpuBackend(weights[0], None, threads=1), []
    for span in SPANS:
        ring = backend.open_ring(1 << 19)
        scores.append(backend.score([Write(ring, 0, audio)], [Window(ring, *span)]))
    return np.concatenate(scores)


@pytest.mark.parametrize(("threads", "per_call"), [(1, 1), (1, 2), (1, 9), (3, 5)])
def test_a_window_gives_the_same_bits_in_any_batch_and_company(weights, audio, fresh_scores, threads, per_call):
    backend = cpu.CpuBackend(weights[0], None, threads=threads)
    ring, other = backend.open_ring(1 << 19), backend.open_ring(1 << 19)
    backend.score([Write(ring, 0, audio), Write(other, 0, audio[::-1])], [])
    scores = []
    for first in range(0, len(SPANS), per_call):
        company = [Window(other, *SPANS[first])] if per_call > 1 else []
        windows = [Window(ring, *span) for span in SPANS[first : first + per_call]]
        scores.append(backend.score([], company + windows)[len(company) :])
    backend.close()
    np.testing.assert_array_equal(np.concatenate(scores), fresh_scores)


@pytest.mark.parametrize(
    ("embedder", "samples", "shortcuts"),
    [
        ("campplus", 19_440, False),
        ("campplus", 19_440, True),
        ("campplus", 33_000, False),
        ("builtin", 19_440, False),
        ("resnet34", 8000, False),
    ],
)
def test_a_clip_gives_the_same_bits_in_any_batch(weights, models, audio, embedder, samples, shortcuts):
    frame_starts = np.arange(0, samples, 270) + np.arange(0, 250_000, 50_000)[:, None]
    results = []
    for threads, per_call in [(1, 1), (1, 5), (2, 5)]:
        backend = cpu.CpuBackend(weights[0], load_embedder(embedder, models), threads=threads, shortcuts=shortcuts)
        rings = np.full(per_call, backend.open_ring(1 << 19))
        backend.score([Write(int(rings[0]), 0, audio)], [])
        calls = [backend.embedder.embed(rings, part, samples) for part in np.split(frame_starts, 5 // per_call)]
        results.append(np.concatenate(calls))
        backend.close()
    np.testing.assert_array_equal(results[1], results[0])
    np.testing.assert_array_equal(results[2], results[0])


def test_a_hop_filters_only_its_new_audio(weights, audio):
    sinc = Sinc(weights[0])
    earlier = sinc.filter(audio[:WINDOW], WINDOW, None)
    earlier.ranges[:] = np.nan
    later = sinc.filter(audio[4050 : WINDOW + 4050], WINDOW + 4050, earlier)
    assert np.isfinite(later.ranges).all(axis=(1, 2)).sum() == 4050 // 30


def test_digital_silence_is_computed_once(weights, monkeypatch):
    backend = cpu.CpuBackend(weights[0], None, threads=1)
    ring = backend.open_ring(1 << 18)
    first = backend.score([Write(ring, 0, np.zeros(8100, np.float32))], [Window(ring, 0, 4050)])
    monkeypatch.delattr(Sinc, "filter")
    np.testing.assert_array_equal(backend.score([], [Window(ring, 0, 8100)]), first)
    assert first.max() < 0.5


def test_remembered_windows_are_limited_and_freed(weights, audio, monkeypatch):
    monkeypatch.setattr(scorer, "REMEMBERED_RINGS", 2)
    backend = cpu.CpuBackend(weights[0], None, threads=1)
    rings = [backend.open_ring(1 << 18) for _ in range(3)]
    scores = backend.score([Write(ring, 0, audio[:8100]) for ring in rings], [Window(ring, 0, 8100) for ring in rings])
    assert (scores == scores[0]).all()
    assert len(backend._scorer._filtered) == 2
    for ring in rings:
        backend.close_ring(ring)
    assert not any(kept for kept in vars(backend._scorer).values() if isinstance(kept, dict))


def test_closing_ends_its_threads(weights, audio):
    before = set(threading.enumerate())
    backend = cpu.CpuBackend(weights[0], None, threads=2)
    ring = backend.open_ring(1 << 18)
    backend.score([Write(ring, 0, audio[:8100])], [Window(ring, 0, 4050), Window(ring, 0, 8100)])
    assert set(threading.enumerate()) - before
    backend.close()
    assert not set(threading.enumerate()) - before


def test_onnx_runtime_loads_without_telemetry():
    program = """
import os, sys
class Spy:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(name, os.environ.get("ORT_DISABLE_TELEMETRY"))
            sys.exit()
sys.meta_path.insert(0, Spy())
import streamseg.backends.cpu.backend
"""
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "onnxruntime 1\n"


@pytest.mark.parametrize(("taper", "gain"), [("povey", 1), ("hamming", 32768)])
def test_the_filterbank_meets_the_goldens(goldens, taper, gain):
    clip = speech()[slice(*goldens["clip_spans"][0])]
    np.testing.assert_allclose(Filterbank(taper, gain)(clip), goldens[f"fbank_{taper}"], atol=2e-4)


def test_campplus_on_integers_stays_near_its_floats(weights, audio):
    clips = [audio[start:][:19_440] for start in range(0, 280_000, 20_000)]
    floats, integers = (list(map(CampPlus(weights[1], integers=each), clips)) for each in (False, True))
    cosines = np.vecdot(floats, integers) / np.linalg.norm(floats, axis=1) / np.linalg.norm(integers, axis=1)
    assert 0.998 < np.median(cosines) < 0.99999
    assert cosines.min() > 0.995


def test_campplus_takes_a_batch_norm_with_negative_scales(weights, audio):
    """Negating what the last layer appends, and the scales that read it, leaves the network as it was."""
    *blocks, block = weights[1].blocks
    *layers, layer = block.layers
    signs = np.r_[np.ones(992), -np.ones(32)].astype(np.float32)
    block = dataclasses.replace(
        block,
        layers=(*layers, dataclasses.replace(layer, local=-layer.local)),
        norm=Affine(block.norm.scale * signs, block.norm.shift),
    )
    clip = audio[:8000]
    found = CampPlus(dataclasses.replace(weights[1], blocks=(*blocks, block)))(clip)
    np.testing.assert_allclose(found, CampPlus(weights[1])(clip), atol=1e-4)
