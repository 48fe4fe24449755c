"""Who spoke when in a whole recording: the live tracker at its longest latency, with its merges applied."""

from collections.abc import AsyncIterator
from functools import partial

import numpy as np

from streamseg.hindsight.base import Device, Found, SpeakerCounts
from streamseg.pipeline.pipeline import Hops
from streamseg.settings import CPU_HOP_S, MAX_LATENCY_S, frames_of
from streamseg.timebase import Floats, Geometry
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.decision import speaker_number
from streamseg.voices.naming import KnownVoices


async def second_pass(
    audio: AsyncIterator[Floats], counts: SpeakerCounts, voices: KnownVoices, device: Device
) -> Found:
    """`audio` is 16 kHz mono, in pieces of any length that are not kept anywhere else."""
    pipeline, geometry = device.pipeline, device.pipeline.geometry
    hop_frames, latency_frames = frames_of(CPU_HOP_S, MAX_LATENCY_S, geometry)
    size = geometry.frame_samples
    turns: list[tuple[int, int, int]] = []
    options = StreamOptions(hop_frames, latency_frames, counts.most)
    slot = await device.run(partial(pipeline.open, options, bulk=True))
    try:
        waiting: list[tuple[Floats, int, int, int, bool, bool]] = []
        async for samples, position, cut in _hops(audio, hop_frames * size, geometry):
            end = position + len(samples)
            waiting.append((samples, position, max(0, end - geometry.window_samples), end // size, False, cut))
            if cut or len(waiting) >= (1 if device.shared else pipeline.most_hops(hop_frames, bulk=True)):
                pieces, *columns = zip(*waiting, strict=True)
                hops, waiting = Hops(np.full(len(pieces), slot), pieces, *map(np.array, columns)), []
                for decision in (await device.run(partial(pipeline.step, hops))).decisions.split():
                    for one, into in decision.merged:
                        renumber = {speaker_number(one): speaker_number(into)}
                        turns = [(renumber.get(who, who), start, stop) for who, start, stop in turns]
                    for speaker, activity in zip(decision.speakers, decision.activity, strict=True):
                        talks = np.diff(activity[: decision.final] > 0.5, prepend=False, append=False)
                        edges = ((decision.start + np.flatnonzero(talks)) * size).reshape(-1, 2).tolist()
                        turns += [(speaker_number(speaker), start, stop) for start, stop in edges]
        voiceprints = await device.run(partial(pipeline.voiceprints, slot))
    finally:
        await device.run(partial(pipeline.release, slot))
    matches = [(match, who) for who, heard in voiceprints.items() if voices.any() and (match := voices.match(heard))]
    best = {match.name: who for match, who in sorted(matches, key=lambda pair: pair[0].score)}
    return Found(turns, {who: name for name, who in best.items()})


async def _hops(
    audio: AsyncIterator[Floats], hop_samples: int, geometry: Geometry
) -> AsyncIterator[tuple[Floats, int, bool]]:
    """Each hop's samples, where they begin, and whether it is the last, which is padded with silence."""
    rest, position = np.zeros(0, np.float32), 0
    async for piece in audio:
        rest = np.concatenate([rest, piece])
        while len(rest) >= hop_samples:
            yield rest[:hop_samples], position, False
            rest, position = rest[hop_samples:], position + hop_samples
    frames = geometry.frames_covering(len(rest)) + geometry.blind_frames
    yield np.pad(rest, (0, frames * geometry.frame_samples - len(rest))), position, True
