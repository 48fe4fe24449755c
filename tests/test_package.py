"""The package's shape: what it exports, what it loads, and that it runs when installed elsewhere."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv

import pytest
import soundfile

import streamseg
from tests.support import ROOT, program, speech
from tests.support.contract import check_run, of, parse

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


def test_every_public_name_is_in_the_manual():
    manual = (ROOT / "docs/python.md").read_text()
    assert [name for name in streamseg.__all__ if not re.search(rf"\b{name}\b", manual)] == []


def test_importing_loads_nothing_heavy():
    script = "import streamseg, sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "streamseg.engine" in loaded
    assert not loaded & {"cupy", "av", "sounddevice", "starlette", "uvicorn", "onnxruntime", "textual", "scipy"}


def test_the_package_has_one_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["version"] == streamseg.__version__


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs(tmp_path, models, origin):
    """The new environment borrows this one's dependencies, but not its link to the checkout."""
    clone = tmp_path / "clone"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shipped = {
        FOLDERS[path.relative_to(clone).parts[0]].replace(".", "/") + "/" + "/".join(path.relative_to(clone).parts[1:])
        for path in clone.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    pip = [sys.executable, "-m", "pip", "-q"]
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, clone], check=True)
        (target,) = tmp_path.glob("*.whl")
    else:
        git = [program("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "test"]):
            subprocess.run([*git, *command], check=True)
        target = f"git+{clone.as_uri()}"
    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, target], check=True)
    shutil.rmtree(clone)
    assert [name for name in shipped if not (site / name).is_file()] == []

    venv.create(tmp_path / "env", symlinks=True)
    soundfile.write(tmp_path / "talk.wav", speech(start_s=11.1, end_s=13), 16000)
    output = subprocess.check_output(
        [tmp_path / "env/bin/python", site / "bin/streamseg", "run", "talk.wav"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])},
    )
    assert of(streamseg.TurnEnded, check_run(parse(output)))
