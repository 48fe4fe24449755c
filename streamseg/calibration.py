"""The file of `streamseg tune`: two corrections to the diarizer of one embedder, fitted to a user's own recordings."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from streamseg.errors import SettingsError
from streamseg.models.diarizer import DiarizerWeights
from streamseg.settings import Settings
from streamseg.text import decode_text, printable

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 16
BIASES = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0)
NEWCOMER_SHIFTS = (-0.15, 0.0, 0.15)


class Calibration(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal["streamseg-calibration"]
    version: Literal[1, 2]
    embedder: str
    same_speaker: Annotated[float, msgspec.Meta(ge=-20, le=20)] = 0.0
    """It is added to the log odds that two clips are one person, live and with hindsight."""
    new_speaker: Annotated[float, msgspec.Meta(ge=-1, le=1)] = 0.0
    """It is added to the match below which a live clip is a newcomer's."""

    def applied_to(self, weights: DiarizerWeights) -> DiarizerWeights:
        bias = weights.tensors["same.bias"] + np.float32(self.same_speaker)
        thresholds = weights.thresholds._replace(newcomer=max(weights.thresholds.newcomer + self.new_speaker, 1e-6))
        return DiarizerWeights({**weights.tensors, "same.bias": bias}, thresholds)

    def variations(self) -> Iterator["Calibration"]:
        """Give this calibration, and then every other that `tune` tries."""
        yield self
        for bias, shift in itertools.product(BIASES, NEWCOMER_SHIFTS):
            if (other := msgspec.structs.replace(self, same_speaker=bias, new_speaker=shift)) != self:
                yield other

    def text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"


def load_calibration(settings: Settings) -> Calibration:
    """Read the `calibration` file of `settings`. Without one, return a calibration that changes nothing."""
    neutral, path = (
        Calibration(format="streamseg-calibration", version=2, embedder=settings.embedder),
        settings.calibration,
    )
    if not path or settings.embedder == "none":
        return neutral
    remedy = "Name a file that `streamseg tune` wrote, or leave out --calibration."
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES)
        calibration = msgspec.json.decode(decode_text(data), type=Calibration)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.", remedy) from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is no calibration of this release ({error}).", remedy) from None
    if calibration.embedder != settings.embedder:
        raise SettingsError(
            f"{path} was tuned for the embedder {printable(calibration.embedder[:40])}, "
            f"but {settings.embedder} is in use.",
            "Choose that one with --embedder, or run `streamseg tune` again.",
        )
    if calibration.version == 1:
        log.warning(
            "%s holds thresholds that this diarizer does not have, so it changes nothing. Run `streamseg tune` again.",
            path,
        )
        return neutral
    return calibration
