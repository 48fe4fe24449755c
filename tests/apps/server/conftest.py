import functools
import logging
import threading
import time

import pytest

from streamseg import Engine
from tests.support.scripted_pipeline import ScriptedBackend, script_every_engine, scripted
from tests.support.scripted_recogniser import script_the_servers_recogniser
from tests.support.server import serving


@pytest.fixture(autouse=True)
def _scripted_unless_a_test_asks_for_models(request, monkeypatch):
    if "models" not in request.fixturenames:
        script_every_engine(monkeypatch)


@pytest.fixture(autouse=True)
def _no_errors_logged(caplog):
    """Whatever a client does, the server logs no traceback."""
    yield
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


@pytest.fixture
async def server():
    async with serving() as server:
        yield server


@pytest.fixture
def known_tones(monkeypatch, tmp_path):
    """An empty store of voices. This process's engines are scripted, and can remember and recognise each tone."""
    monkeypatch.setitem(Engine.__init__.__kwdefaults__, "pipeline", functools.partial(scripted, embedder="builtin"))
    return str(tmp_path / "voices.json")


@pytest.fixture
def stalled(monkeypatch):
    """`with stalled():` keeps the device busy."""
    busy, score = threading.Lock(), ScriptedBackend.score

    def score_when_free(*arguments):
        with busy:
            pass
        return score(*arguments)

    monkeypatch.setattr(ScriptedBackend, "score", score_when_free)
    return lambda: busy


@pytest.fixture
def slow_device(monkeypatch):
    """A window takes 10 ms, so that a client can be faster than the device."""
    score = ScriptedBackend.score

    def score_slowly(self, writes, windows):
        time.sleep(0.01 * len(windows))
        return score(self, writes, windows)

    monkeypatch.setattr(ScriptedBackend, "score", score_slowly)


@pytest.fixture
def recogniser(monkeypatch):
    return script_the_servers_recogniser(monkeypatch)


@pytest.fixture
async def transcribing(recogniser):
    """A server with the scripted recogniser."""
    async with serving(server_asr_model="scripted") as server:
        yield server
