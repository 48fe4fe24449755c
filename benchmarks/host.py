"""The host's time for a stream's hop, from the packet to the event that is read, with the networks' time left out.

    python -m benchmarks.host [--device cpu] [--streams 256 1]

The networks process the bundled speech once. Every stream then plays it from a start of its own, through an engine
whose backend replays their outputs. Each hop of all streams is one batch, and is timed once all are past their first
minute.
"""

import argparse
import asyncio
import itertools
import time
from collections import Counter, defaultdict
from functools import partial

import numpy as np

import streamseg
from benchmarks.audio import as_pcm, joined
from streamseg.backends.base import Scores
from streamseg.diarization.live import LiveDiarizers
from streamseg.diarization.pipeline import Pipeline
from streamseg.loading import open_pipeline
from streamseg.replay import observe, replay_live
from streamseg.timebase import FRAME_S, FRAME_SAMPLES, PYANNOTE
from tests.support.replay import OPTIONS

HOP_SAMPLES = OPTIONS.hop_frames * FRAME_SAMPLES
STAGGER_HOPS, MINUTE_HOPS, TIMED_HOPS = 120, 240, 120


def timed(method, spent, key):
    """Wrap `method` so that it adds its CPU time to `spent[key]`."""

    def call(*arguments):
        started = time.thread_time()
        result = method(*arguments)
        spent[key] += time.thread_time() - started
        return result

    return call


def record(pipeline, pcm):
    """The scores, the embeddings and the network's answers that one stream gets, by the method that gives them."""
    outputs, backend = defaultdict(list), pipeline.backend

    def keep(name, method, *arguments):
        result = method(*arguments)
        outputs[name] += [result] if name == "run" else list(result)
        return result

    for part, name in (backend, "score"), (backend.embedder, "embed"), (pipeline.network, "run"):
        setattr(part, name, partial(keep, name, getattr(part, name)))
    pipeline.live = LiveDiarizers(pipeline.network, pipeline.weights, FRAME_S, look_ahead=False)
    replay_live(pipeline, [observe(pipeline, pcm / np.float32(32768), OPTIONS)], OPTIONS)
    return outputs


class Replay:
    """Stands in for the backend, the embedder and the network. Each stream gets the kept outputs in their order."""

    device, geometry, batch = "cpu", PYANNOTE, 512

    def __init__(self, outputs, spent):
        self.embedder, self._ids = self, itertools.count()
        self._outputs, self._places = outputs, defaultdict(itertools.count)
        self.score, self.embed, self.run = (
            timed(each, spent, "replay") for each in (self._score, self._embed, self._run)
        )

    def open_ring(self, size):
        return next(self._ids)

    def close(self, *_):
        pass

    open_memory, close_ring, close_memory = open_ring, close, close

    def _score(self, writes, windows):
        scores = np.array([self._next("score", window.ring) for window in windows], np.float32)
        return scores.reshape(-1, PYANNOTE.local_speakers, PYANNOTE.window_frames)

    def _embed(self, rings, starts, samples):
        return np.array([self._next("embed", ring) for ring in rings.tolist()])

    def _run(self, request):
        answers = [self._next("run", memory) for memory in request.memories.tolist()]
        scores = Scores(*map(np.concatenate, zip(*answers, strict=True)))
        assert len(scores.same) == len(request.queries), "a stream has left the recording"
        return scores

    def _next(self, name, owner):
        return self._outputs[name][next(self._places[name, owner])]


async def measure(real, outputs, pcm, count):
    """Return the microseconds that a hop takes in all, and those that it takes in the diarizer."""
    replay = Replay(outputs, spent := Counter())
    pipeline = Pipeline(replay, replay, real.weights, real.embedder)
    pipeline.observe = timed(pipeline.observe, spent, "diarizer")
    pipeline.live.decide = timed(pipeline.live.decide, spent, "diarizer")
    async with streamseg.Engine(pipeline=lambda settings: pipeline, hop=0.25, latency=1) as engine:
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
        seconds = np.array([time.process_time() - started, spent["diarizer"]]) - spent["replay"]
        for stream, own in playing:  # The outputs only fit a stream that ends where the recorded one did.
            await stream.write(pcm[(own + 1) * HOP_SAMPLES :].tobytes())
    return seconds * 1e6 / (count * TIMED_HOPS)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--streams", nargs="+", type=int, default=[256, 1])
    arguments = parser.parse_args(arguments)
    pipeline = open_pipeline(streamseg.load_settings(device=arguments.device))
    pcm = as_pcm(joined())[: (STAGGER_HOPS + MINUTE_HOPS + TIMED_HOPS) * HOP_SAMPLES]
    outputs = record(pipeline, pcm)
    print("| Streams | A hop | Of it in the diarizer |\n|---|---|---|")
    for count in arguments.streams:
        whole, diarizer = asyncio.run(measure(pipeline, outputs, pcm, count))
        print(f"| {count} | {whole:.0f} us | {diarizer:.0f} us |", flush=True)


if __name__ == "__main__":
    main()
