"""Sources reach the tests' own servers directly."""

import pytest


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def quick_retries(monkeypatch):
    for module in ("http_client", "download", "hls_loader"):
        monkeypatch.setattr(f"streamseg.sources.network.{module}.RETRY_DELAYS_S", (0.01,) * 3)
