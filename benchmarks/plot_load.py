"""Draw lag against streams from the JSON of `benchmarks.load`. Needs Matplotlib.

python -m benchmarks.plot_load load.json load.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.load import ALLOWANCE_MS

LABELS = {"serve": "through serve", "engine": "engine alone"}


def draw(results, path):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for colour, (through, label) in zip(("C0", "C1"), LABELS.items(), strict=True):
        rows = sorted(
            (row for row in results["rows"] if row["through"] == through and "lag_p99_ms" in row),
            key=lambda row: row["streams"],
        )
        streams = [row["streams"] for row in rows]
        axes.plot(streams, [row["lag_p99_ms"] for row in rows], f"{colour}o-", label=f"p99, {label}")
        axes.plot(streams, [row["lag_p50_ms"] for row in rows], f"{colour}.:", label=f"p50, {label}")
    axes.axhline(1000 * results["hop"] + ALLOWANCE_MS, color="grey", linestyle="--", label="a hop plus 100 ms")
    axes.set(xlabel="Live streams", ylabel="From a sample's sending to its event (ms)", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", ncols=3, fontsize="small")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
