"""Has the driver make a card's context, which takes it a good part of a second, while Python loads other things."""

import ctypes
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec

from streamseg.backends.cuda.probe import DRIVER


@contextmanager
def warm_up_context(index: int) -> Iterator[None]:
    """Unless the block comes to use the context, it is freed again. Failures are left for `probe` to explain."""
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        if find_spec("cupy"):
            pool.submit(_hold_context, index, stack)
        yield


def _hold_context(index: int, stack: ExitStack) -> None:
    with suppress(OSError):
        driver, card, context = ctypes.CDLL(DRIVER), ctypes.c_int(), ctypes.c_void_p()
        failed = driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(card), index)
        if not (failed or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card)):
            stack.callback(driver.cuDevicePrimaryCtxRelease_v2, card)
