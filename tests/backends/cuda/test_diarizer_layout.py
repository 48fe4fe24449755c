"""NumPy and the kernels agree on the diarizer's structures. The compiler checks that, so it needs no GPU."""

import shutil

import numpy as np
import pytest

from streamseg.backends.base import NO_KEY, Request
from streamseg.backends.cuda.diarizer_layout import (
    COMPARISON,
    NEW_CLIP,
    ROW_BYTES,
    pack_clips,
    pack_comparisons,
    packed_weights,
)
from streamseg.models import diarizer
from streamseg.models.diarizer import CLIP, CLIP_FEATURES, MOST_KEYS, PAIR_FEATURES, DiarizerWeights

pytest.importorskip("cuda.bindings", reason="needs NVRTC")
from streamseg.backends.cuda import compiler


@pytest.mark.slow
def test_the_kernels_have_the_sizes_and_constants_of_the_host(tmp_path, monkeypatch):
    shared = "DIMENSIONS", "WIDTH", "PAIR_WIDTH", "HEADS", "ENCODER_LAYERS", "DECODER_LAYERS", "SUMMARY"
    facts = {name: getattr(diarizer, name) for name in shared} | {
        "CONTEXT": diarizer.CONTEXT_CLIPS,
        "THREADS": diarizer.MOST_KEYS,
        "CLIP_FEATURES": len(CLIP_FEATURES),
        "PAIR_FEATURES": len(PAIR_FEATURES),
        "1 + PROBES": len(diarizer.EMBEDDING_FEATURES),
        "QUIETNESS": list(CLIP_FEATURES).index("quietness"),
        "sizeof(Clip)": CLIP.itemsize,
        "sizeof(Row)": ROW_BYTES,
        "sizeof(NewClip)": NEW_CLIP.itemsize,
        "sizeof(Comparison)": COMPARISON.itemsize,
    }
    sizes = [packed_weights(DiarizerWeights.of(name).tensors).nbytes for name in ("campplus", "builtin", "resnet34")]
    claims = [f"{name} == {value}" for name, value in facts.items()] + [f"sizeof(Weights) == {size}" for size in sizes]
    shutil.copytree(compiler.KERNELS, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "diarizer.cu").open("a") as source:
        source.writelines(f'static_assert({claim}, "{claim}");\n' for claim in claims)
    monkeypatch.setattr(compiler, "KERNELS", tmp_path)
    assert b"compare_clips" in compiler.compile_file("diarizer", "compute_75")


def test_a_request_is_packed_in_parts_that_each_have_their_own_keys():
    random, blocks = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 2])
    clips = random.integers(0, 100, 5 * CLIP.itemsize, np.uint8).view(CLIP)
    keys = np.where(np.arange(MOST_KEYS) < np.array([[7], [MOST_KEYS], [1]]), np.arange(MOST_KEYS), NO_KEY)
    stored = clips, random.random((5, 192), np.float32), np.arange(5) << 40, random.integers(-1, 99, (5, 32))
    request = Request(*stored, np.array([30, 40, 50]), keys.astype(np.int32), np.arange(6) + 10, blocks)

    jobs = np.zeros(3, NEW_CLIP)
    assert (pack_clips(request, 0, jobs), pack_clips(request, 3, jobs)) == (3, 2)
    for packed, given in zip(
        (jobs["clip"], jobs["embedding"][:, :192], jobs["memory"], jobs["context"]), stored, strict=True
    ):
        np.testing.assert_array_equal(packed, given[[3, 4, 2]])

    jobs, packed_keys = np.zeros(4, COMPARISON), np.zeros((4, MOST_KEYS), np.int32)
    assert pack_comparisons(request, 0, jobs, packed_keys) == 4
    assert jobs.tolist() == [(30, 10, 7, 0, 0), (30, 11, 7, 0, 0), (30, 12, 7, 0, 0), (40, 13, MOST_KEYS, MOST_KEYS, 0)]
    assert pack_comparisons(request, 4, jobs, packed_keys) == 2
    assert jobs[:2].tolist() == [(40, 14, MOST_KEYS, 0, 0), (50, 15, 1, MOST_KEYS, 0)]
    np.testing.assert_array_equal(packed_keys[:2], keys[1:])
