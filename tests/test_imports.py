"""Imports run one way. Those inside functions and those for types alone count too."""

import ast
import graphlib
from importlib.util import resolve_name

import pytest

from streamseg import timebase
from tests.support import ROOT

LIBRARY = [
    "errors timebase retry startup",
    "text events files",
    "settings state",
    "config timeline sources models",
    "backends tracking meeting",
    "voices",
    "pipeline",
    "hindsight",
    "engine tuning",
    "sinks blocking",
    "diagnosis",
]
APPS = ["apps.captions apps.evaluation apps.monitor", "apps.export", "apps.server", "apps.ray apps.cli"]
LAYERS = {part: level for level, parts in enumerate([*LIBRARY, "", *APPS]) for part in parts.split() or [""]}
"""A part may import only from those on earlier lines. Between the library and the apps is `streamseg` itself."""


def read_imports():
    """For each module, the (module, name) pairs that it imports."""
    found = {}
    for path in [*(ROOT / "streamseg").rglob("*.py"), *(ROOT / "apps").rglob("*.py")]:
        *folders, stem = path.relative_to(ROOT).with_suffix("").parts
        package = ".".join(folders if folders[0] == "streamseg" else ["streamseg", *folders])
        pairs = found[package if stem == "__init__" else f"{package}.{stem}"] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                pairs |= {(alias.name, "") for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                pairs |= {(module, alias.name) for alias in node.names}
    return found


IMPORTS = read_imports()
GRAPH = {
    importer: {f"{module}.{name}" if f"{module}.{name}" in IMPORTS else module for module, name in pairs} & set(IMPORTS)
    for importer, pairs in IMPORTS.items()
}


def part_of(module):
    names = module.split(".")[1:]
    return ".".join(names[: 2 if names[:1] == ["apps"] else 1])


def test_there_is_no_cycle():
    assert "streamseg.engine.run" in GRAPH["streamseg.engine.scheduler"]
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_each_part_imports_only_from_those_below_it():
    edges = {(part_of(importer), part_of(module)) for importer, modules in GRAPH.items() for module in modules}
    assert ("apps.cli", "apps.server") in edges
    assert {(user, used) for user, used in edges if user != used and LAYERS[user] <= LAYERS[used]} == set()


@pytest.mark.parametrize("module", ["pipeline.pipeline", "engine.run", "engine.inbox", "engine.queue", "state"])
def test_the_pure_modules_neither_wait_nor_read_a_clock(module):
    assert not {name for name, _ in IMPORTS[f"streamseg.{module}"]} & {"asyncio", "time", "threading", "os", "pathlib"}


def test_only_code_for_one_network_knows_its_geometry():
    names = {"FRAME_SAMPLES", "FRAME_S", "WINDOW_SAMPLES", "WINDOW_FRAMES", "BLIND_FRAMES", "SLOTS", "frames_covering"}
    assert names <= set(vars(timebase))
    constants = {("streamseg.timebase", name) for name in (*names, "PYANNOTE")}
    users = {part_of(module) for module, pairs in IMPORTS.items() if pairs & constants}
    assert users <= {"backends", "models", "tracking", "settings"}
