"""PyTorch checkpoints, read without PyTorch and without running anything that they name.

A checkpoint is a zip archive of a pickle and one member for each storage. The unpickler here builds tensors and
ordered dicts; every other name becomes an inert placeholder.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_UNPACKED_BYTES = 256 << 20
_STORAGES = {"HalfStorage": "<f2", "FloatStorage": "<f4", "DoubleStorage": "<f8", "LongStorage": "<i8"}


class _Placeholder:
    """It takes whatever a pickle does to an object, and keeps none of it."""

    def __init__(self, *args: object, **kwargs: object) -> None: ...
    def __call__(self, *args: object) -> None: ...
    def __setstate__(self, state: object) -> None: ...
    def __setitem__(self, key: object, value: object) -> None: ...
    def extend(self, items: object) -> None: ...


def _tensor(storage: object, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> object:
    if not isinstance(storage, np.ndarray):
        return _Placeholder()
    size = storage.itemsize
    # This constructor refuses a view that reaches outside its buffer.
    return np.ndarray(shape, storage.dtype, storage, offset * size, tuple(stride * size for stride in strides))


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        super().__init__(io.BytesIO(archive.read(member)))
        self._archive = archive
        self._folder = member.removesuffix(".pkl")
        self._storages: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *args: _tensor(*args)  # A pickle can set attributes on what it is handed.
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        return type("Placeholder", (_Placeholder,), {})

    def persistent_load(self, pid: Any) -> Any:
        _, dtype, key, *_ = pid
        if dtype not in _STORAGES.values():
            return _Placeholder()
        if key not in self._storages:
            self._storages[key] = self._archive.read(f"{self._folder}/{key}")
        return np.frombuffer(self._storages[key], dtype)


def read_checkpoint(data: bytes) -> dict[str, NDArray[Any]]:
    """Return the tensors of a state dict, saved bare or under the key `state_dict`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not pickles:
            raise ValueError("the archive holds no data.pkl")
        saved = _Unpickler(archive, pickles[0]).load()
    return {name: value for name, value in saved.get("state_dict", saved).items() if isinstance(value, np.ndarray)}
