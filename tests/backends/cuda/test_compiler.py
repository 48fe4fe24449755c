"""Compiling and caching need NVRTC, but no GPU."""

import shutil

import pytest

from streamseg.errors import DeviceError

pytest.importorskip("cuda.bindings", reason="needs NVRTC")
from streamseg.backends.cuda import compiler

FILES = sorted(path.stem for path in compiler.KERNELS.glob("*.cu"))


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """A folder with one small kernel, and an empty cache beside it."""
    folder = tmp_path / "kernels"
    folder.mkdir()
    (folder / "value.cuh").write_text("constexpr int VALUE = 1;")
    (folder / "small.cu").write_text('#include "value.cuh"\nextern "C" __global__ void small(int* x) { *x = VALUE; }')
    monkeypatch.setattr(compiler, "KERNELS", folder)
    monkeypatch.setattr(compiler.platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("name", FILES)
def test_every_kernel_compiles(name, target):
    code = compiler.compile_file(name, target)
    assert code.startswith(b"\x7fELF")
    assert b".text." in code


def test_older_variants_and_unknown_cards_get_ptx():
    assert compiler.target_for(86) == "sm_86"
    assert compiler.target_for(90, 75) == "compute_75"
    assert compiler.target_for(75, 90) == "sm_75"
    assert compiler.target_for(990).startswith("compute_")
    assert b".target sm_75" in compiler.compile_file("normalize", "compute_75")


def test_a_second_start_does_not_compile(kernels, monkeypatch):
    first = compiler.cached_file("small", "sm_80")
    monkeypatch.setattr(compiler, "compile_file", None)
    assert compiler.cached_file("small", "sm_80") == first


def test_the_cache_follows_headers_and_targets(kernels):
    first = compiler.cached_file("small", "sm_80")
    assert compiler.cached_file("small", "sm_90") != first
    (kernels / "value.cuh").write_text("constexpr int VALUE = 2;")
    assert compiler.cached_file("small", "sm_80") != first


def test_a_damaged_or_unwritable_cache_only_costs_time(kernels, tmp_path):
    first = compiler.cached_file("small", "sm_80")
    (stored,) = (tmp_path / "cache/kernels").iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert compiler.cached_file("small", "sm_80") == first
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert compiler.cached_file("small", "sm_80") == first


def test_a_compile_error_names_the_file_and_the_cause(kernels):
    (kernels / "value.cuh").write_text("")
    with pytest.raises(DeviceError, match=r"(?s)small\.cu does not compile for sm_80.*VALUE"):
        compiler.cached_file("small", "sm_80")
