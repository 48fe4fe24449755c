"""The time from the `write` that completes a hop to its `frames` event, for a stream that has the engine to itself.

    python -m benchmarks.response [--device cuda] [--seconds 20]

Each hop is written once the last has been answered and the engine has been idle for a moment, as it is between the
hops of a microphone.
"""

import argparse
import asyncio
import time

import numpy as np

import streamseg
from benchmarks.audio import as_pcm, joined
from streamseg.timebase import SAMPLE_RATE

IDLE_S = 0.003
WARM_UP_HOPS = 20


async def measure(seconds, **settings):
    """Return milliseconds for each hop, and whether a voiceprint was made in it."""
    pcm, cycles, times = as_pcm(joined())[: round(seconds * SAMPLE_RATE)], [], []
    async with streamseg.Engine(**settings) as engine:
        engine.on_cycle, stream = cycles.append, engine.open("lone", live=True)
        hop = round((await anext(stream.events)).hop * SAMPLE_RATE)
        for start in range(0, len(pcm) - hop, hop):
            packet = pcm[start : start + hop].tobytes()
            began = time.perf_counter()
            await stream.write(packet)
            while not any(isinstance(event, streamseg.Frames) for event in await stream.events.batch()):
                pass
            times.append(time.perf_counter() - began)
            await asyncio.sleep(IDLE_S)
    embedded = np.array([cycle.clips > 0 for cycle in cycles[: len(times)]])
    return 1000 * np.array(times[WARM_UP_HOPS:]), embedded[WARM_UP_HOPS:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="auto")
    parser.add_argument("--seconds", type=float, default=60, help="how much audio to play")
    times, embedded = asyncio.run(measure(**vars(parser.parse_args())))
    print("| Hops | Count | Median | p99 |\n|---|---|---|---|")
    for name, own in ("All", times), ("With a voiceprint", times[embedded]), ("Without", times[~embedded]):
        print(f"| {name} | {len(own)} | {np.median(own):.2f} ms | {np.percentile(own, 99):.2f} ms |")


if __name__ == "__main__":
    main()
