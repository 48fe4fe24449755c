import asyncio
import contextlib
import gc

import pytest

from streamseg import Engine
from streamseg.mqtt import sink as mqtt
from tests.support.broker import Broker
from tests.support.scripted_pipeline import script_every_engine


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


@pytest.fixture
async def engine_for(monkeypatch):
    """Starts a scripted engine for a broker. No error may be left to the loop's handler, which prints a traceback."""
    script_every_engine(monkeypatch)
    monkeypatch.setattr(mqtt, "RECONNECT_GRACE_S", 0.1)
    monkeypatch.setattr("streamseg.mqtt.broker.LONGEST_RETRY_S", 0.1)
    unhandled = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))
    async with contextlib.AsyncExitStack() as stack:

        async def start(url, **settings):
            return await stack.enter_async_context(
                Engine(**{"mqtt": url, "node": "n1", "embedder": "none", **settings})
            )

        yield start
    gc.collect()
    assert not unhandled
