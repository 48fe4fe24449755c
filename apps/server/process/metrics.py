"""What `/metrics` shows. No label names a client's stream: thousands of them come and go."""

from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_DELAYS = (0.5, 1, 1.5, 2, 3, 5, 10, 20, 30, 60)
_SIZES = tuple(2**power for power in range(13))


class Metrics:
    """Each server has its metrics in a registry of its own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._hop = Histogram("streamseg_hop_seconds", "Time to decide one batch", buckets=_SECONDS, registry=registry)
        self._lag = Histogram(
            "streamseg_lag_seconds", "From a batch's oldest hop to its events", buckets=_SECONDS, registry=registry
        )
        self.caption_delay = Histogram(
            "streamseg_caption_delay_seconds", "From a last word to its caption", buckets=_DELAYS, registry=registry
        )
        self._batch = Histogram("streamseg_batch_size", "Windows in one batch", buckets=_SIZES, registry=registry)
        self._clips = Counter("streamseg_clips", "Voiceprints computed", registry=registry)
        self.started = Counter("streamseg_runs", "Streams started", ["way"], registry=registry)
        self.gaps = Counter("streamseg_gaps", "Gap events", registry=registry)
        self.gap_seconds = Counter("streamseg_gap_seconds", "Audio lost or skipped", registry=registry)
        self.refusals = Counter("streamseg_refusals", "Clients refused", ["cause"], registry=registry)
        ProcessCollector(registry=registry)

    def observe_batch(self, seconds: float, lag_s: float, windows: int, clips: int) -> None:
        if windows:
            self._hop.observe(seconds)
            self._lag.observe(lag_s)
            self._batch.observe(windows)
            self._clips.inc(clips)


def added_up(texts: list[bytes]) -> bytes:
    """Join several workers' metrics into one server's, by adding them. Of times, the earliest is taken."""
    families: dict[str, Metric] = {}
    values: dict[tuple[str, str, tuple[tuple[str, str], ...]], list[float]] = {}
    for text in texts:
        for family in text_string_to_metric_families(text.decode()):
            families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            for sample in family.samples:
                values.setdefault((family.name, sample.name, tuple(sample.labels.items())), []).append(sample.value)
    for (family_name, name, labels), each in values.items():
        is_time = name.endswith(("_created", "_start_time_seconds"))
        families[family_name].add_sample(name, dict(labels), min(each) if is_time else sum(each))
    return generate_latest(Collected(list(families.values())))


class Collected(NamedTuple):
    """This gives values that are at hand the form that `generate_latest` takes."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
