"""Checks that a Whisper model's settings fit its weights. CTranslate2 does not, and would crash at the first word."""

import json
import os
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

from streamseg.errors import ModelError

_REMEDY = "Convert the model again, or fetch it again."


def check_whisper(folder: Path, mel_bands: int) -> int:
    """Check a model that CTranslate2 has loaded, and whose weights take `mel_bands`. Returns its heads in a layer."""
    stated = _settings(folder / "preprocessor_config.json").get("feature_size", mel_bands)
    if stated != mel_bands:
        reason = f"The speech model in {folder} takes {mel_bands} mel bands, but its preprocessor_config.json says"
        raise ModelError(f"{reason} {stated!r:.20}.", f"Correct its feature_size. Or {_REMEDY.lower()}")
    layers, heads = _decoder_shape(folder / "model.bin")
    possible = [[layer, head] for layer in range(layers) for head in range(heads)]
    given = _settings(folder / "config.json").get("alignment_heads")
    if not given or not isinstance(given, list) or any(pair not in possible for pair in given):
        reason = f"The alignment_heads in {folder / 'config.json'} are missing or are not among the model's"
        raise ModelError(f"{reason} {layers} layers of {heads} heads, so its words cannot be timed.", _REMEDY)
    return heads


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(f"{path} cannot be read: {error}.", _REMEDY) from None


def _decoder_shape(weights: Path) -> tuple[int, int]:
    """The decoder's layers and its heads in each, from the list of tensors in CTranslate2's file."""
    layers = heads = 0
    with weights.open("rb") as file:
        _read(file, "I")  # The file starts with its version, the name of the architecture and that one's revision.
        _read_name(file)
        for _ in range(_read(file, "II")[1]):
            name = _read_name(file)
            size = _read(file, f"{_read(file, 'B')[0]}IBI")[-1]  # The shape and the type come before the size.
            if name == "decoder/num_heads":
                heads = int.from_bytes(file.read(size), "little")
            else:
                file.seek(size, os.SEEK_CUR)
            if layer := re.match(r"decoder/layer_(\d+)/", name):
                layers = max(layers, int(layer[1]) + 1)
    return layers, heads


def _read(file: BinaryIO, fields: str) -> tuple[int, ...]:
    return struct.unpack(f"<{fields}", file.read(struct.calcsize(f"<{fields}")))


def _read_name(file: BinaryIO) -> str:
    return file.read(_read(file, "H")[0]).rstrip(b"\0").decode()
