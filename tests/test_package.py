"""The package's shape: what it exports, what it loads, and that it runs when installed elsewhere."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import numpy
import pytest

import streamseg
from tests.support import ROOT, program

FOLDERS = {"streamseg": "streamseg", "apps": "streamseg.apps", "kernels": "streamseg.kernels"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "streamseg":
            yield f"streamseg.{node.attr}"


def test_apps_use_only_public_names_and_the_library_no_app():
    public = {"streamseg", "streamseg.__version__", *(f"streamseg.{name}" for name in streamseg.__all__)}
    used = {name for path in (ROOT / "apps").rglob("*.py") for name in imports(path) if name.startswith("streamseg")}
    assert "streamseg.Engine" in used
    assert used <= public
    in_library = {name for path in (ROOT / "streamseg").rglob("*.py") for name in imports(path)}
    assert not [name for name in in_library if re.match(r"streamseg\.apps|apps|torch", name)]


@pytest.mark.parametrize(
    "module", ["streamseg", *(f"streamseg.apps.cli.{name}" for name in ("run", "diarize", "export"))]
)
def test_importing_loads_nothing_heavy(module):
    script = f"import {module}, sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "streamseg.engine" in loaded
    assert not loaded & {"cupy", "av", "sounddevice", "starlette", "uvicorn", "onnxruntime", "textual", "scipy"}


def test_the_package_has_one_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["version"] == streamseg.__version__


def test_the_compose_files_follow_the_schema_and_name_targets_that_are_not_root():
    files = sorted(ROOT.glob("compose*.yaml"))
    subprocess.run([sys.executable, "-m", "check_jsonschema", "--builtin-schema", "compose-spec", *files], check=True)
    stages = dict(re.findall(r"(?ms)^FROM \S+ AS (\w+)(.*?)(?=^FROM|\Z)", (ROOT / "Dockerfile").read_text()))
    targets = {target for file in files for target in re.findall(r"target: (\w+)", file.read_text())}
    assert targets == {"cpu", "cuda"}
    assert all(re.search(r"(?m)^USER [1-9]", stages[target]) for target in targets)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A repository of what the package is made of, with the source archive and the wheel from it in `dist`."""
    clone = tmp_path_factory.mktemp("clone")
    for folder in [*FOLDERS, "docs"]:
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "MANIFEST.in", "README.md", "CHANGELOG.md", "LICENSE", "config.toml"):
        shutil.copy(ROOT / name, clone)
    git = [program("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "test"]):
        subprocess.run([*git, *command], check=True)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", clone], check=True, cwd=clone.parent)
    return clone


@pytest.mark.slow
def test_the_wheel_and_the_source_archive_pass_twine(built):
    files = list((built / "dist").iterdir())
    assert {file.suffix for file in files} == {".whl", ".gz"}
    subprocess.run([sys.executable, "-m", "twine", "check", "--strict", *files], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["whl", "tar.gz", "git"])
def test_installed_outside_the_checkout_it_runs_the_demo_and_compiles_only_at_first(tmp_path, models, built, origin):
    """The new environment borrows this one's dependencies, but not its link to the checkout.

    Each origin is installed in the same place, so the diarizer's machine code of the first serves the others.
    """
    target = f"git+{built.as_uri()}" if origin == "git" else next(built.glob(f"dist/*.{origin}"))
    site, cache, pip = built / "site", built / "machine-code", [sys.executable, "-m", "pip", "-q"]
    shutil.rmtree(site, ignore_errors=True)
    subprocess.run([*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, target], check=True)
    shipped = [
        site / package.replace(".", "/") / path.relative_to(built / folder)
        for folder, package in FOLDERS.items()
        for path in (built / folder).rglob("*")
        if path.is_file()
    ]
    assert {"diarizer.cu", "diarizer.cuh", "diarizer-campplus.safetensors"} < {path.name for path in shipped}
    assert [path for path in shipped if not path.exists()] == []

    venv.create(tmp_path / "env", symlinks=True)
    paths, before = [str(site), str(Path(numpy.__file__).parents[1])], machine_code(cache)
    done = subprocess.run(
        [tmp_path / "env/bin/python", site / "bin/streamseg", "demo"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "NUMBA_CACHE_DIR": str(cache)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert ("Compiling our numerical code" in done.stderr) == (machine_code(cache) != before) == (not before)
    merged = set(re.findall(r"(S\d+) was S\d+ all along", done.stdout))
    assert set(re.findall(r"\bS\d+\b", done.stdout)) - merged == {"S1", "S2", "S3"}


def machine_code(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}
