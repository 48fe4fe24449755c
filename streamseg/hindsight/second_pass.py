"""Who spoke when in a whole recording. See docs/contributing/tracker.md."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

import numpy as np

from streamseg.hindsight.base import Device, Found, Listening, SpeakerCounts
from streamseg.hindsight.pieces import HOP
from streamseg.timebase import Floats
from streamseg.voices.naming import KnownVoices


async def second_pass(
    listener: Listening, audio: AsyncIterator[Floats], counts: SpeakerCounts, voices: KnownVoices, device: Device
) -> Found:
    """`audio` is 16 kHz, in pieces of any length that are not kept anywhere else."""

    def step_samples() -> int:
        return HOP * device.pipeline.geometry.frame_samples if device.shared else listener.most_samples

    async def hear(piece: Floats) -> None:
        for take, samples in listener.parts(piece):
            while len(samples):
                count = step_samples()
                await device.run(partial(take, samples[:count]))
                samples = samples[count:]

    hearing = asyncio.create_task(asyncio.sleep(0))
    try:
        async for samples in _gathered(audio, listener.most_samples):
            await hearing
            hearing = asyncio.create_task(hear(samples))  # the next audio is read meanwhile
        await hearing
        while listener.padding:
            await device.run(partial(listener.finish, step_samples()))
    finally:
        hearing.cancel()
        await asyncio.gather(hearing, return_exceptions=True)
        await device.run(listener.close)
    voices.any()  # reads the store again if it has changed
    return (await asyncio.to_thread(listener.people, counts, voices))[0]


async def _gathered(audio: AsyncIterator[Floats], most_samples: int) -> AsyncIterator[Floats]:
    """The pieces joined, up to a length that only a single piece exceeds."""
    parts: list[Floats] = []
    count = 0
    async for piece in audio:
        if parts and count + len(piece) > most_samples:
            yield np.concatenate(parts)
            parts, count = [], 0
        parts.append(piece)
        count += len(piece)
    if parts:
        yield np.concatenate(parts)
