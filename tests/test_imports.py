"""Imports run one way. Those inside functions and those for types alone count too."""

import ast
import graphlib
from importlib.util import find_spec, resolve_name
from pathlib import Path

from streamseg import timebase
from tests.support import ROOT

LIBRARY = [
    "errors timebase retry startup options jit",
    "text files audio",
    "meeting.events transcript.text transcript.words",
    "settings meeting.state transcript.speakers",
    "config meeting.timeline sources models",
    "transcript",
    "formats",
    "backends calibration meeting",
    "diarization transcript.recognisers",
    "voices transcript.transcription",
    "loading",
    "engine",
    "transcript.captions",
    "transcript.transcriber",
    "replay mqtt blocking",
    "tuning diagnosis",
]
APPS = ["apps.evaluation apps.monitor", "apps.server", "apps.ray apps.cli"]
LAYERS = {part: level for level, parts in enumerate([*LIBRARY, "", *APPS]) for part in parts.split() or [""]}
"""A part may import only from those on earlier lines. Between the library and the apps is `streamseg` itself."""
PURE_LIBRARIES = {"collections", "contextlib", "dataclasses", "functools", "itertools", "json", "math", "typing"}
PURE_LIBRARIES |= {"msgspec", "numpy", "streamseg"}
FILE_FUNCTIONS = {"open", "print", "load", "save", "fromfile", "tofile", "shipped_path"}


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
    return part if (part := ".".join(names[:2])) in LAYERS else ".".join(names[:1])


def test_there_is_no_cycle():
    assert "streamseg.engine.run" in GRAPH["streamseg.engine.scheduler"]
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_each_part_imports_only_from_those_below_it():
    edges = {(part_of(importer), part_of(module)) for importer, modules in GRAPH.items() for module in modules}
    assert ("apps.cli", "apps.server") in edges
    assert {(user, used) for user, used in edges if user != used and LAYERS[user] <= LAYERS[used]} == set()


def with_all_that_they_import(modules):
    found = set(modules)
    while more := {used for module in found for used in GRAPH[module]} - found:
        found |= more
    return found


def impure_libraries(modules):
    """For each of the modules that has any, the libraries with which it could wait, or read a clock or a file."""
    used = {module: {name.partition(".")[0] for name, _ in IMPORTS[module]} - PURE_LIBRARIES for module in modules}
    return {module: libraries for module, libraries in used.items() if libraries}


def names_in(module):
    """The variables and attributes that its code mentions."""
    nodes = ast.walk(ast.parse(Path(find_spec(module).origin).read_bytes()))
    return {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}


def test_a_run_reads_no_clock_and_no_file_not_even_through_what_it_imports():
    modules = with_all_that_they_import(["streamseg.engine.run"])
    assert {"streamseg.meeting.state", "streamseg.engine.inbox", "streamseg.engine.queue"} <= modules
    assert impure_libraries(modules) == {}
    assert {(module, name) for module in modules for name in names_in(module) & FILE_FUNCTIONS} == set()


def test_the_diarizer_reads_no_clock_and_no_file_but_its_own_machine_code():
    """The module that describes the network can also load its weights, which is left to whoever makes a pipeline."""
    modules = with_all_that_they_import(module for module in IMPORTS if part_of(module) == "diarization")
    assert impure_libraries(modules) == (
        allowed := {
            "streamseg.jit": {"hashlib", "logging", "numba", "os", "pathlib", "platformdirs", "sys"},
            "streamseg.models.diarizer": {"pathlib", "safetensors"},
        }
    )
    assert {(module, name) for module in modules - set(allowed) for name in names_in(module) & FILE_FUNCTIONS} == set()
    assert not [path for path in (ROOT / "streamseg/diarization").glob("*.py") if "Weights.of(" in path.read_text()]


def test_only_code_for_one_network_knows_its_geometry():
    names = {"FRAME_SAMPLES", "FRAME_S", "WINDOW_SAMPLES", "WINDOW_FRAMES", "BLIND_FRAMES", "SLOTS", "frames_covering"}
    assert names <= set(vars(timebase))
    constants = {("streamseg.timebase", name) for name in (*names, "PYANNOTE")}
    users = {part_of(module) for module, pairs in IMPORTS.items() if pairs & constants}
    assert users <= {"backends", "models", "settings"}
