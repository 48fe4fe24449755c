"""The GPU embedders against PyTorch's CUDA graph, and where their time goes.

    python -m benchmarks.embedders [--models DIR]

Ours is timed from the clips' positions on the host to their embeddings on the host. PyTorch's audio and embeddings
stay on the device. Both start from samples, on clips of the diarizer's length from the bundled speech.
"""

import argparse
import functools
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from benchmarks.audio import joined
from benchmarks.timing import Row, print_rows, torch_graph, wall_ms
from reference import nets
from reference.builtin import builtin
from streamseg.backends.cuda.device import Device
from streamseg.backends.cuda.embedder import CudaEmbedder
from streamseg.backends.cuda.rings import Rings
from streamseg.diarization.constants import CLIP_FRAMES
from streamseg.models.load import check_model, load_embedder
from streamseg.timebase import FRAME_SAMPLES, Floats
from tests.support import model_files

TITLES = {"campplus": "CAM++", "builtin": "Built-in", "resnet34": "ResNet34"}
PEERS = {"campplus": nets.campplus, "builtin": builtin, "resnet34": nets.resnet34}
COUNTS = 1, 64
SAMPLES = CLIP_FRAMES * FRAME_SAMPLES
RING_SAMPLES = 1 << 20
PARTS = 4


@functools.cache
def recording(part: int = 0) -> Floats:
    """A ring's worth of the bundled speech, which has `PARTS` of them."""
    return joined()[part * RING_SAMPLES :][:RING_SAMPLES]


def starts(count: int) -> np.ndarray:
    return np.linspace(800_000, 0, count).astype(np.int64)


def ours(name: str, models: Path | None) -> Callable[[int], Callable[[], Floats]]:
    """`ours(...)(count)` is a function that embeds that many clips."""
    device = Device()
    rings = Rings(device)
    ring = rings.open(RING_SAMPLES)
    device.copy(rings.array(ring), recording())
    embedder = CudaEmbedder(device, rings, load_embedder(name, models))

    def call(count: int) -> Callable[[], Floats]:
        pieces = starts(count)[:, None] + np.arange(0, SAMPLES, FRAME_SAMPLES)
        return functools.partial(embedder.embed, np.full(count, ring), pieces, SAMPLES)

    return call


def peer(name: str, models: Path | None, count: int) -> tuple[float, Floats]:
    """Return PyTorch's median time, and its embeddings."""
    path = check_model(name, models)
    weights = nets.read_checkpoint(path) if name == "campplus" else load_file(path)
    weights = {key: value.float().cuda() for key, value in weights.items()}
    audio = torch.tensor(recording()[starts(count)[:, None] + np.arange(SAMPLES)]).cuda()
    mask, outputs = audio.new_ones(count, 1, 1), []
    replay = torch_graph(lambda: outputs.append(PEERS[name](weights, audio, mask)))
    return float(np.median(wall_ms(replay, 30))), outputs[-1][:, 0].cpu().numpy()


def rows(models: Path | None) -> list[Row]:
    table, campplus_ms = [], {}
    for name, title in TITLES.items():
        call = ours(name, models)
        for count in COUNTS:
            peer_ms, expected = peer(name, models, count)
            times, found = wall_ms(call(count), 300), call(count)()
            cosines = (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)
            note = f"p99 {np.percentile(times, 99):.3f} ms; least cosine to PyTorch {cosines.min():.6f}"
            ours_ms = float(np.median(times))
            if name == "builtin":
                note += f"; {ours_ms / campplus_ms[count]:.2f} of CAM++'s time"
            campplus_ms.setdefault(count, ours_ms)  # CAM++ is timed first.
            work = f"{title}, one clip" if count == 1 else f"{title}, {count} clips"
            table.append(Row(work, ours_ms, peer_ms, note))
    return table


def print_tolerance(models: Path | None, count: int = 500) -> None:
    """CAM++ against float64, on clips from all over the bundled speech."""
    weights = {key: value.cuda() for key, value in nets.read_checkpoint(check_model("campplus", models)).items()}
    exact_weights = {key: value.double() for key, value in weights.items()}
    device = Device()
    rings = Rings(device)
    embedder, ring = CudaEmbedder(device, rings, load_embedder("campplus", models)), rings.open(RING_SAMPLES)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.benchmark = False
    cosines: dict[str, list[float]] = {"streamseg": [], "PyTorch with TF32": []}
    for part in range(PARTS):
        audio = recording(part)
        device.copy(rings.array(ring), audio)
        positions = starts(count)[:, None] + np.arange(SAMPLES)
        clips = torch.tensor(audio[positions]).cuda()
        exact = nets.campplus(exact_weights, clips.double())[:, 0]
        found = torch.tensor(embedder.embed(np.full(count, ring), positions[:, ::FRAME_SAMPLES], SAMPLES)).cuda()
        for values, each in zip(cosines.values(), (found, nets.campplus(weights, clips)[:, 0]), strict=True):
            values += torch.cosine_similarity(each.double(), exact).tolist()
    print("\n| CAM++'s cosine to float64 | Median | Least | Under 0.9999 |\n|---|---|---|---|")
    for who, values in cosines.items():
        misses = sum(value < 0.9999 for value in values)
        print(f"| {who} | {np.median(values):.6f} | {min(values):.6f} | {misses} of {len(values)} clips |")


def kernel_microseconds(work: Callable[[], object], repeats: int = 20) -> Counter[str]:
    """Kernels overlap, so each is charged from the end of the one before it, or from its start if that is later."""
    from torch.autograd import DeviceType
    from torch.profiler import ProfilerActivity, profile

    work()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for _ in range(repeats):
            work()
    kernels = [event for event in trace.events() if event.device_type == DeviceType.CUDA]
    spent: Counter[str] = Counter()
    previous_end = 0.0
    for kernel in sorted(kernels, key=lambda event: event.time_range.end):
        spent[kernel.name] += (kernel.time_range.end - max(kernel.time_range.start, previous_end)) / repeats
        previous_end = kernel.time_range.end
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=os.environ.get("STREAMSEG_MODELS"))
    models = parser.parse_args().models or model_files.fetch()
    print_rows(rows(models))
    print_tolerance(models)
    for name, title in TITLES.items():
        call = ours(name, models)
        print(f"\n{title}: {np.median(wall_ms(call(450), 20)):.2f} ms for 450 clips")
        columns = [kernel_microseconds(call(count)) for count in COUNTS]
        print("\n| Kernel, in microseconds | One clip | 64 clips |\n|---|---|---|")
        for kernel in sum(columns, Counter()):
            print(f"| {kernel} |", *(f"{column[kernel]:.1f} |" for column in columns))
        print("| All |", *(f"{column.total():.1f} |" for column in columns))


if __name__ == "__main__":
    main()
