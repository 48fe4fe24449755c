import os
from pathlib import Path

import pytest

from streamseg.apps.server.archive import archive


@pytest.fixture(autouse=True)
def _quick_archive(monkeypatch):
    monkeypatch.setattr(archive, "WRITE_EVERY_S", 0.05)
    monkeypatch.setattr(archive, "TIDY_EVERY_S", 0.05)


@pytest.fixture
def path(_own_archive):
    """Where the test's servers have their archive."""
    return Path(os.environ["STREAMSEG_MEETINGS"])
