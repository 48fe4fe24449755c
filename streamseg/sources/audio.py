"""What callers may give as audio, and the `Source` that reads it."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import NDArray

from streamseg.errors import SettingsError
from streamseg.sources.local.arrays import array_chunks
from streamseg.sources.source import Source

Audio: TypeAlias = str | os.PathLike[str] | Source | NDArray[Any]
"""An array comes with its `rate`."""


def as_source(source: Audio, rate: int | None) -> Source:
    if hasattr(source, "__array__"):
        chunks, format = array_chunks(source, rate)
        return Source(chunks, format=format)
    if not isinstance(source, str | os.PathLike | Source):
        raise SettingsError(
            f"The audio is a {type(source).__name__}.", "Give a path, a URL, a Source or a NumPy array."
        )
    if rate is not None:
        raise SettingsError(
            "rate is for an array.", "For a headerless file, give Source(path, format=AudioFormat(...))."
        )
    return source if isinstance(source, Source) else Source(source if isinstance(source, str) else Path(source))
