"""The results of an evaluation, as a table and as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from rich.cells import cell_len

import streamseg

from .scoring import Score

_HEADINGS = ("File", "Speech s", "DER %", "Miss %", "False alarm %", "Confusion %", "Speakers", "Found")


@dataclass
class Report:
    """Each mapping is keyed by a file's path within the folder."""

    settings: Mapping[str, object] = field(default_factory=dict)
    scores: dict[str, Score] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def total(self) -> Score:
        return sum(self.scores.values(), Score())

    def as_json(self) -> str:
        total = self.total
        document = {
            "settings": self.settings,
            "files": [{"file": name, **_fields(score)} for name, score in self.scores.items()],
            "total": {"files": total.files, **_fields(total), "count_error": round(total.count_error, 3)},
            "skipped": [{"file": name, "reason": reason} for name, reason in self.skipped.items()],
        }
        return json.dumps(document, indent=2)

    def as_table(self) -> str:
        """The table is never wrapped or cut to fit, so that it can be searched and piped."""
        scores = [*self.scores.items(), ("Total", self.total)]
        rows = [_HEADINGS, *((streamseg.printable(name), *_cells(score)) for name, score in scores)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name + " " * (widths[0] - cell_len(name)), *map(str.rjust, cells, widths[1:])])
            for name, *cells in rows
        ]
        lines += ["", f"The speaker count is off by {self.total.count_error:.2f} on average."]
        if self.skipped:
            lines.append(f"Left out: {streamseg.printable(', '.join(self.skipped))}")
        return "\n".join(lines)


def _rates(score: Score) -> dict[str, float]:
    parts = {"miss": score.miss_s, "false_alarm": score.false_alarm_s, "confusion": score.confusion_s}
    return {"der": score.der, **{key: score.percent(seconds) for key, seconds in parts.items()}}


def _fields(score: Score) -> dict[str, float]:
    return {
        "speech": round(score.speech_s, 3),
        **{key: round(rate, 3) for key, rate in _rates(score).items()},
        "speakers": score.true_speakers,
        "found": score.found_speakers,
    }


def _cells(score: Score) -> list[str]:
    figures = [f"{figure:.1f}" for figure in (score.speech_s, *_rates(score).values())]
    return [*figures, str(score.true_speakers), str(score.found_speakers)]
