"""The file of `streamseg tune`: the tracker's thresholds for one embedder, fitted to a user's own recordings."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from streamseg.errors import SettingsError
from streamseg.settings import Settings
from streamseg.text import printable
from streamseg.tracking.fitted import Fitted

MAX_FILE_BYTES = 1 << 16
STEPS = {"newcomer": 1.0, "split": 0.04, "merge": 0.06}
"""The thresholds that are tuned, and how far each is moved either way."""
Number = Annotated[float, msgspec.Meta(ge=-20, le=20)]


class Calibration(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal["streamseg-calibration"]
    version: Literal[1]
    embedder: str
    newcomer: Number
    split: Number
    merge: Number


def variations(fitted: Fitted) -> Iterator[Fitted]:
    """`fitted` itself, and then with every combination of its thresholds moved by a step."""
    for signs in itertools.product((0, -1, 1), repeat=len(STEPS)):
        steps = zip(STEPS.items(), signs, strict=True)
        moved = {name: getattr(fitted.thresholds, name) + sign * step for (name, step), sign in steps}
        yield fitted._replace(thresholds=fitted.thresholds._replace(**moved))


def calibration_text(embedder: str, fitted: Fitted) -> str:
    numbers = {name: round(getattr(fitted.thresholds, name), 2) for name in STEPS}
    calibration = Calibration(format="streamseg-calibration", version=1, embedder=embedder, **numbers)
    return msgspec.json.format(msgspec.json.encode(calibration)).decode() + "\n"


def load_fitted(settings: Settings) -> Fitted:
    """The numbers for the embedder of `settings`, with the thresholds of its `calibration` file if it has one."""
    fitted, path = Fitted.of(settings.embedder), settings.calibration
    if not path:
        return fitted
    remedy = "Name a file that `streamseg tune` wrote, or leave out --calibration."
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES)
        calibration = msgspec.json.decode(data.decode(json.detect_encoding(data)), type=Calibration)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is no calibration of this release ({error}). {remedy}") from None
    if calibration.embedder != settings.embedder:
        raise SettingsError(
            f"{path} was tuned for the embedder {printable(calibration.embedder[:40])}, "
            f"but {settings.embedder} is in use. Choose that one with --embedder, or run `streamseg tune` again."
        )
    return fitted._replace(
        thresholds=fitted.thresholds._replace(**{name: getattr(calibration, name) for name in STEPS})
    )
