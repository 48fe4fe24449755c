"""The host's time for a stream's hop, from the packet to the event that is read, with the networks' time left out.

    python -m benchmarks.host [--device cpu] [--streams 256 1]

The networks hear the bundled speech once. Every stream then plays it from a start of its own, through an engine whose
backend replays their outputs. Each hop of all streams is one batch, and is timed once all are past their first minute.
"""

import argparse
import asyncio
import time
from collections import Counter

import numpy as np

import streamseg
from benchmarks.audio import as_pcm, joined
from streamseg.backends.select import open_backend
from streamseg.pipeline.pipeline import Pipeline
from streamseg.timebase import FRAME_SAMPLES, PYANNOTE
from streamseg.tracking.fitted import Fitted
from streamseg.tracking.tracker import BatchTracker
from tests.support.replay import Tape

HOP_FRAMES = 15
HOP_SAMPLES = HOP_FRAMES * FRAME_SAMPLES
STAGGER_HOPS, MINUTE_HOPS, TIMED_HOPS = 120, 240, 120


def timed(method, spent, key):
    """`method`, adding its CPU time to `spent[key]`."""

    def call(*arguments):
        started = time.thread_time()
        result = method(*arguments)
        spent[key] += time.thread_time() - started
        return result

    return call


class ReplayingBackend:
    device, geometry, batch = "cpu", PYANNOTE, 512

    def __init__(self, tape, spent):
        self.embedder, self._tape, self._rings = self, tape, 0
        self.score, self.embed = timed(self._score, spent, "replay"), timed(self._embed, spent, "replay")

    def open_ring(self, capacity):
        self._rings += 1
        return self._rings

    def close_ring(self, ring):
        pass

    def close(self):
        pass

    def _score(self, writes, windows):
        return self._tape.scores[[window.end // HOP_SAMPLES - 1 for window in windows]]

    def _embed(self, rings, pieces, samples):
        return np.array([self._tape.embed(frames) for frames in pieces // FRAME_SAMPLES])


async def measure(tape, pcm, count, embedder):
    """Microseconds for a hop: in all, and in the tracker."""
    spent, tracker = Counter(), BatchTracker(PYANNOTE, Fitted.of(embedder))
    tracker.observe, tracker.decide = timed(tracker.observe, spent, "tracker"), timed(tracker.decide, spent, "tracker")
    pipeline = Pipeline(ReplayingBackend(tape, spent), tracker, embedder)
    async with streamseg.Engine(pipeline=lambda settings: pipeline, hop=0.25) as engine:
        done, streams = asyncio.Event(), [engine.open(f"s{number}") for number in range(count)]
        engine.on_cycle = lambda cycle: done.set()
        for hop in range(STAGGER_HOPS + MINUTE_HOPS + TIMED_HOPS):
            if hop == STAGGER_HOPS + MINUTE_HOPS:
                spent.clear()
                started = time.process_time()
            done.clear()
            playing = [(each, own) for n, each in enumerate(streams) if (own := hop - n * STAGGER_HOPS // count) >= 0]
            for stream, own in playing:
                await stream.write(pcm[own * HOP_SAMPLES : (own + 1) * HOP_SAMPLES].tobytes())
            await done.wait()
            for stream, _ in playing:
                if len(stream.events):
                    await stream.events.batch()
        seconds = np.array([time.process_time() - started - spent["replay"], spent["tracker"]])
    return seconds * 1e6 / (count * TIMED_HOPS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--streams", nargs="+", type=int, default=[256, 1])
    arguments = parser.parse_args()
    settings = streamseg.settle_embedder(streamseg.load_settings(device=arguments.device))
    audio = joined()[: (STAGGER_HOPS + MINUTE_HOPS + TIMED_HOPS) * HOP_SAMPLES]
    tape = Tape(open_backend(settings), audio, HOP_FRAMES)
    print("| Streams | A hop | Of it in the tracker |\n|---|---|---|")
    asyncio.run(measure(tape, as_pcm(audio), 1, settings.embedder))  # embeds the clips
    for count in arguments.streams:
        whole, tracking = asyncio.run(measure(tape, as_pcm(audio), count, settings.embedder))
        print(f"| {count} | {whole:.0f} us | {tracking:.0f} us |", flush=True)


if __name__ == "__main__":
    main()
