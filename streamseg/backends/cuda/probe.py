"""Says whether a GPU is usable, and if not, why. It can be imported without CuPy."""

import ctypes
import sys
from importlib.util import find_spec

from streamseg.errors import DeviceError

OLDEST_CARD = 75
DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def probe(index: int) -> str:
    """Return the name of card `index`, or raise a `DeviceError` that gives the cause and the remedy."""
    # Asking the driver first spares a machine without a GPU the import of CuPy.
    supported = _driver_version()
    if supported < 12:
        raise DeviceError(f"The NVIDIA driver supports only CUDA {supported}.", "Update it to version 525 or later.")
    install = f"in the streamseg folder, run pip install '.[cuda{min(supported, 13)}]'"
    if find_spec("cupy") is None:
        raise DeviceError(f"There is an NVIDIA driver, but CuPy is not installed. To add it, {install}")
    try:
        from cuda.bindings import nvrtc
        from cupy.cuda import runtime

        _, needed, _ = nvrtc.nvrtcVersion()
    except Exception as error:  # A library that is missing or of another version raises many kinds.
        cause = next((line for line in str(error).splitlines() if any(map(str.isalpha, line))), type(error).__name__)
        raise DeviceError(
            f"CuPy or NVRTC does not load ({cause.strip()}). Uninstall every cupy package, then {install}"
        ) from error
    if needed > supported:
        raise DeviceError(
            f"The installed packages are for CUDA {needed}, and the NVIDIA driver supports CUDA {supported}.",
            f"Update the driver, or uninstall cupy-cuda{needed}x and then {install}",
        )

    try:
        cards = runtime.getDeviceCount()
        if index >= cards:
            raise DeviceError(f"There is no cuda:{index}.", f"Use --device cuda:N with N below {cards}.")
        card = runtime.getDeviceProperties(index)
    except runtime.CUDARuntimeError as error:
        raise DeviceError(f"No GPU answers ({error}).", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.") from error
    name: str = card["name"].decode(errors="replace")
    if 10 * card["major"] + card["minor"] < OLDEST_CARD:
        raise DeviceError(
            f"{name} has compute capability {card['major']}.{card['minor']}, and streamseg needs 7.5 or later "
            "(a T4, a GeForce RTX 20 or newer).",
            "Use --device cpu.",
        )
    return name


def _driver_version() -> int:
    """Return the newest major version of CUDA that the driver supports."""
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        raise DeviceError(
            "No NVIDIA driver is installed. With an NVIDIA card, install it (for a container, pass --gpus all); "
            "otherwise use --device cpu."
        ) from None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000
