"""What the speed benchmarks share: a row of the table, a stopwatch, and PyTorch as the peer."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    """One task, timed for streamseg and for its peer in the same run."""

    work: str
    ours_ms: float
    peer_ms: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.peer_ms / self.ours_ms


def print_rows(rows: Iterable[Row]) -> None:
    print("| Work | streamseg | PyTorch | Ratio | |\n|---|---|---|---|---|")
    for row in rows:
        print(f"| {row.work} | {row.ours_ms:.3f} ms | {row.peer_ms:.3f} ms | {row.ratio:.1f}x | {row.note} |")


def wall_ms(work: Callable[[], object], repeats: int, warmups: int = 3) -> np.ndarray:
    """The time of each of `repeats` calls. `work` must wait for the device itself."""
    times = np.empty(warmups + repeats)
    for index in range(len(times)):
        started = time.perf_counter()
        work()
        times[index] = time.perf_counter() - started
    return times[warmups:] * 1000


def torch_graph(work: Callable[[], object]) -> Callable[[], None]:
    """Capture PyTorch's `work` with TF32 and cuDNN's best kernels. The result replays it and waits."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            for _ in range(3):
                work()
        with torch.cuda.graph(graph, stream=stream):
            work()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay
