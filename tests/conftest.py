"""Fixtures for every test: real models, goldens, and a home folder of its own."""

import gc
import logging
import os
import signal
import uuid
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import platformdirs
import pytest
from hypothesis import HealthCheck, settings

from tests.support import ROOT

pytest_plugins = ["tests.support.skips"]

CORPUS = os.environ.get("STREAMSEG_CORPUS")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Any test may be the first to import ONNX Runtime.
# The diarizer's machine code stays where `make test` has put it, also for a test that has a home folder of its own.
os.environ.setdefault("NUMBA_CACHE_DIR", str(platformdirs.user_cache_path("streamseg") / "numba"))
# A shell's background job ignores Ctrl-C and nohup ignores SIGHUP. The commands that tests stop would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no process is left to run one alone at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_collection_finish():
    """What has been imported stays for good, so the collection of garbage after each file need not search it."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keep the developer's settings, voices and downloads out of the tests, and the tests off every hub."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for key in [key for key in os.environ if key.startswith("STREAMSEG_")]:
            patch.delenv(key)
        for key in ("XDG_CONFIG_HOME", "XDG_DATA_HOME"):
            patch.setenv(key, str(home / key))
        patch.setenv("STREAMSEG_VOICES", str(home / "voices"))
        patch.setenv("STREAMSEG_MODELS", str(home / "use-the-models-fixture"))
        patch.setenv("STREAMSEG_DEVICE", "cpu")
        patch.setenv("STREAMSEG_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def _own_archive(tmp_path_factory, monkeypatch):
    """A server must not find the meetings of an earlier test."""
    monkeypatch.setenv("STREAMSEG_MEETINGS", str(tmp_path_factory.getbasetemp() / "archives" / uuid.uuid4().hex))


@pytest.fixture(autouse=True)
def _default_log_levels():
    """A command that runs inside a test sets these, and the next test must not inherit them."""
    for name in ("streamseg", "uvicorn.error"):
        logging.getLogger(name).setLevel(logging.NOTSET)


@pytest.fixture(scope="module", autouse=True)
def _collect_garbage():
    """asyncio logs a lost task when it is collected, which must not be during the tests of another file."""
    yield
    gc.collect()


@pytest.fixture(scope="session")
def models(_private_environment):
    """The folder of real weights. `STREAMSEG_MODELS` names it from here on, for subprocesses too."""
    from tests.support.model_files import fetch

    folder = fetch()
    os.environ["STREAMSEG_MODELS"] = str(folder)
    return folder


@pytest.fixture
def no_networks(monkeypatch):
    """Every Engine of the test, and of the processes that it starts, gets the scripted pipeline."""
    from tests.support.scripted_pipeline import script_every_engine

    script_every_engine(monkeypatch)


@pytest.fixture
def hub(models, monkeypatch, tmp_path):
    """Both hubs, and an empty cache. The pauses between retries are skipped."""
    from huggingface_hub import constants, file_download  # It reads the variables once, as it loads.

    from tests.support.hub import Hub

    with Hub() as hub:
        for key in [key for key in os.environ if key.lower().endswith("_proxy") or key.startswith("HF_")]:
            monkeypatch.delenv(key)
        for key in ("HF_ENDPOINT", "MODELSCOPE_ENDPOINT"):
            monkeypatch.setenv(key, f"{hub.address}/")
        monkeypatch.delenv("STREAMSEG_MODELS")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(file_download, "time", SimpleNamespace(sleep=lambda seconds: None))
        monkeypatch.setattr("streamseg.models.download.RETRY_WAIT_S", 0)
        yield hub


@pytest.fixture(scope="session")
def corpus():
    """The folder of the public corpus. A test that takes it is marked `corpus` too."""
    if not CORPUS:
        pytest.skip("needs the public corpus in STREAMSEG_CORPUS")
    return Path(CORPUS)


@pytest.fixture(scope="session")
def goldens():
    """What the reference networks make of parts of the `dialogue` recording, in float64."""
    return dict(np.load(ROOT / "reference/goldens.npz"))
