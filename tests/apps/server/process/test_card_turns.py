import asyncio
import contextlib

import pytest

from streamseg import Engine
from streamseg.apps.server.process import card_turns
from streamseg.apps.server.process.card_turns import AT_ONCE, CardTurns
from tests.support.scripted_pipeline import voices
from tests.support.server import WAIT_S, daemon, of_type, pcm


async def test_audio_that_comes_while_an_engine_waits_for_its_turn_joins_that_batch(monkeypatch):
    def announced_turn():
        waiting.set()
        return turns.take()

    monkeypatch.setattr(card_turns, "LONGEST_WAIT_S", WAIT_S)
    turns, waiting, cycles = CardTurns(), asyncio.Event(), []
    async with Engine() as engine:
        engine.share_device(announced_turn)
        engine.on_cycle, early, late = cycles.append, engine.open("early"), engine.open("late")
        async with contextlib.AsyncExitStack() as others:
            for _ in range(AT_ONCE):
                await others.enter_async_context(turns.take())
            await early.write(voices((1, 0, 0.3)))
            await waiting.wait()
            await late.write(voices((1, 0, 0.3)))
        await late.drain()
        assert [cycle.streams for cycle in cycles] == [2]


async def test_turns_that_are_never_given_back_stop_nobody_and_a_timeout_adds_none(monkeypatch):
    monkeypatch.setattr(card_turns, "LONGEST_WAIT_S", 0.001)
    turns = CardTurns()
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(AT_ONCE + 2):
            await stack.enter_async_context(turns.take())
    assert turns._free.get_value() == AT_ONCE


@pytest.mark.gpu
async def test_more_workers_than_turns_serve_every_stream(models, tmp_path):
    async with daemon(tmp_path, "--device", "cuda", "--workers", str(AT_ONCE + 2)) as server:
        runs = await asyncio.gather(*(server.stream(f"s{number}", pcm(11, 14)) for number in range(48)))
        server.process.terminate()
        assert await server.process.wait() == 0
    assert all(of_type(events, "turn_ended") and events[-1]["reason"] == "end" for events in runs)
    assert "warning" not in server.log().lower()
