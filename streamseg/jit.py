"""Compiles the numerical loops with Numba, and keeps the machine code in the user's cache folder."""

import functools
import hashlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event
from numba.extending import intrinsic, register_jitable
from numba.typed import List

log = logging.getLogger(__name__)

_Function = TypeVar("_Function", bound=Callable[..., Any])

SOURCES = ["jit.py", "options.py", "timebase.py", "backends/base.py"]
SOURCES += ["models/diarizer.py", "models/filterbank.py", "models/weights.py"]
"""The files outside a function's own folder that its machine code may depend on."""
FUNCTIONS: list[Any] = []
"""This lists Numba's dispatcher for each compiled function that has been imported."""
TypedList = List
"""A list that compiled code can keep from one call to the next."""
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


@functools.cache
def cache_folder(source_folder: Path) -> Path:
    """Return where the machine code of a source folder goes, for this installation and this state of the source.

    Numba only notices changes to a function's own file, but machine code also holds the constants and the functions
    of other files.
    """
    package = Path(__file__).parent
    sources = [package / name for name in SOURCES] + sorted(source_folder.glob("*.py"))
    digest = hashlib.sha256(repr((package, sys.implementation.cache_tag, numba.__version__)).encode())
    for source in sources:
        digest.update(source.read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("streamseg") / "numba"
    return Path(root, digest.hexdigest()[:16])


def compiled(function: _Function) -> _Function:
    """A decorator. The function is compiled at its first call, and runs without the interpreter lock."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    folder = cache_folder(Path(function.__code__.co_filename).parent)
    others, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # No folder can be written, so every start compiles.
        pass
    finally:
        numba.config.CACHE_DIR = others
    FUNCTIONS.append(dispatcher)
    return cast(_Function, dispatcher)


def inner(function: _Function) -> _Function:
    """A decorator for a function that is compiled into those that call it. Called from Python, it runs as Python."""
    return cast(_Function, register_jitable(no_cfunc_wrapper=True, **_OPTIONS)(function))


@intrinsic  # type: ignore[untyped-decorator]
def borrowed(_: Any, value: Any) -> Any:
    """The same arrays or tuples of arrays, without reference counts. Someone else must keep them alive.

    Numba counts a reference to each array of a tuple whenever the tuple is passed on, with an atomic instruction.
    """

    def strip(builder: Any, kind: Any, fields: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            return builder.insert_value(fields, fields.type.elements[0](None), 0)  # This field is the counter.
        for index, member in enumerate(kind if isinstance(kind, numba.types.BaseTuple) else ()):
            fields = builder.insert_value(fields, strip(builder, member, builder.extract_value(fields, index)), index)
        return fields

    return value(value), lambda context, builder, signature, arguments: strip(builder, value, arguments[0])


class _Notice(event.Listener):  # type: ignore[misc]
    """Tells the user why a start is slow, when the first of our functions is not found in the cache."""

    told = False

    def on_start(self, compilation: Any) -> None:
        if not self.told and compilation.data["dispatcher"] in FUNCTIONS:
            self.told = True
            log.info("Compiling our numerical code for this processor. That takes up to a minute, once.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Notice())
