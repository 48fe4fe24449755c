"""Compiles the files of `streamseg.kernels` with NVRTC, and keeps the results on disk. It needs no GPU."""

import hashlib
import logging
import os
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

import platformdirs
from cuda.bindings import nvrtc

from streamseg.errors import DeviceError

log = logging.getLogger(__name__)

KERNELS = Path(str(files("streamseg.kernels")))
DIGEST_BYTES = 32


def target_for(card: int, arch: int | None = None) -> str:
    """Choose the card's machine code, or PTX if NVRTC does not know the card or an older `arch` is asked for."""
    (known,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    best = max(candidate for candidate in known if candidate <= min(card, arch or card))
    return f"sm_{best}" if best == card else f"compute_{best}"


def compile_file(name: str, target: str) -> bytes:
    """Compile `name`.cu to a cubin for `sm_NN`, or to PTX for `compute_NN`."""
    headers = sorted(KERNELS.glob("*.cuh"))
    (program,) = _checked(
        nvrtc.nvrtcCreateProgram(
            (KERNELS / f"{name}.cu").read_bytes(),
            f"{name}.cu".encode(),
            len(headers),
            [header.read_bytes() for header in headers],
            [header.name.encode() for header in headers],
        )
    )
    try:
        options = [b"--std=c++17", f"--gpu-architecture={target}".encode()]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            messages = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise DeviceError(f"{name}.cu does not compile for {target}:\n{messages[:-1].decode(errors='replace')}")
        if target.startswith("sm_"):
            return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_file(name: str, target: str) -> bytes:
    """Return the result of `compile_file`, from the user's cache folder if an intact copy is there."""
    key = hashlib.sha256(repr(_checked(nvrtc.nvrtcVersion())).encode())
    for source in (Path(__file__), KERNELS / f"{name}.cu", *sorted(KERNELS.glob("*.cuh"))):
        key.update(source.read_bytes())
    path = platformdirs.user_cache_path("streamseg") / "kernels" / f"{name}-{target}-{key.hexdigest()[:24]}"
    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    digest, code = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
    if digest != hashlib.sha256(code).digest():
        code = compile_file(name, target)
        _store(path, hashlib.sha256(code).digest() + code)
    return code


def _store(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, path)
    except OSError as error:
        log.info("Cannot keep compiled kernels in %s (%s), so every start compiles them", path.parent, error.strerror)


def _fetch(program: Any, measure: Any, read: Any) -> bytes:
    (size,) = _checked(measure(program))
    content = bytearray(size)
    _checked(read(program, content))
    return bytes(content)


def _checked(reply: tuple[Any, ...]) -> tuple[Any, ...]:
    if reply[0]:
        raise DeviceError(f"NVRTC failed with {reply[0].name}. Reinstall streamseg's cuda12 or cuda13 extra.")
    return reply[1:]
