"""The benchmarks' audio: the bundled speech for speed, and the public corpus for error rates."""

import os
from pathlib import Path

import numpy as np
import soundfile

from streamseg.timebase import SAMPLE_RATE
from tests.support import SPEECH


def corpus() -> Path:
    """The folder of the public corpus. Ends the program if there is none."""
    folder = os.environ.get("STREAMSEG_CORPUS")
    if not folder or not any(Path(folder).glob("*.rttm")):
        raise SystemExit(
            "This benchmark measures error rates on the public corpus, which is not part of the repository. "
            "Set STREAMSEG_CORPUS to a folder of its recordings and RTTM files: see docs/contributing/testing.md."
        )
    return Path(folder)


def recordings(folder: Path = SPEECH) -> list[Path]:
    """A folder's 16 kHz recordings, by name."""
    paths = sorted(path for path in folder.glob("*") if path.suffix in (".flac", ".opus", ".wav"))
    paths = [path for path in paths if soundfile.info(path).samplerate == SAMPLE_RATE]
    if not paths:
        raise SystemExit(f"{folder} has no 16 kHz recordings.")
    return paths


def joined(folder: Path = SPEECH, each_s: int | None = None) -> np.ndarray:
    """A folder's recordings one after another, or the first `each_s` of each, as mono float32."""
    frames = each_s * SAMPLE_RATE if each_s else -1
    return np.concatenate(
        [soundfile.read(path, frames, dtype="float32", always_2d=True)[0][:, 0] for path in recordings(folder)]
    )


def as_pcm(audio: np.ndarray) -> np.ndarray:
    return np.round(audio.clip(-1, 1) * 32767).astype("<i2")
