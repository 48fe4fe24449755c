"""Python runs this at its start when the folder is on PYTHONPATH. It makes the scripted pipeline Engine's default."""

import importlib.util
from pathlib import Path

from streamseg import Engine

# Loaded by its path, because importing the package `tests.support` would load pytest.
_spec = importlib.util.spec_from_file_location("scripted_pipeline", Path(__file__).parents[1] / "scripted_pipeline.py")
_module = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_module)
Engine.__init__.__kwdefaults__["pipeline"] = _module.scripted
