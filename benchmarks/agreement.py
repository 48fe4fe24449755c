"""How far turns differ between the GPU and the CPU, and between the GPU's batch sizes, on the whole corpus.

    python -m benchmarks.agreement

All on whole windows at a hop of 0.25 s. The CPU's runs take a process each, so many cores help.
"""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import soundfile

import streamseg
from benchmarks.audio import corpus, recordings
from streamseg.apps.evaluation.scoring import Score, Turn, score

HOP_SAMPLES = 4050


async def turns_of(engine, path, *, hop_by_hop):
    audio, events = soundfile.read(path, dtype="float32")[0], []
    stream = engine.open("a", hop=0.25, backlog=1 << 20)
    await stream.events.batch()
    whole = len(audio) // HOP_SAMPLES * HOP_SAMPLES if hop_by_hop else 0
    for start in range(0, whole, HOP_SAMPLES):
        await stream.write(audio[start : start + HOP_SAMPLES])
        events += await stream.events.batch()
    await stream.write(audio[whole:])
    stream.end()
    events += [event async for event in stream]
    return [Turn(event.speaker, event.start, event.end) for event in events if isinstance(event, streamseg.TurnEnded)]


def run(paths, device, hop_by_hop=False):
    async def all_turns():
        async with streamseg.Engine(device=device, threads=2, whole_windows=True) as engine:
            return [await turns_of(engine, path, hop_by_hop=hop_by_hop) for path in paths]

    return asyncio.run(all_turns())


def main():
    paths = recordings(corpus())
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        on_cpu = [pool.submit(run, [path], "cpu") for path in paths]
        batched, single = run(paths, "cuda"), run(paths, "cuda", hop_by_hop=True)
        cpu = [future.result()[0] for future in on_cpu]
    for label, first, second in ("CPU and GPU", cpu, batched), ("GPU hop by hop and in batches", single, batched):
        scores = [score(*pair) for pair in zip(first, second, strict=True)]
        each = " ".join(f"{one.der:.2f}" for one in scores)
        print(f"{label}: {sum(scores, Score()).der:.2f}% DER; by recording {each}")


if __name__ == "__main__":
    main()
