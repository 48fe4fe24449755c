"""The CUDA segmentation backend against PyTorch's CUDA graph: speed, memory, tolerance, and where the time goes.

python -m benchmarks.segmentation [--models DIR]
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.audio import joined
from benchmarks.timing import Row, print_rows, torch_graph, wall_ms
from reference import nets
from streamseg.backends.base import Window, Write
from streamseg.backends.cuda.backend import CudaBackend
from streamseg.backends.cuda.batching import PART_WINDOWS
from streamseg.models.load import load_segmentation
from streamseg.timebase import SAMPLE_RATE, WINDOW_FRAMES, WINDOW_SAMPLES, Floats
from tests.support import model_files

LIVE_HOP, FILE_HOP = 1620, 4050
BATCH = 512
HOPS = 1000

# These are, for each window, the model's multiply-adds and the bytes that a kernel must read and write.
WORK = {
    "measure_windows": (0, 640_000),
    "unfold": (0, 640_000 + 352_000),
    "sinc_pool": (15975 * 80 * 251, 352_000 + 852_000),
    "conv_pool_first": (5321 * 60 * 400, 852_000 + 1773 * 128),
    "conv_pool_second": (1769 * 60 * 300, (1773 + 589) * 128),
    "normalize": (0, 589 * 256),
    "project_features": (589 * 1024 * 60, 589 * (128 + 2048)),
    "project_states": (589 * 1024 * 256, 589 * (512 + 2048)),
    "recur_single": (589 * 1024 * 128, 589 * (2048 + 512)),
    "recur_batch": (589 * 1024 * 128, 589 * (2048 + 512)),
    "classify": (589 * 128 * (256 + 128 + 7), 589 * (512 + 40)),
}


def rows(models: Path | None) -> list[Row]:
    """Time each case. Ours end with the scores in host memory, while PyTorch's input and output stay on the device."""
    backend, network, audio = CudaBackend(load_segmentation(models), None), peer(models), speech()

    def peer_ms(windows: int) -> float:
        batch = cut(audio, FILE_HOP * np.arange(windows))
        return float(np.median(wall_ms(torch_graph(partial(network, batch)), 15)))

    hops = wall_ms(live(backend, audio, 1, LIVE_HOP), HOPS, warmups=100)
    table = [
        Row(
            "One hop, host samples to host scores",
            np.median(hops),
            peer_ms(1),
            f"p50; p99 {np.percentile(hops, 99):.3f} ms",
        )
    ]
    for windows in (32, BATCH):
        theirs = peer_ms(windows)
        kinds = {
            "audio on the device": resident(backend, audio, windows),
            "a file, with its upload": file(backend, audio, windows),
            "a hop of as many streams, with its upload": live(backend, audio, windows),
        }
        for kind, work in kinds.items():
            ours = float(np.median(wall_ms(work, 15)))
            table.append(Row(f"{windows} windows: {kind}", ours, theirs, f"{windows / ours * 1000:,.0f} windows/s"))
    backend.close()
    return table


def speech() -> Floats:
    """The bundled speech, repeated for twenty minutes: enough for each stream of a batch to start somewhere else."""
    return np.resize(joined(), 1200 * SAMPLE_RATE)


def peer(models: Path | None) -> Any:
    path = (models or model_files.FOLDER) / model_files.CHECKPOINT.name
    return nets.Segmentation(nets.read_checkpoint(path if path.exists() else model_files.original_checkpoint())).cuda()


def cut(audio: Floats, starts: np.ndarray) -> Any:
    return torch.tensor(np.stack([audio[start : start + WINDOW_SAMPLES] for start in starts])).cuda()


def live(backend: CudaBackend, audio: Floats, streams: int, hop: int = FILE_HOP) -> Callable[[], object]:
    """Each call is the next hop of every stream, with its upload."""
    streamed = {backend.open_ring(1 << 18): audio[20_000 * stream :] for stream in range(streams)}
    backend.score([Write(ring, 0, samples[:WINDOW_SAMPLES]) for ring, samples in streamed.items()], [])
    calls = [
        (
            [Write(ring, end - hop, samples[end - hop : end]) for ring, samples in streamed.items()],
            [Window(ring, end - WINDOW_SAMPLES, end) for ring in streamed],
        )
        for end in range(WINDOW_SAMPLES + hop, WINDOW_SAMPLES + hop * (20 + 2 * HOPS // streams), hop)
    ]
    return one_by_one(backend, calls)


def resident(backend: CudaBackend, audio: Floats, windows: int) -> Callable[[], object]:
    """Each call scores windows that share no sample and are already on the device, as PyTorch's are."""
    rings = [backend.open_ring(1 << 18) for _ in range(windows)]
    backend.score([Write(ring, 0, audio[FILE_HOP * i :][:WINDOW_SAMPLES]) for i, ring in enumerate(rings)], [])
    return partial(backend.score, [], [Window(ring, 0, WINDOW_SAMPLES) for ring in rings])


def file(backend: CudaBackend, audio: Floats, windows: int) -> Callable[[], object]:
    """Each call uploads and scores the next `windows` hops of one recording."""
    ring, length = backend.open_ring(1 << 23), windows * FILE_HOP
    calls = []
    for position in range(0, 20 * length, length):
        ends = range(position + FILE_HOP, position + length + 1, FILE_HOP)
        write = Write(ring, position, audio[position % (len(audio) - length) :][:length])
        calls.append(([write], [Window(ring, max(0, end - WINDOW_SAMPLES), end) for end in ends]))
    return one_by_one(backend, calls)


def one_by_one(backend: CudaBackend, calls: list[tuple[list[Write], list[Window]]]) -> Callable[[], object]:
    remaining = iter(calls)
    return lambda: backend.score(*next(remaining))


def print_memory(models: Path | None) -> None:
    def used_mb() -> float:
        free, total = torch.cuda.mem_get_info()
        return (total - free) / 1e6

    start = used_mb()
    backend = CudaBackend(load_segmentation(models), None)
    loaded = used_mb()
    rings = [backend.open_ring(1 << 18) for _ in range(backend.batch)]
    opened = used_mb()
    backend.score([], [Window(ring, 0, 0) for ring in rings])
    print(
        f"\nDevice memory beside CUDA's context: {loaded - start:.0f} MB for one window at a time, "
        f"{used_mb() - opened:.0f} MB more for batches of {backend.batch}, "
        f"{(opened - loaded) / len(rings):.2f} MB a stream."
    )
    backend.close()


def print_tolerance(models: Path | None) -> None:
    audio, network = joined(), peer(models).double()
    starts = np.linspace(0, len(audio) - WINDOW_SAMPLES, BATCH).astype(int)
    expected = torch.cat([network(cut(audio, part).double()) for part in np.split(starts, 16)]).exp().cpu().numpy()
    print(f"\n| {BATCH} windows against float64 | Same class (99.95% or more) | Mean error (1e-4 or less) | Largest |")
    print("|---|---|---|---|")
    for name, arch, batch in ("One by one", None, 1), ("As a batch", None, BATCH), ("The sm_75 variant", 75, BATCH):
        backend = CudaBackend(load_segmentation(models), None, arch=arch)
        ring = backend.open_ring(1 << len(audio).bit_length())
        backend.score([Write(ring, 0, audio)], [])
        windows = [Window(ring, start, start + WINDOW_SAMPLES) for start in starts.tolist()]
        found = np.concatenate([backend.log_probabilities([], windows[i : i + batch]) for i in range(0, BATCH, batch)])
        same, error = (found.argmax(-1) == expected.argmax(-1)).mean(), np.abs(np.exp(found) - expected)
        print(f"| {name} | {same:.3%} | {error.mean():.1e} | {error.max():.1e} |")
        backend.close()


def ceilings() -> tuple[float, float]:
    """Return multiply-adds and bytes per millisecond, of a large FP16 product and a large copy."""
    square = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
    source = torch.randn(1 << 27, device="cuda")
    product_ms = np.median(wall_ms(torch_graph(lambda: square @ square), 10))
    copy_ms = np.median(wall_ms(torch_graph(lambda: [-source for _ in range(4)]), 10))
    return 8192**3 / product_ms, 4 * 2 * source.nbytes / copy_ms


def print_kernels(models: Path | None) -> None:
    """A kernel's time is what it adds to a graph of the kernels before it."""
    backend, audio = CudaBackend(load_segmentation(models), None), speech()
    device, (adds_per_ms, bytes_per_ms) = backend._device, ceilings()
    print(f"\nThis card multiplies at {2e-9 * adds_per_ms:.0f} TFLOP/s and copies at {1e-9 * bytes_per_ms:.2f} TB/s.")
    for windows, repeats in (1, 200), (backend.batch, 7):
        whole_ms = np.median(wall_ms(live(backend, audio, windows), repeats))
        parts = [(start, min(start + PART_WINDOWS, windows)) for start in range(0, windows, PART_WINDOWS)]
        stages = [stage for start, stop in parts for stage in backend._stages(start, stop, last=stop == windows)]
        until_ms = [0.0]
        for count in range(1, len(stages) + 1):
            replay = device.record(lambda chosen=stages[:count]: [stage.launch() for stage in chosen])
            until_ms.append(np.median(wall_ms(lambda replay=replay: (replay(), device.wait()), repeats)))
        print(f"\n| {windows} at once | Launches | Time | At the card's limit | |\n|---|---|---|---|---|")
        for name in dict.fromkeys(stage.name for stage in stages):
            times = [ms for stage, ms in zip(stages, np.diff(until_ms), strict=True) if stage.name == name]
            passes = len(times) if name.startswith(("project", "recur")) else 1
            limit_ms = windows * passes * max(WORK[name][0] / adds_per_ms, WORK[name][1] / bytes_per_ms)
            note = f"{1e6 * np.mean(times) / WINDOW_FRAMES:.0f} ns a step" if name.startswith("recur") else ""
            note = "with the graph's launch and the wait" if name == stages[0].name else note
            print(f"| {name} | {len(times)} | {1000 * sum(times):.0f} us | {1000 * limit_ms:.1f} us | {note} |")
        print(f"| Python, host copies, receive and write_rings | 1 | {1000 * (whole_ms - until_ms[-1]):.0f} us | | |")
    backend.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=os.environ.get("STREAMSEG_MODELS"))
    models = parser.parse_args().models or model_files.fetch()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print_rows(rows(models))
    torch.cuda.empty_cache()
    print_memory(models)
    print_tolerance(models)
    torch.cuda.empty_cache()
    print_kernels(models)


if __name__ == "__main__":
    main()
