"""Audio that the caller holds in an array."""

from collections.abc import AsyncIterator
from typing import Any

import numpy as np

from streamseg.audio.pcm import AudioFormat
from streamseg.errors import SettingsError, SourceError

_BLOCK_SAMPLES = 1 << 16


def array_chunks(audio: Any, rate: float | None) -> tuple[AsyncIterator[bytes], AudioFormat]:
    """Return the bytes and the format of an array or tensor. Of two dimensions, the shorter is the channels."""
    array = np.asarray(audio)
    if rate is None:
        raise SettingsError("An array does not say its sample rate.", "Give it, as in rate=16000.")
    is_int16 = array.dtype.kind == "i" and array.itemsize == 2
    if array.dtype.kind != "f" and not is_int16:
        raise SourceError(f"The samples are {array.dtype}.", "Give floats from -1 to 1, or int16.")
    if array.ndim not in (1, 2) or not array.size:
        raise SourceError(f"The samples have the shape {array.shape}.", "Give [samples] or [samples, channels].")
    array = array.reshape(len(array), -1)
    array = array.T if array.shape[0] < array.shape[1] else array

    async def chunks() -> AsyncIterator[bytes]:
        for start in range(0, len(array), _BLOCK_SAMPLES):
            yield array[start : start + _BLOCK_SAMPLES].astype("<i2" if is_int16 else "<f4").tobytes()

    whole_rate: Any = int(rate) if isinstance(rate, float) and rate.is_integer() else rate
    return chunks(), AudioFormat("s16le" if is_int16 else "f32le", whole_rate, array.shape[1])
