"""Times a second of a meeting on one CPU thread, end to end, against PyTorch's time for the networks alone.

    python -m benchmarks.cpu [--models DIR] [--recording FILE]

Both sides are timed in CPU time, by turns, so that other work on the machine weighs on them alike.
"""

import argparse
import asyncio
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from safetensors.torch import load_file

import streamseg
from benchmarks.timing import Row, print_rows
from reference import nets
from reference.builtin import builtin
from streamseg.backends.base import Write
from streamseg.backends.cpu.backend import CpuBackend
from streamseg.models.load import check_model, load_embedder, load_segmentation
from streamseg.timebase import FRAME_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES
from tests.support import model_files, recording

RECORDING = recording("meeting")
ROUNDS, ROUND_S = 12, 5
QUIET_ROOM_DBFS = -55
PEER_WINDOWS, PEER_CLIPS, PEER_CLIP_SAMPLES = 4, 3.4, 19_200


def mean_ms(work: Callable[[], object]) -> float:
    work()  # This brings its weights into the cache.
    started = time.process_time()
    for _ in range(3):
        work()
    return (time.process_time() - started) * 1000 / 3


def peer_clock(folder: Path, audio: np.ndarray) -> Callable[[], float]:
    """Return a timer of PyTorch's work for a second of audio, in ms: four windows and 3.4 clips, one at a time."""
    window = torch.tensor(audio[None, :WINDOW_SAMPLES])
    checkpoint = folder / model_files.CHECKPOINT.name
    segmentation = nets.Segmentation(
        nets.read_checkpoint(checkpoint if checkpoint.exists() else model_files.original_checkpoint())
    )
    campplus = nets.read_checkpoint(folder / model_files.CAMPPLUS.name)

    @torch.inference_mode()
    def clock() -> float:
        clip_ms = mean_ms(lambda: nets.campplus(campplus, window[:, :PEER_CLIP_SAMPLES]))
        return PEER_WINDOWS * mean_ms(lambda: segmentation(window)) + PEER_CLIPS * clip_ms

    return clock


async def measure(
    work: str, folder: Path, audio: np.ndarray, peer: Callable[[], float], *, live: bool = True, **settings: object
) -> Row:
    """Feed the engine a round's audio at once, or else one hop at a time as a microphone would."""
    cycles: list = []
    ours_ms, peer_ms = [], []
    async with streamseg.Engine(device="cpu", threads=1, models=str(folder), **settings) as engine:
        stream = engine.open("meeting")
        hop = round((await anext(stream.events)).hop * SAMPLE_RATE)
        hops = round(ROUND_S * SAMPLE_RATE / hop)
        position = 0

        async def feed(samples: int) -> None:
            nonlocal position
            await stream.write(audio[position : position + samples])
            position += samples
            async for event in stream:
                streamseg.encode_event(event)
                if isinstance(event, streamseg.Frames) and event.end * SAMPLE_RATE > position - hop + 1:
                    return

        await feed(2 * hops * hop)  # This fills the window.
        engine.on_cycle = cycles.append
        for _ in range(min(ROUNDS, len(audio) // (hops * hop) - 2)):
            started = time.process_time()
            for samples in [hop] * hops if live else [hop * hops]:
                await feed(samples)
            ours_ms.append((time.process_time() - started) * 1000 * SAMPLE_RATE / (hops * hop))
            peer_ms.append(peer())
        engine.on_cycle = None
    clips = sum(cycle.clips for cycle in cycles) * SAMPLE_RATE / (len(ours_ms) * hops * hop)
    return Row(work, float(np.mean(ours_ms)), float(np.mean(peer_ms)), f"{clips:.1f} clips a second")


@torch.inference_mode()
def clip_rows(folder: Path, audio: np.ndarray) -> list[Row]:
    """Time one clip through CAM++ and through the built-in embedder, as the defaults compute them."""
    clip = audio[-PEER_CLIP_SAMPLES:]
    frame_starts, tensor = np.arange(0, len(clip), FRAME_SAMPLES)[None], torch.tensor(clip[None])
    works = []
    for name, network, read in ("campplus", nets.campplus, nets.read_checkpoint), ("builtin", builtin, load_file):
        backend = CpuBackend(load_segmentation(folder), load_embedder(name, folder), threads=1, shortcuts=True)
        ring = backend.open_ring(1 << 18)
        backend.score([Write(ring, 0, clip)], [])
        weights = {key: value.float() for key, value in read(check_model(name, folder)).items()}
        works.append(partial(backend.embedder.embed, np.array([ring]), frame_starts, len(clip)))
        works.append(partial(network, weights, tensor, torch.ones(1, 1, 1)))
    campplus, ours = np.median([[mean_ms(work) for work in works] for _ in range(ROUNDS)], axis=0).reshape(2, 2)
    return [
        Row("CPU, CAM++, one clip", *campplus),
        Row("CPU, built-in, one clip", *ours, f"{ours[0] / campplus[0]:.2f} of CAM++'s time"),
    ]


def rows(models: Path | None, path: Path = RECORDING) -> list[Row]:
    folder = models or model_files.fetch()
    audio, rate = soundfile.read(path, dtype="float32")
    if rate != SAMPLE_RATE or audio.ndim != 1 or len(audio) < 4 * ROUND_S * SAMPLE_RATE:
        raise SystemExit(f"{path} must hold at least {4 * ROUND_S} s of 16 kHz mono.")
    torch.set_num_threads(1)
    peer = peer_clock(folder, audio)

    def second(work: str, audio: np.ndarray = audio, embedder: str = "campplus", **options: bool) -> Row:
        return asyncio.run(measure(f"CPU, a second of {work}", folder, audio, peer, embedder=embedder, **options))

    noise = np.random.default_rng(0).normal(0, 10 ** (QUIET_ROOM_DBFS / 20), len(audio)).astype(np.float32)
    meeting, quiet = second("a live meeting, hop by hop"), second("a quiet room", noise)
    return [
        meeting,
        second("the same, built-in embedder", embedder="builtin"),
        second("the same, CAM++, whole windows", whole_windows=True),
        second("a recorded meeting", live=False),
        quiet._replace(note=f"{meeting.ratio / quiet.ratio:.2f} of a meeting's time"),
        *clip_rows(folder, audio),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=Path, default=os.environ.get("STREAMSEG_MODELS"), metavar="DIR")
    parser.add_argument("--recording", type=Path, default=RECORDING, metavar="FILE")
    args = parser.parse_args()
    print_rows(rows(args.models, args.recording))
