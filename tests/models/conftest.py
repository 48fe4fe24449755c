import os
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download  # It reads the variables once, as it loads.

from tests.support.hub import Hub


@pytest.fixture
def hub(models, monkeypatch, tmp_path):
    """Both hubs, and an empty cache. The pauses between retries are skipped."""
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
