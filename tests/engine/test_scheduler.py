"""When the scheduler waits for company."""

import asyncio

import pytest

from streamseg import Engine
from streamseg.engine import scheduler
from tests.support.scripted_pipeline import ScriptedBackend, scripted, voices

HOP = voices((1, 0, 0.3))


@pytest.mark.parametrize(
    ("device", "live", "batches"),
    [("cuda:0", True, [1, 2]), ("cuda:0", False, [1, 1, 1]), ("cpu", True, [1, 1, 1])],
)
async def test_only_live_streams_on_a_gpu_are_gathered(device, live, batches, monkeypatch):
    async def sleep(seconds):
        """The scheduler's wait lasts until the last stream has written."""
        if seconds < 1:
            await real_sleep(seconds)
        else:
            paused.set()
            await written.wait()

    def note(cycle):
        sizes.append(cycle.streams)
        monkeypatch.setattr(scheduler, "GATHER_S", 3600)
        paused.set()

    real_sleep, paused, written, sizes = asyncio.sleep, asyncio.Event(), asyncio.Event(), []
    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr(ScriptedBackend, "device", device)
    async with Engine(pipeline=scripted, hop=0.25) as engine:
        engine.on_cycle, (*first, last) = note, [engine.open(f"s{number}", live=live) for number in range(3)]
        for stream in first:
            paused.clear()
            await stream.write(HOP)
            await paused.wait()
        await last.write(HOP)
        written.set()
        await last.drain()
        assert sizes == batches
